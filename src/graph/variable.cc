#include "graph/variable.h"

#include <algorithm>

#include "core/fail.h"

namespace tahr::graph {

Variable::Variable(std::string name, const Tensor& value)
    : name_(std::move(name)), value_(value.cast(DType::Float32).clone()) {}

VariablePtr Variable::zeros(std::string name, const Shape& shape) {
  auto variable = std::make_shared<Variable>(std::move(name), Tensor::scalar(0));
  variable->value_ = Tensor(DType::Float32, shape);
  return variable;
}

const Tensor& Variable::value() const {
  if (newer_) {
    newer_->copy_to(value_);
    newer_.reset();
  }
  return value_;
}

void Variable::assign(const Tensor& value) {
  if (value.shape() != shape()) {
    reject("'{}' has shape {}, got {}", name_, to_string(shape()), to_string(value.shape()));
  }
  const Tensor floats = value.cast(DType::Float32);
  begin_change();
  newer_.reset();
  std::ranges::copy(floats.values<float>(), value_.values<float>().begin());
}

void Variable::assign(float scalar) { assign(Tensor::scalar(scalar)); }

void Variable::assign(std::shared_ptr<const RemoteValue> value) {
  begin_change();
  newer_ = std::move(value);
}

std::span<float> Variable::edit() {
  value();
  begin_change();
  return value_.values<float>();
}

std::span<float> Variable::edit_rows(std::span<const int32_t> rows) {
  value();
  for (Watcher* watcher : watchers_) watcher->before_change(rows);
  ++version_;
  return value_.values<float>();
}

void Variable::begin_change() {
  for (Watcher* watcher : watchers_) watcher->before_change();
  ++version_;
}

}  // namespace tahr::graph
