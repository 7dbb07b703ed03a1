#pragma once

#include <tahr/core/tensor.h>

#include <string>
#include <string_view>

#include "storage/arrays/elements.h"
#include "storage/files/reader.h"

namespace tahr::storage {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

struct NpyHeader {
  std::string descr;  ///< NumPy's type string: "<f4".
  bool fortran_order = false;
  Shape shape;
  size_t size = 0;  ///< The header's size, and so where the elements start.

  bool holds_objects() const { return descr.size() > 1 && descr[1] == 'O'; }
};

/// Reads format versions 1 to 3.
NpyHeader read_npy_header(Reader& reader);

/// Rejects, by name, a type that is not a plain number. `file` is for that message.
ArrayFormat array_format(const NpyHeader& header, std::string_view file);

std::string npy_header_for(const Tensor& tensor);

}  // namespace tahr::storage
