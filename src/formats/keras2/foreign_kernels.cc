#include "formats/keras2/foreign_kernels.h"

#include <algorithm>

namespace tahr::formats {

Tensor mirrored_window(const Tensor& kernel) {
  const Shape& shape = kernel.shape();
  const int64_t tap = shape[shape.size() - 2] * shape.back();
  const std::span<const float> from = kernel.values<float>();
  Tensor mirrored(DType::Float32, shape);
  for (int64_t at = 0; at < std::ssize(from); at += tap) {
    std::ranges::copy(from.subspan(at, tap), mirrored.values<float>().end() - at - tap);
  }
  return mirrored;
}

Tensor from_cudnn_kernel(int64_t units, const Tensor& kernel) {
  const int64_t rows = kernel.shape()[0];
  const int64_t columns = kernel.shape()[1];
  const std::span<const float> from = kernel.values<float>();
  Tensor converted(DType::Float32, kernel.shape());
  const std::span<float> to = converted.values<float>();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t unit = column % units;
      const int64_t in_block = unit * rows + row;
      to[row * columns + column] =
          from[in_block / units * columns + column - unit + in_block % units];
    }
  }
  return converted;
}

Tensor from_cudnn_bias(const Shape& shape, const Tensor& bias) {
  Tensor converted(DType::Float32, shape);
  const std::span<const float> from = bias.values<float>();
  const std::span<float> to = converted.values<float>();
  for (size_t i = 0; i < from.size(); ++i) to[i % to.size()] += from[i];
  return converted;
}

}  // namespace tahr::formats
