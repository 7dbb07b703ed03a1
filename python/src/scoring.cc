// A tape's compiled steps, the rows that they take, and evaluation and prediction with them.

#include "binding.h"
#include "holder.h"
#include "train/device.h"
#include "train/engine/scorer.h"
#include "train/placement.h"
#include "train/reporting/progress.h"

namespace tahr::python {
namespace {

using train::BoundDataset;
using train::Scorer;
using train::StepProgram;

// Calls Python after every batch if it `watches`, and otherwise often enough for a bar and Ctrl-C.
Scorer::AfterBatch call_python(nb::handle after_batch, bool watches) {
  return [after_batch, watches, clock = train::Stopwatch()](int64_t done) mutable {
    if (!watches && clock.seconds() < kSecondsBetweenCallsOfPython) return true;
    clock = {};
    const nb::gil_scoped_acquire held;
    return nb::cast<bool>(after_batch(done));
  };
}

void bind_programs(nb::module_& module) {
  const nb::class_<backend::Backend> opaque(module, "Backend");
  module.def(
      "open_backend",
      [](const std::string& device, const std::string& precision, int threads, bool trains,
         std::optional<int64_t> devices) -> std::shared_ptr<backend::Backend> {
        const Model none = nn::make_weight_holder();
        if (!trains) {
          return train::open_backend(
              none, InferenceOptions{.threads = threads, .device = device, .precision = precision},
              collective::alone());
        }
        return train::open_backend(none, FitOptions{.threads = threads,
                                                    .distribute = {.devices = devices},
                                                    .device = device,
                                                    .precision = precision});
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());

  nb::class_<StepProgram>(module, "Program")
      .def(nb::new_([](std::shared_ptr<nn::Tape> tape, bool training, int64_t batch_size) {
        return std::make_shared<StepProgram>(
            std::move(tape), training ? nn::Mode::Train : nn::Mode::Evaluate, batch_size);
      }))
      .def_prop_ro("batch_size", [](const StepProgram& program) { return program.layout().rows; })
      .def_prop_ro("is_compiled",
                   [](const StepProgram& program) { return program.trainer || program.scorer; })
      .def_prop_ro(
          "assigns",
          [](const StepProgram& program) { return !program.step().graph().updates().empty(); })
      .def("depends_on_batch_size", &StepProgram::depends_on_batch_size)
      .def("checksum", &StepProgram::checksum)
      .def("compile_for_scoring", &Scorer::compile, WithoutGil())
      .def(
          "describe_training",
          [](const StepProgram& program, backend::Backend& backend) {
            const nn::StepGraph step(program.tape()->holder(), nn::Mode::Train, program.layout());
            return backend.compile(step.graph(), program.layout().rows)->describe();
          },
          WithoutGil())
      .def("read", [](const StepProgram& program, const nn::Tally& tally) {
        std::vector<double> values;
        for (const auto& entry : program.read_in_order(tally)) values.push_back(entry.second);
        return values;
      });

  nb::class_<nn::Tally>(module, "Tally")
      .def(nb::init<int64_t, std::vector<double>>())
      .def_ro("rows", &nn::Tally::rows)
      .def_rw("sums", &nn::Tally::sums);

  nb::class_<BoundDataset>(module, "BoundDataset")
      .def(nb::init<train::StepProgramPtr, const Dataset&>())
      .def("check", [](const BoundDataset& rows) { rows.check(rows.dataset()); }, WithoutGil());
}

}  // namespace

void bind_scoring(nb::module_& module) {
  bind_programs(module);
  nb::enum_<train::Sharing>(module, "Sharing")
      .value("SPLIT_BATCHES", train::Sharing::SplitBatches)
      .value("REPEAT", train::Sharing::Repeat)
      .value("SHARDS", train::Sharing::Shards);
  nb::class_<Scorer>(module, "Scorer")
      .def("__init__",
           [](Scorer* scorer, train::Sharing sharing, int threads, uint64_t seed) {
             new (scorer) Scorer(
                 sharing == train::Sharing::Repeat ? collective::alone() : collective::world(),
                 {.sharing = sharing, .threads = train::count_threads(threads), .seed = seed});
           })
      .def("score",
           [](Scorer& scorer, BoundDataset& rows, int64_t batch_size, int64_t batches,
              nb::handle after_batch, bool watches) {
             const nb::gil_scoped_release released;
             scorer.score(rows, batch_size, batches, call_python(after_batch, watches), watches);
           })
      .def("predict",
           [](Scorer& scorer, BoundDataset& rows, int64_t batch_size, int64_t batches,
              nb::handle after_batch, bool watches) {
             std::optional<nb::gil_scoped_release> released(std::in_place);
             const std::vector<Tensor> outputs = scorer.predict(
                 rows, batch_size, batches, call_python(after_batch, watches), watches);
             released.reset();
             return copy_to_numpy(outputs);
           })
      .def("finish", &Scorer::finish, WithoutGil())
      .def_prop_ro("tally", &Scorer::tally)
      .def("exposed", [](const Scorer& scorer) { return copy_to_numpy(scorer.exposed()); });
}

}  // namespace tahr::python
