#pragma once

#include <cstdint>
#include <string_view>

namespace tahr::storage {

/// Castagnoli's CRC.
uint32_t crc32c(std::string_view bytes);

/// The CRC rotated and offset, as TensorFlow's records and checkpoints store it.
uint32_t masked_crc32c(std::string_view bytes);

}  // namespace tahr::storage
