#pragma once

#include <string>
#include <string_view>

namespace tahr::train {

/// A cell that stays text: quoted if need be, and with an apostrophe before what a spreadsheet
/// would run as a formula.
std::string csv_text(std::string_view text, char separator = ',');

}  // namespace tahr::train
