#pragma once

#include <tahr/core/config.h>

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace tahr::recipe {

inline constexpr size_t kMaxYamlBytes = size_t{4} << 20;
inline constexpr size_t kMaxYamlDepth = 64;
inline constexpr size_t kMaxYamlValues = 200'000;  ///< Counted with every alias written out.
inline constexpr size_t kMaxYamlKeys = 10'000;     ///< In one map.

/// Reads one YAML document. Each value's origin is "NAME:LINE: KEY".
Config parse_yaml(std::string_view bytes, const std::string& name);
Config read_yaml(const std::filesystem::path& path);

/// Reads a value typed on a command line for `key`. Every part of it has the given origin.
Config parse_yaml_value(std::string_view text, const std::string& origin,
                        std::string_view key = {});

/// Text that parse_yaml reads back as an equal Config.
std::string to_yaml(const Config& config);

}  // namespace tahr::recipe
