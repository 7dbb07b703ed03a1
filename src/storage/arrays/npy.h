#pragma once

#include <tahr/core/tensor.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "storage/zip/zip.h"

// NumPy's .npy and .npz. An element type that Tensor lacks is widened: bool to uint8; int8, int16
// and uint16 to int32; uint32 and uint64 to int64; float16 to float32. Complex, string, date,
// structured and object arrays are refused by name.

namespace tahr::storage {

/// Whether a file that starts with these bytes (six are enough) is a .npy file.
bool is_npy(std::string_view head);

/// Reads the file into memory: a mapping would crash the process if the file were saved anew.
Tensor read_npy(const std::filesystem::path& path);
Tensor read_npy(Reader& reader);

/// Reads only the header.
Shape read_npy_shape(Reader& reader);

class NpzReader {
 public:
  explicit NpzReader(const std::filesystem::path& path);

  /// The arrays' names without ".npy", in the archive's order.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(std::string_view name) const;

  Tensor read(std::string_view name) const;
  std::unique_ptr<Reader> open(std::string_view name) const;

 private:
  ZipReader zip_;
  std::vector<std::string> names_;
};

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// Both functions write atomically.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);
void write_npz(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace tahr::storage
