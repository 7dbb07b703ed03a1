#pragma once

#include <tahr/core/tensor.h>

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "storage/arrays/elements.h"
#include "storage/files/input_file.h"

namespace tahr::storage {

/// Reads chosen rows of a .npy file. A mapping would count every page that it had touched, and
/// their neighbours, as the process's memory; this leaves them in the system's cache.
class NpyRows {
 public:
  /// Null if the rows do not lie one after another in the file: gzip, Fortran order, no axes, or a
  /// size that disagrees with the header.
  static std::unique_ptr<const NpyRows> open(const std::filesystem::path& path);

  NpyRows(InputFile file, ArrayFormat format, uint64_t start, uint64_t row_bytes);

  const Shape& shape() const { return format_.shape; }
  DType dtype() const { return dtype_; }
  uint64_t row_bytes() const { return row_bytes_; }

  /// The rows' elements, on one axis, which may be a view of `buffer`. Safe from any thread.
  Tensor read(std::span<const int64_t> rows, std::vector<char>& buffer) const;

 private:
  Tensor decode(std::span<char> bytes, int64_t elements) const;

  InputFile file_;
  ArrayFormat format_;
  uint64_t start_;
  uint64_t row_bytes_;
  DType dtype_;
};

}  // namespace tahr::storage
