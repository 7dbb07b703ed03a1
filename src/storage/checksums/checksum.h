#pragma once

#include <cstddef>
#include <cstdint>

namespace tahr::storage {

/// The CRC-32 of zip files, continued from `before`.
uint32_t checksum(const void* data, size_t bytes, uint32_t before = 0);

}  // namespace tahr::storage
