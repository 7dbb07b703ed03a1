#pragma once

#include <tahr/core/tensor.h>
#include <tahr/data/load.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/tables/features/column.h"
#include "data/tables/table.h"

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

std::optional<bool> truth_in(std::string_view cell);

/// Whether the cell is empty, or holds what programs write for a value that is missing or failed.
bool is_missing_value(std::string_view cell);

/// As is_missing_value(), or what people write where they lack a number, such as "-" and "unknown".
bool is_missing_number(std::string_view cell);

struct NumberColumn {
  size_t place = 0;

  /// Gives the unit, and lets a cell be missing, which reads as NaN. May be null.
  const Column* description = nullptr;
};

/// A float32 tensor of shape (rows, columns) for each group of columns. True and false are 1 and 0.
/// Unless `options.decimal` does, the other numbers of its column, or else of the file, or else
/// `options.usual` decide what a number with two readings means; if not, it is rejected.
/// Sets `options.usual` if the file shows its decimal mark. With `first_has_ids`, the first group
/// is int32 if that holds all of its numbers, and float32 does not.
std::vector<Tensor> read_numbers(const Table& table,
                                 const std::vector<std::vector<NumberColumn>>& groups,
                                 TableOptions& options, bool first_has_ids);

}  // namespace tahr::data
