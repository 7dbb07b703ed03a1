#include "storage/arrays/idx.h"

#include <array>

#include "core/fail.h"
#include "storage/arrays/elements.h"

namespace tahr::storage {
namespace {

std::optional<ElementType> element_type(char code) {
  switch (code) {
    case 0x08: return ElementType::UInt8;
    case 0x09: return ElementType::Int8;
    case 0x0b: return ElementType::Int16;
    case 0x0c: return ElementType::Int32;
    case 0x0d: return ElementType::Float32;
    case 0x0e: return ElementType::Float64;
    default: return std::nullopt;
  }
}

ArrayFormat read_header(Reader& reader) {
  std::string head(4, '\0');
  head.resize(reader.read_some(head.data(), head.size()));
  if (head.empty()) reject("{}: is empty", reader.name());
  if (!is_idx(head)) reject("{}: is not an IDX file", reader.name());
  ArrayFormat format{.type = *element_type(head[2]), .byte_order = std::endian::big};
  format.shape.resize(static_cast<uint8_t>(head[3]));
  for (int64_t& length : format.shape) {
    std::array<uint8_t, 4> bytes = {};
    reader.read_exactly(bytes.data(), bytes.size());
    for (const uint8_t byte : bytes) length = length << 8 | byte;
  }
  checked_byte_size(reader, format);
  return format;
}

}  // namespace

// Two zeros, the element type and the number of axes.
bool is_idx(std::string_view head) {
  return head.size() >= 4 && head[0] == 0 && head[1] == 0 && element_type(head[2]) && head[3] != 0;
}

Tensor read_idx(const std::filesystem::path& path) { return read_idx(*open_reader(path)); }

Tensor read_idx(Reader& reader) { return read_elements(reader, read_header(reader)); }

Shape read_idx_shape(const std::filesystem::path& path) {
  return read_header(*open_reader(path)).shape;
}

}  // namespace tahr::storage
