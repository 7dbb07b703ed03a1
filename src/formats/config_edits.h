#pragma once

#include <tahr/core/config.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>

// Small steps in rewriting the configs of Keras files.

namespace tahr::formats {

/// A map's entry. Null if it is missing, or if `map` is no map.
const Config& entry(const Config& map, std::string_view key);

/// The NAME of {class_name: NAME, ...}. Empty for any other config.
const std::string& class_of(const Config& config);

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words);

/// Removes an entry, and returns it.
Config take_entry(Config& map, std::string_view key);

void rename_entry(Config& map, std::string_view from, std::string_view to);

/// A copy of a list or map in which each item is what `change` makes of it. Anything else is kept.
Config change_items(const Config& config, const std::function<Config(const Config&)>& change);

}  // namespace tahr::formats
