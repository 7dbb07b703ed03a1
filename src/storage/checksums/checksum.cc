#include "storage/checksums/checksum.h"

#include <zlib.h>

namespace tahr::storage {

uint32_t checksum(const void* data, size_t bytes, uint32_t before) {
  return bytes == 0 ? before : crc32_z(before, static_cast<const Bytef*>(data), bytes);
}

}  // namespace tahr::storage
