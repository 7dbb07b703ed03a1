#include "support/tensors.h"

#include <fmt/core.h>

#include <cmath>
#include <cstring>
#include <limits>

namespace tahr::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double distance(double actual, double expected) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return 0;
  return std::isfinite(actual) && std::isfinite(expected) ? std::abs(actual - expected) : kInfinity;
}

Shape index_of(int64_t flat, Shape shape) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t length = shape[axis];
    shape[axis] = flat % length;
    flat /= length;
  }
  return shape;
}

}  // namespace

Distribution normal(double deviation, double mean) {
  return [=](RandomStream& random) { return mean + deviation * random.normal(); };
}

Distribution uniform(double low, double high) {
  return [=](RandomStream& random) { return low + (high - low) * random.uniform(); };
}

Distribution integers(int64_t low, int64_t high) {
  return
      [=](RandomStream& random) { return static_cast<double>(low + random.below(high - low + 1)); };
}

Distribution one_of(std::vector<double> values) {
  return [values = std::move(values)](RandomStream& random) {
    return values[random.below(std::ssize(values))];
  };
}

Tensor random_tensor(RandomStream& random, const Shape& shape, const Distribution& distribution,
                     DType dtype) {
  Tensor tensor(DType::Float64, shape);
  for (double& value : tensor.values<double>()) value = distribution(random);
  return tensor.cast(dtype);
}

double magnitude(const Tensor& tensor) {
  const Tensor doubles = tensor.cast(DType::Float64);
  double largest = 0;
  for (const double value : doubles.values<double>()) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

std::string difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (!actual || !expected) return "a tensor is empty";
  if (actual.shape() != expected.shape()) {
    return fmt::format("the shape is {}, expected {}", to_string(actual.shape()),
                       to_string(expected.shape()));
  }
  const bool single = actual.dtype() == DType::Float32;
  const bool exact = !single && actual.dtype() != DType::Float64;
  const Tensor rounded = single ? expected.cast(DType::Float32) : expected;
  const double allowed = exact ? 0 : tolerance.relative * magnitude(rounded) + tolerance.absolute;
  const Tensor got = actual.cast(DType::Float64);
  const Tensor wanted = rounded.cast(DType::Float64);
  const std::span<const double> a = got.values<double>();
  const std::span<const double> b = wanted.values<double>();

  int64_t count = 0;
  size_t worst = 0;
  double largest = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const double off = distance(a[i], b[i]);
    if (off > allowed) ++count;
    if (off > largest) {
      largest = off;
      worst = i;
    }
  }
  if (count == 0) return "";
  return fmt::format(
      "{} of {} elements of {} are off by over {:.3g}; at {}: {:.9g}, expected {:.9g}", count,
      a.size(), to_string(actual.shape()), allowed, to_string(index_of(worst, actual.shape())),
      a[worst], b[worst]);
}

bool same_bits(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         std::memcmp(a.data(), b.data(), a.byte_size()) == 0;
}

}  // namespace tahr::test
