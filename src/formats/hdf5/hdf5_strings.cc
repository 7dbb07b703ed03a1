#include "formats/hdf5/hdf5_strings.h"

#include <map>

// A string of variable length lies in a heap, and its attribute says where. HDF5 trusts both, and
// can overrun a buffer or loop for ever if either is damaged. So it gives us only the attribute's
// raw bytes, and we look the string up ourselves.

namespace tahr::formats {
namespace {

constexpr size_t kPlaceSize = 16;   // A length of 4 bytes, a heap's address of 8, an index of 4.
constexpr size_t kHeaderSize = 16;  // The header of a heap, and of each object in it.

uint64_t little_endian(std::string_view bytes, size_t at, size_t count) {
  uint64_t value = 0;
  while (count-- > 0) value = value << 8 | static_cast<uint8_t>(bytes[at + count]);
  return value;
}

herr_t keep_bytes(hid_t from, hid_t to, H5T_cdata_t* conversion, size_t /*count*/,
                  size_t /*stride*/, size_t /*background_stride*/, void* /*values*/,
                  void* /*background*/, hid_t /*transfer*/) {
  if (conversion->command != H5T_CONV_INIT) return 0;
  conversion->need_bkg = H5T_BKG_NO;
  return H5Tget_size(from) == kPlaceSize && H5Tget_size(to) == kPlaceSize ? 0 : -1;
}

bool read_places(hid_t attribute, hid_t type, std::string& places) {
  const Hdf5Handle raw(H5Tcreate(H5T_OPAQUE, kPlaceSize));
  static const bool registered =
      H5Tregister(H5T_PERS_SOFT, "places of strings", type, raw, keep_bytes) >= 0;
  return registered && H5Aread(attribute, raw, places.data()) >= 0;
}

using Heap = std::map<uint64_t, std::string_view>;

/// Reads the heap's objects, up to the first damaged one.
Heap read_heap(std::string_view image, uint64_t address) {
  Heap objects;
  if (address > image.size() - kHeaderSize || !image.substr(address).starts_with("GCOL")) return {};
  std::string_view rest = image.substr(address, little_endian(image, address + 8, 8));
  for (size_t skip = kHeaderSize; rest.size() >= skip + kHeaderSize;) {
    rest.remove_prefix(skip);
    const uint64_t index = little_endian(rest, 0, 2);
    const uint64_t size = little_endian(rest, 8, 8);
    if (index == 0 || size > rest.size() - kHeaderSize) break;
    if (!objects.emplace(index, rest.substr(kHeaderSize, size)).second) break;
    skip = kHeaderSize + (size + 7) / 8 * 8;
  }
  return objects;
}

}  // namespace

std::optional<std::vector<std::string>> look_up_strings(std::string_view places,
                                                        std::string_view image) {
  std::vector<std::string> strings;
  std::map<uint64_t, Heap> heaps;
  size_t total = 0;  // Many places could name one long string, or heaps that overlap.
  for (size_t at = 0; at < places.size(); at += kPlaceSize) {
    const uint64_t length = little_endian(places, at, 4);
    std::string& text = strings.emplace_back();
    if (length == 0) continue;
    const auto [heap, is_new] = heaps.try_emplace(little_endian(places, at + 4, 8));
    if (is_new) heap->second = read_heap(image, heap->first);
    total += length + (is_new ? heap->second.size() : 0);
    const auto object = heap->second.find(little_endian(places, at + 12, 4));
    if (object == heap->second.end() || object->second.size() != length || total > image.size()) {
      return std::nullopt;
    }
    text = object->second;
  }
  return strings;
}

std::optional<std::vector<std::string>> read_strings(hid_t attribute, std::string_view image) {
  const Hdf5Handle space(H5Aget_space(attribute));
  const Hdf5Handle type(H5Aget_type(attribute));
  const hssize_t count = H5Sget_simple_extent_npoints(space);
  if (count == 0) return std::vector<std::string>();  // NumPy stores an empty list as floats.
  if (count < 0 || type < 0 || H5Tget_class(type) != H5T_STRING) return std::nullopt;
  const bool varies = H5Tis_variable_str(type) > 0;
  const size_t size = varies ? kPlaceSize : H5Tget_size(type);
  if (size == 0 || static_cast<size_t>(count) > image.size() / size) return std::nullopt;

  std::string bytes(count * size, '\0');
  if (varies)
    return read_places(attribute, type, bytes) ? look_up_strings(bytes, image) : std::nullopt;
  if (H5Aread(attribute, type, bytes.data()) < 0) return std::nullopt;
  std::vector<std::string> strings;
  for (size_t at = 0; at < bytes.size(); at += size) {
    const std::string_view padded = std::string_view(bytes).substr(at, size);
    strings.emplace_back(padded.substr(0, padded.find('\0')));
  }
  return strings;
}

}  // namespace tahr::formats
