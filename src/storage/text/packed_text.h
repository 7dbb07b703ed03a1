#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tahr::storage {

/// The text's length in decimal, a point, and its zlib stream in unpadded URL-safe base64.
std::string pack_text(std::string_view text);

/// Nothing if `packed` is damaged, or holds more than `limit` bytes.
std::optional<std::string> unpack_text(std::string_view packed, size_t limit);

}  // namespace tahr::storage
