#pragma once

#include <tahr/core/config.h>

#include <string>
#include <string_view>
#include <vector>

namespace tahr {

/// Throws InputError with the value's origin before `message`.
[[noreturn]] void reject_at(const Config& value, std::string_view message);

/// "; did you mean 'x'?" for a known word close to `word`, else the list of known words.
std::string suggest(std::string_view word, const std::vector<std::string_view>& known);

/// Rejects the first key of `map` that is not known, naming the nearest one that is.
void check_keys(const Config& map, const std::vector<std::string_view>& known);

}  // namespace tahr
