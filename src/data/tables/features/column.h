#pragma once

#include <tahr/core/config.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// What a table's column is to a model. Training learns it, the model's file and its exports hold it
// under `columns`, and every later table is read by it.

namespace tahr::data {

struct Column {
  enum class Kind { Number, Category, Date, Text, Identifier, Unused };

  std::string name;
  Kind kind = Kind::Number;

  /// A category's values, a text's words, a date's parts, or the words that a column of numbers has
  /// for a missing one.
  std::vector<std::string> values;

  /// Fills the gaps of a number or a date, which is counted in seconds since 1970. Without it a gap
  /// is refused.
  std::optional<double> median;

  bool has_flag = false;  ///< A last feature is 1 where the cell is missing.
  double log_scale = 0;   ///< If not 0, a number's second feature is asinh(number / log_scale).
  std::string unit;       ///< The sign or word beside a number.
  std::string order;      ///< The order of a date's numbers: "ymd", "dmy", "mdy" or "my".
  std::string reason;     ///< Why the column is unused.

  bool is_input() const { return kind != Kind::Identifier && kind != Kind::Unused; }

  /// Whether its one feature is the number that the cell holds.
  bool is_plain() const { return kind == Kind::Number && !has_flag && log_scale == 0; }

  /// For each of its features: whether that is a quantity, as opposed to 0 or 1.
  std::vector<bool> quantities() const;
};

/// The features of a date's part: one for a quantity, else one for each value.
int64_t width_of_part(const std::string& part);

int64_t feature_count(const std::vector<Column>& columns);

/// Whether the inputs are the table's numbers as they stand.
bool are_plain(const std::vector<Column>& columns);

Config to_config(const std::vector<Column>& columns);

/// Reads a saved list of columns; none for null. Throws InputError if the list is damaged.
std::vector<Column> columns_in(const Config& list);

/// A line for each kind of column, for the user.
std::string describe(const std::vector<Column>& columns);

}  // namespace tahr::data
