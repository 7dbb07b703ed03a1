#pragma once

#include "data/tables/features/cells.h"
#include "data/tables/features/column.h"

// Tells a column's kind by its name and by how its cells are written.

namespace tahr::data {

/// How a column's cells divide into numbers and words. Gaps are neither.
struct Tally {
  explicit Tally(const Cells& cells);

  int64_t numbers = 0;  ///< Includes numbers with the unit, and true and false.
  int64_t distinct_numbers = 0;
  int64_t truths = 0;
  double least = 0;
  double most = 0;
  bool are_whole = true;
  std::string unit;
  std::vector<const Cells::Word*> words;  ///< In the order that they come.
  int64_t word_cells = 0;

  /// Whether the numbers are so few that they could be names.
  bool has_few_numbers() const;

  /// Whether the words are a few, repeated among many different numbers, as "Not available" is.
  bool words_mark_gaps() const;

  /// The column's description, if it is read as numbers.
  Column as_numbers(std::string name) const;
};

/// Sets the kind, and how numbers or dates are written. With `is_wanted` the column is not taken
/// for an identifier. Rejects a stray word among numbers.
Column infer_column(const Table& table, size_t column, const Cells& cells, bool is_wanted);

}  // namespace tahr::data
