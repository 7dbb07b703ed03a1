#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace tahr {

using Shape = std::vector<int64_t>;

/// An axis whose length is known only when the data is: Keras's `None`.
inline constexpr int64_t kUnknown = -1;

/// Throws InputError if an axis is unknown or the product overflows.
int64_t element_count(const Shape& shape);

/// As Keras prints shapes: "(None, 28, 28)".
std::string to_string(const Shape& shape);

enum class DType { UInt8, Int32, Int64, Float32, Float64 };

size_t size_of(DType dtype);
std::string_view to_string(DType dtype);

template <typename T>
consteval DType dtype_of() {
  if constexpr (std::is_same_v<T, uint8_t>) return DType::UInt8;
  if constexpr (std::is_same_v<T, int32_t>) return DType::Int32;
  if constexpr (std::is_same_v<T, int64_t>) return DType::Int64;
  if constexpr (std::is_same_v<T, float>) return DType::Float32;
  if constexpr (std::is_same_v<T, double>) return DType::Float64;
}

/// A dense row-major array. Copies share their elements; clone() does not.
class Tensor {
 public:
  Tensor() = default;

  /// Filled with zeros.
  Tensor(DType dtype, Shape shape);

  /// A view of memory that `data` keeps alive.
  Tensor(DType dtype, Shape shape, std::shared_ptr<void> data);

  template <typename T>
  static Tensor of(Shape shape, const std::vector<T>& values) {
    return copy_of(dtype_of<T>(), std::move(shape), values.data(), values.size());
  }

  static Tensor scalar(float value) { return of<float>({}, {value}); }

  /// False for a default-constructed tensor.
  explicit operator bool() const { return data_ != nullptr; }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return size_; }
  size_t byte_size() const { return static_cast<size_t>(size_) * size_of(dtype_); }

  void* data() { return data_.get(); }
  const void* data() const { return data_.get(); }

  /// Throws unless T is the tensor's type.
  template <typename T>
  std::span<T> values() {
    expect(dtype_of<T>());
    return {static_cast<T*>(data()), static_cast<size_t>(size_)};
  }
  template <typename T>
  std::span<const T> values() const {
    expect(dtype_of<T>());
    return {static_cast<const T*>(data()), static_cast<size_t>(size_)};
  }

  Tensor clone() const;

  /// Shares the elements if the type is already `dtype`. Floats saturate into integers.
  Tensor cast(DType dtype) const;

  /// Views that share the elements.
  Tensor reshape(Shape shape) const;
  Tensor rows(int64_t begin, int64_t end) const;

 private:
  static Tensor copy_of(DType dtype, Shape shape, const void* values, size_t count);
  void expect(DType dtype) const;

  DType dtype_ = DType::Float32;
  Shape shape_;
  int64_t size_ = 0;
  std::shared_ptr<void> data_;
};

}  // namespace tahr
