#pragma once

#include <optional>
#include <string>
#include <string_view>

// What one cell says, as people and programs write numbers and gaps.

namespace tahr::data {

/// What a cell means if the decimal mark is a point, and if it is a comma. "1,234" means 1234 in
/// one way and 1.234 in the other, "1,5" has only the second reading, and a word has none.
struct Readings {
  std::optional<double> with_point;
  std::optional<double> with_comma;

  bool is_number() const { return with_point || with_comma; }

  /// A number's reading with a point, if it has that.
  double either() const { return with_point ? *with_point : *with_comma; }
};

Readings readings_of(std::string_view cell);

/// A number as accounts and labels have it: "$1,200", "(5.00)", "12 %", "71.5 kg".
struct Amount {
  Readings readings;
  std::string unit;
};

/// The amount in a cell that is no bare number.
std::optional<Amount> amount_in(std::string_view cell);

bool is_currency(std::string_view unit);

/// Whether the unit is the currency of a country that writes a decimal point.
bool has_decimal_point(std::string_view unit);

std::optional<bool> truth_in(std::string_view cell);

/// Whether the cell is empty, or holds what programs write for a value that is missing or failed.
bool is_missing_value(std::string_view cell);

/// As is_missing_value(), or what people write where they lack a number, such as "-" and "unknown".
bool is_missing_number(std::string_view cell);

}  // namespace tahr::data
