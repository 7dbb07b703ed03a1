#pragma once

#include <tahr/core/tensor.h>

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <utility>

namespace tahr::data {

/// Holds, reads or makes the rows of one field. A source joins one store for each of its fields.
class RowStore {
 public:
  RowStore(const RowStore&) = delete;
  RowStore& operator=(const RowStore&) = delete;
  virtual ~RowStore() = default;

  /// The first axis counts the rows.
  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }

  /// As Source::gather(). The rows exist, and fit in `out`.
  virtual void gather(std::span<const int64_t> rows, Tensor& out) const = 0;

  virtual std::string row_name(int64_t /*row*/) const { return {}; }

 protected:
  RowStore(DType dtype, Shape shape) : dtype_(dtype), shape_(std::move(shape)) {}

  int64_t row_size() const { return element_count(shape_) / shape_[0]; }

 private:
  DType dtype_;
  Shape shape_;
};

using RowStorePtr = std::shared_ptr<const RowStore>;

RowStorePtr tensor_store(Tensor array);

inline constexpr uint64_t kLargestHeldFile = uint64_t{128} << 20;

/// A file of up to `largest_held` bytes is read whole, and a larger one as rows are asked for.
RowStorePtr npy_store(const std::filesystem::path& path, uint64_t largest_held = kLargestHeldFile);

/// Casts `count` values of the type `dtype` into `out`, from its element `start` on.
void cast_into(DType dtype, const void* values, int64_t count, Tensor& out, int64_t start);

}  // namespace tahr::data
