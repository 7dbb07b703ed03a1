// The bindings for native variables, and for lending their memory to TensorFlow.

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "binding.h"
#include "graph/variable.h"
#include "nn/layer_impl.h"

namespace tahr::python {
namespace {

using graph::Variable;

// DLPack's DLManagedTensor, and what it keeps alive. Unlike nanobind's, its deleter needs no GIL,
// so TensorFlow's threads may call it.
struct Lent {
  nb::dlpack::dltensor tensor;
  void* context = nullptr;
  void (*deleter)(Lent*) = [](Lent* lent) { delete lent; };
  std::shared_ptr<Tensor> memory;
  Shape shape;
};

struct Loan {
  std::weak_ptr<Tensor> memory;
};

std::pair<nb::object, Loan> lend(const Variable& variable) {
  auto* lent =
      new Lent{.memory = std::make_shared<Tensor>(variable.value()), .shape = variable.shape()};
  lent->tensor = {.data = lent->memory->data(),
                  .device = {nb::device::cpu::value, 0},
                  .ndim = static_cast<int32_t>(lent->shape.size()),
                  .dtype = nb::dtype<float>(),
                  .shape = lent->shape.data()};
  // Whoever takes the tensor over renames the capsule.
  const auto free_if_unused = [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor") == 0) return;
    delete static_cast<Lent*>(PyCapsule_GetPointer(capsule, "dltensor"));
  };
  return {nb::steal(PyCapsule_New(lent, "dltensor", free_if_unused)), {lent->memory}};
}

void update(Variable& variable, const GivenArray& value) {
  const Tensor& own = variable.value();
  if (value.nbytes() != own.byte_size() ||
      std::memcmp(value.data(), own.data(), own.byte_size()) != 0) {
    variable.assign(view_of(value));
  }
}

void discard(const GivenArray& array) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  void* start = const_cast<void*>(array.data());
  size_t bytes = array.nbytes();
  if (std::align(page, page, start, bytes) != nullptr) {
    madvise(start, bytes / page * page, MADV_DONTNEED);
  }
}

}  // namespace

void bind_variables(nb::module_& module) {
  nb::class_<Loan>(module, "Loan").def_prop_ro("is_held", [](const Loan& loan) {
    return !loan.memory.expired();
  });
  nb::class_<Variable>(module, "Variable")
      .def(nb::new_([](const std::string& name, const Shape& shape) {
        nn::check_size(shape);
        return Variable::zeros(name, shape);
      }))
      .def("read", [](const Variable& variable) { return copy_to_numpy(variable.value()); })
      .def("update", &update)
      .def("lend", &lend)
      .def("is_viewed_by",
           [](const Variable& variable, const GivenArray& array) {
             return array.data() == variable.memory().data();
           })
      .def("relocate", &Variable::relocate)
      .def_prop_ro("shape", &Variable::shape)
      .def_prop_ro("version", &Variable::version);
  module.def("discard", &discard);
}

}  // namespace tahr::python
