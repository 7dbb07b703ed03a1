#pragma once

#include <cstdint>
#include <vector>

#include "storage/files/reader.h"

namespace tahr::storage {

/// Reads a .npy object array whose elements are lists of 32-bit integers, as in Keras's imdb.npz.
/// Its pickle, of protocol 2 to 5, is parsed as data: nothing is looked up, built or called.
std::vector<std::vector<int32_t>> read_integer_lists(Reader& reader);

}  // namespace tahr::storage
