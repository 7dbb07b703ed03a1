#include "storage/checksums/crc32c.h"

#include <isa-l/crc.h>

#include <bit>

namespace tahr::storage {

uint32_t crc32c(std::string_view bytes) {
  constexpr size_t kLargestPiece = size_t{1} << 30;  // ISA-L takes a length as an int.
  uint32_t crc = ~0U;
  for (size_t done = 0; done < bytes.size(); done += kLargestPiece) {
    const std::string_view piece = bytes.substr(done, kLargestPiece);
    crc = crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<char*>(piece.data())),
                      static_cast<int>(piece.size()), crc);
  }
  return ~crc;
}

uint32_t masked_crc32c(std::string_view bytes) { return std::rotr(crc32c(bytes), 15) + 0xa282ead8; }

}  // namespace tahr::storage
