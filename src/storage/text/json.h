#pragma once

#include <tahr/core/config.h>

#include <filesystem>
#include <string>
#include <string_view>

namespace tahr::storage {

inline constexpr int kDeepestJson = 200;
inline constexpr size_t kLargestJson = size_t{64} << 20;
inline constexpr size_t kMostJsonValues = 2'000'000;

/// Keeps the order of keys; a repeated key takes its last value. Accepts Python's NaN, Infinity
/// and -Infinity. Each value's origin is `name` and its path: "config.json: layers[2].units".
/// Throws InputError with the line and column.
Config parse_json(std::string_view text, std::string_view name);

/// As parse_json(), for what Tahr wrote of a run, which grows with the run, and so may have any
/// size.
Config parse_own_json(std::string_view text, std::string_view name);

Config read_json(const std::filesystem::path& path);

struct JsonStyle {
  int indent = 0;  ///< 0 gives one line without spaces, as JSON lines need.

  /// NaN and Infinity as Python writes them, for Keras files. Otherwise null, as JSON has neither.
  bool python_numbers = false;
};

/// Floats take their shortest exact form, and stay floats: "1.0". No newline ends the text.
/// Bytes that are not UTF-8 become U+FFFD.
std::string to_json(const Config& config, JsonStyle style = {});

}  // namespace tahr::storage
