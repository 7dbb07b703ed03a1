#pragma once

#include <string>

namespace tahr::recipe {

/// The word, quoted as a shell needs it.
std::string shell_word(const std::string& word);

}  // namespace tahr::recipe
