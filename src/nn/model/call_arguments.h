#pragma once

#include <string_view>

// See arguments_of() in layer_impl.h. Among a Call's flags, an array is a constant keyword
// argument.

namespace tahr::nn {

/// The flag of a call that has constants among its positional arguments: a list of those arrays,
/// with a null for each tensor.
inline constexpr std::string_view kOperandsFlag = "operands";

/// Whether Keras takes by this keyword what could have been given by position.
bool is_input_keyword(std::string_view keyword);

}  // namespace tahr::nn
