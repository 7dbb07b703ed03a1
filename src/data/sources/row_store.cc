#include "data/sources/row_store.h"

#include <algorithm>
#include <vector>

#include "core/dtype_dispatch.h"
#include "storage/arrays/npy.h"
#include "storage/arrays/npy_rows.h"

namespace tahr::data {
namespace {

// Copies the runs of `width` values that `rows` pick.
void cast_rows(DType dtype, const void* values, std::span<const int64_t> rows, int64_t width,
               Tensor& out, int64_t start) {
  with_type(dtype, [&]<typename From>(From) {
    with_type(out.dtype(), [&]<typename To>(To) {
      To* to = static_cast<To*>(out.data()) + start;
      for (const int64_t row : rows) {
        const From* from = static_cast<const From*>(values) + row * width;
        to = std::transform(from, from + width, to, [](From value) { return convert<To>(value); });
      }
    });
  });
}

class TensorStore final : public RowStore {
 public:
  explicit TensorStore(Tensor array)
      : RowStore(array.dtype(), array.shape()), array_(std::move(array)) {}

  void gather(std::span<const int64_t> rows, Tensor& out) const override {
    cast_rows(dtype(), array_.data(), rows, row_size(), out, 0);
  }

 private:
  Tensor array_;
};

class NpyStore final : public RowStore {
 public:
  explicit NpyStore(std::unique_ptr<const storage::NpyRows> file)
      : RowStore(file->dtype(), file->shape()), file_(std::move(file)) {}

  void gather(std::span<const int64_t> rows, Tensor& out) const override {
    constexpr size_t kBufferBytes = 64 << 10;
    const size_t step = std::max<size_t>(1, kBufferBytes / file_->row_bytes());
    std::vector<char> buffer;
    for (size_t done = 0; done < rows.size(); done += step) {
      const Tensor values =
          file_->read(rows.subspan(done, std::min(step, rows.size() - done)), buffer);
      cast_into(values.dtype(), values.data(), values.size(), out, done * row_size());
    }
  }

 private:
  std::unique_ptr<const storage::NpyRows> file_;
};

}  // namespace

RowStorePtr tensor_store(Tensor array) { return std::make_shared<TensorStore>(std::move(array)); }

RowStorePtr npy_store(const std::filesystem::path& path, uint64_t largest_held) {
  std::unique_ptr<const storage::NpyRows> file = storage::NpyRows::open(path);
  if (file && file->row_bytes() * file->shape()[0] > largest_held) {
    return std::make_shared<NpyStore>(std::move(file));
  }
  return tensor_store(storage::read_npy(path));
}

void cast_into(DType dtype, const void* values, int64_t count, Tensor& out, int64_t start) {
  const int64_t only_row = 0;
  cast_rows(dtype, values, {&only_row, 1}, count, out, start);
}

}  // namespace tahr::data
