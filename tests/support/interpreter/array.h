#pragma once

#include <tahr/core/tensor.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace tahr::test {

using Index = std::vector<int64_t>;

/// The interpreter's only kind of value. A double holds every Int32 exactly.
struct Array {
  Array() = default;
  explicit Array(Shape lengths) : shape(std::move(lengths)), values(element_count(shape)) {}

  int64_t size() const { return static_cast<int64_t>(values.size()); }
  double& operator[](int64_t flat) { return values[flat]; }
  double operator[](int64_t flat) const { return values[flat]; }

  /// The flat position of `index` under NumPy's broadcasting: axes are matched from the right, and
  /// one of length 1 takes any index.
  int64_t position(const Index& index) const {
    const size_t skipped = index.size() - shape.size();
    int64_t flat = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      flat = flat * shape[axis] + (shape[axis] == 1 ? 0 : index[skipped + axis]);
    }
    return flat;
  }
  double& at(const Index& index) { return values[position(index)]; }
  double at(const Index& index) const { return values[position(index)]; }

  /// The largest finite absolute value.
  double magnitude() const {
    double largest = 0;
    for (const double value : values) {
      if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
    return largest;
  }

  Shape shape;
  std::vector<double> values;
};

/// Calls visit(index) for each index of `shape`, in row-major order.
template <typename Visit>
void for_each_index(const Shape& shape, const Visit& visit) {
  Index index(shape.size());
  for (int64_t left = element_count(shape); left > 0; --left) {
    visit(std::as_const(index));
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

/// Collects Evaluation::margin.
struct Margin {
  /// Something jumps where `a` passes `b`, which are among values of that magnitude.
  void note(double a, double b, double magnitude) {
    const double gap = std::abs(a - b) / magnitude;
    if (gap > 0 && gap < least) least = gap;
  }

  double least = 1;
};

}  // namespace tahr::test
