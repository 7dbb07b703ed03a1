#include "graph/variable.h"

#include <algorithm>

#include "core/fail.h"

namespace tahr::graph {

Variable::Variable(std::string name, const Tensor& value)
    : name_(std::move(name)), value_(value.cast(DType::Float32).clone()) {}

void Variable::assign(const Tensor& value) {
  if (value.shape() != shape()) {
    reject("'{}' has shape {}, got {}", name_, to_string(shape()), to_string(value.shape()));
  }
  const Tensor floats = value.cast(DType::Float32);
  std::ranges::copy(floats.values<float>(), edit().begin());
}

void Variable::assign(float scalar) { assign(Tensor::scalar(scalar)); }

std::span<float> Variable::edit() {
  ++version_;
  return value_.values<float>();
}

}  // namespace tahr::graph
