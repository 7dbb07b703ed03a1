#include "storage/text/packed_text.h"

#include <openssl/evp.h>
#include <zlib.h>

#include <algorithm>
#include <charconv>

#include "core/fail.h"

namespace tahr::storage {
namespace {

Bytef* bytes_of(std::string& text) { return reinterpret_cast<Bytef*>(text.data()); }

}  // namespace

std::string pack_text(std::string_view text) {
  uLongf size = compressBound(text.size());
  std::string stream(size, '\0');
  if (compress(bytes_of(stream), &size, reinterpret_cast<const Bytef*>(text.data()), text.size()) !=
      Z_OK) {
    fail("zlib could not compress a text; memory may have run out");
  }
  std::string digits((size + 2) / 3 * 4 + 1, '\0');
  digits.resize(EVP_EncodeBlock(bytes_of(digits), bytes_of(stream), static_cast<int>(size)));
  std::erase(digits, '=');
  std::ranges::replace(digits, '+', '-');
  std::ranges::replace(digits, '/', '_');
  return fmt::format("{}.{}", text.size(), digits);
}

std::optional<std::string> unpack_text(std::string_view packed, size_t limit) {
  const size_t point = packed.find('.');
  if (point == std::string_view::npos) return std::nullopt;
  uLongf size = 0;
  std::from_chars(std::to_address(packed.begin()), &packed[point], size);
  std::string digits(packed.substr(point + 1));
  if (size > limit || digits.size() > 2 * limit) return std::nullopt;
  std::ranges::replace(digits, '-', '+');
  std::ranges::replace(digits, '_', '/');
  digits.resize((digits.size() + 3) / 4 * 4, '=');
  std::string stream(digits.size(), '\0');
  const int count =
      EVP_DecodeBlock(bytes_of(stream), bytes_of(digits), static_cast<int>(digits.size()));
  std::string text(size, '\0');
  if (count < 0 || uncompress(bytes_of(text), &size, bytes_of(stream), count) != Z_OK) {
    return std::nullopt;
  }
  text.resize(size);
  return text;
}

}  // namespace tahr::storage
