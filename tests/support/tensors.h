#pragma once

#include <tahr/core/tensor.h>

#include <functional>
#include <string>
#include <vector>

#include "core/random.h"

namespace tahr::test {

/// Draws one element.
using Distribution = std::function<double(RandomStream&)>;

Distribution normal(double deviation = 1, double mean = 0);
Distribution uniform(double low, double high);
Distribution integers(int64_t low, int64_t high);  ///< From low to high, both included.
Distribution one_of(std::vector<double> values);

Tensor random_tensor(RandomStream& random, const Shape& shape,
                     const Distribution& distribution = normal(), DType dtype = DType::Float32);

/// The largest finite absolute value.
double magnitude(const Tensor& tensor);

/// An element may be off by `relative` times the expected tensor's magnitude, plus `absolute`.
struct Tolerance {
  double relative = 2e-5;
  double absolute = 0;
};

/// Empty if `actual` is close to `expected`; otherwise says how many elements are not, and which
/// is worst. Shapes, integers, NaN and infinities must match exactly; what is expected beyond the
/// range of a float32 `actual` counts as infinite. Use as EXPECT_EQ(difference(a, b), "").
std::string difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance = {});

bool same_bits(const Tensor& a, const Tensor& b);

}  // namespace tahr::test
