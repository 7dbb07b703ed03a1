#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tahr::storage {

/// The variable's value. Nothing if it is unset or empty.
std::optional<std::string> environment(const char* name);

/// The path that `variable` names, or else `fallback` under the home folder.
std::optional<std::filesystem::path> user_path(const char* variable, std::string_view fallback);

/// The file of the authorities to trust in place of the system's, as curl's command finds it.
/// libcurl itself reads no variable for that.
std::optional<std::string> ca_bundle();

/// The text with `${NAME}` in place of the value of each variable that holds a secret key or token,
/// and without the user and password of any URL.
std::string without_secrets(std::string text);

/// Random hexadecimal digits, for a name that no other process or machine picks.
std::string unique_token();

}  // namespace tahr::storage
