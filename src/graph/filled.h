#pragma once

#include <algorithm>

#include "graph/variable.h"

namespace tahr::graph {

/// The value of a new variable whose elements are all equal. It takes no memory until it is read.
class Filled final : public RemoteValue {
 public:
  static VariablePtr variable(std::string name, const Shape& shape, float value) {
    VariablePtr made = Variable::zeros(std::move(name), shape);
    made->assign(std::make_shared<Filled>(value));
    return made;
  }

  /// Null if the variable has been read or changed.
  static const Filled* of(const Variable& variable) {
    return dynamic_cast<const Filled*>(variable.remote());
  }

  explicit Filled(float value) : value_(value) {}

  void fill(std::span<float> zeros) const {
    if (value_ != 0) std::ranges::fill(zeros, value_);
  }

  void copy_to(Tensor& value) const override { fill(value.values<float>()); }

 private:
  float value_;
};

}  // namespace tahr::graph
