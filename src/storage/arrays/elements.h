#pragma once

#include <tahr/core/tensor.h>

#include <bit>
#include <optional>

#include "storage/files/reader.h"

namespace tahr::storage {

enum class ElementType {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  Float32,
  Float64,
};

/// How an array's elements lie in a .npy or IDX file.
struct ArrayFormat {
  ElementType type = ElementType::UInt8;
  std::endian byte_order = std::endian::native;
  bool fortran_order = false;
  Shape shape;
};

/// The tensor's type, if the stored bytes can serve as a tensor unchanged.
std::optional<DType> unconverted_type(const ArrayFormat& format);

/// The size of the elements in the file, once checked against what `reader` can hold.
uint64_t checked_byte_size(const Reader& reader, const ArrayFormat& format);

/// Reads to the end of `reader`, converting a chunk at a time.
Tensor read_elements(Reader& reader, const ArrayFormat& format);

}  // namespace tahr::storage
