#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "nn/options/option_reader.h"

// Options read by value, for objects that keep them in a closure and not in a struct.

namespace tahr::nn {

inline constexpr size_t kMostListedNumbers = 100'000;

bool read_flag(OptionReader& reader, std::string_view key, bool otherwise = false);

/// Required if there is no default.
double read_number(OptionReader& reader, std::string_view key, std::optional<double> otherwise,
                   Interval interval = {});

/// One number or a list; empty for null.
std::vector<double> read_numbers(OptionReader& reader, std::string_view key,
                                 const Config& otherwise = {}, Interval interval = {});

/// Whether the option is given, and not as `usual` or null. If not, it is accepted but not
/// recorded: that keeps it out of files for the classes and releases of Keras that lack it.
bool is_unusual(OptionReader& reader, std::string_view key, const Config& usual = {});

}  // namespace tahr::nn
