#pragma once

#include <string>
#include <string_view>

namespace tahr {

/// The remedy that a message's reader can follow: Python has no flags, and no recipe.
std::string advice(std::string_view with_flags, std::string_view in_python);

/// The Python package calls this once, as it is imported.
void advise_in_python();

}  // namespace tahr
