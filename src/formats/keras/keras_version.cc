#include "formats/keras/keras_version.h"

#include <tahr/core/config.h>

#include <algorithm>
#include <charconv>

#include "core/fail.h"

namespace tahr::formats {

KerasVersion KerasVersion::parse(const std::string& text) {
  KerasVersion version{.text = text, .major = 0};
  const char* next = text.data();
  const char* end = next + text.size();
  for (int* number : {&version.major, &version.minor, &version.patch}) {
    next = std::from_chars(next, end, *number).ptr;
    if (next == end || *next != '.') break;
    ++next;
  }
  constexpr size_t kLongest = 40;
  const bool is_name = text.size() <= kLongest && version.minor >= 0 &&
                       std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; });
  if (!is_name || (version.major != 2 && version.major != 3)) {
    reject("written by Keras {}, and only the files of Keras 2 and 3 are supported",
           to_string(Config(text)));
  }
  return version;
}

}  // namespace tahr::formats
