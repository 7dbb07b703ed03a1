#pragma once

#include <tahr/core/tensor.h>

#include <filesystem>
#include <string_view>

#include "storage/files/reader.h"

namespace tahr::storage {

/// Whether a file that starts with these bytes (four are enough) looks like plain IDX.
bool is_idx(std::string_view head);

/// MNIST's format, plain or gzipped, with any of its element types. int8 and int16 become int32.
Tensor read_idx(const std::filesystem::path& path);
Tensor read_idx(Reader& reader);

/// Reads only the header.
Shape read_idx_shape(const std::filesystem::path& path);

}  // namespace tahr::storage
