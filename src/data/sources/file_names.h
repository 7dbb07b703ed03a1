#pragma once

#include <string>
#include <string_view>

namespace tahr::data {

/// Changes only A to Z, so it takes any bytes, as a file's name may have.
inline std::string ascii_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter += letter >= 'A' && letter <= 'Z' ? 'a' - 'A' : 0;
  return lower;
}

/// The file's suffix in lower case, with its dot.
inline std::string suffix_of(std::string_view file) {
  const size_t dot = file.find_last_of("./");
  return dot == std::string_view::npos || file[dot] == '/' ? "" : ascii_lower(file.substr(dot));
}

}  // namespace tahr::data
