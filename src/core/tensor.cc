#include <tahr/core/tensor.h>

#include <algorithm>
#include <cstring>

#include "core/dtype_dispatch.h"
#include "core/fail.h"
#include "core/memory.h"

namespace tahr {

int64_t element_count(const Shape& shape) {
  constexpr int64_t kMostElements = int64_t{1} << 56;  // Leaves room to count bytes.
  int64_t count = 1;
  for (const int64_t length : shape) {
    if (length < 0) reject("the shape {} has an axis of unknown length", to_string(shape));
    if (__builtin_mul_overflow(count, length, &count) || count > kMostElements) {
      reject("the shape {} has too many elements", to_string(shape));
    }
  }
  return count;
}

std::string to_string(const Shape& shape) {
  std::string text = "(";
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis > 0) text += ", ";
    text += shape[axis] < 0 ? "None" : std::to_string(shape[axis]);
  }
  return text + (shape.size() == 1 ? ",)" : ")");
}

size_t size_of(DType dtype) {
  return with_type(dtype, [](auto zero) { return sizeof(zero); });
}

std::string_view to_string(DType dtype) {
  switch (dtype) {
    case DType::UInt8: return "uint8";
    case DType::Int32: return "int32";
    case DType::Int64: return "int64";
    case DType::Float32: return "float32";
    case DType::Float64: break;
  }
  return "float64";
}

Tensor::Tensor(DType dtype, Shape shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      data_(allocate(byte_size())) {}

Tensor::Tensor(DType dtype, Shape shape, std::shared_ptr<void> data)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      data_(std::move(data)) {}

Tensor Tensor::copy_of(DType dtype, Shape shape, const void* values, size_t count) {
  if (element_count(shape) != static_cast<int64_t>(count)) {
    reject("a tensor of shape {} cannot hold {} values", to_string(shape), count);
  }
  Tensor tensor(dtype, std::move(shape));
  if (count > 0) std::memcpy(tensor.data(), values, tensor.byte_size());
  return tensor;
}

void Tensor::expect(DType dtype) const {
  if (dtype != dtype_) reject("expected a {} tensor, got {}", to_string(dtype), to_string(dtype_));
}

Tensor Tensor::clone() const { return *this ? copy_of(dtype_, shape_, data(), size_) : Tensor(); }

Tensor Tensor::cast(DType dtype) const {
  if (dtype == dtype_ || !*this) return *this;
  Tensor result(dtype, shape_);
  with_type(dtype_, [&]<typename From>(From) {
    with_type(dtype, [&]<typename To>(To) {
      std::ranges::transform(values<From>(), result.values<To>().begin(),
                             [](From value) { return convert<To>(value); });
    });
  });
  return result;
}

Tensor Tensor::reshape(Shape shape) const {
  if (element_count(shape) != size_) {
    reject("cannot reshape {} to {}", to_string(shape_), to_string(shape));
  }
  return {dtype_, std::move(shape), data_};
}

Tensor Tensor::rows(int64_t begin, int64_t end) const {
  if (shape_.empty() || begin < 0 || begin > end || end > shape_[0]) {
    reject("rows {} to {} are not in a tensor of shape {}", begin, end, to_string(shape_));
  }
  Shape shape = shape_;
  shape[0] = begin;
  std::byte* start = static_cast<std::byte*>(data_.get()) + element_count(shape) * size_of(dtype_);
  shape[0] = end - begin;
  return {dtype_, std::move(shape), std::shared_ptr<void>(data_, start)};
}

}  // namespace tahr
