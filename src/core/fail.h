#pragma once

#include <fmt/core.h>
#include <tahr/core/error.h>

#include <utility>

namespace tahr {

/// Throws InputError. Say where, what was expected and what came.
template <typename... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

/// Throws Error, for a fault that is not the input's.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tahr
