#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/tables/dates.h"
#include "data/tables/table.h"

namespace tahr::data {

/// A key that is equal for cells that differ only in letter case, in a full stop at the end, as the
/// rows of some published test files have, or in how a number is written.
std::string category_key(std::string_view cell);

/// One column's cells. Each is a bare number, or else one of the column's distinct words.
class Cells {
 public:
  struct Word {
    std::string text;  ///< Empty for every spelling of a missing value.
    int64_t first_row = 0;
    int64_t count = 0;
  };

  void add(std::string_view cell);

  int64_t size() const { return std::ssize(numbers_); }
  const std::vector<Word>& words() const { return words_; }

  /// The row's place in words(); -1 if it has a number.
  int32_t word_at(int64_t row) const { return places_.empty() ? -1 : places_[row]; }

  /// The numbers by row; NaN for a word. A number that has two readings is taken with a decimal
  /// point.
  const std::vector<double>& numbers() const { return numbers_; }

  /// A category_key(); empty where the value is missing.
  std::string key_at(int64_t row) const;

  /// Whether some number is written as a postal code is, such as 02134.
  bool has_leading_zeros() const { return has_leading_zeros_; }

  /// The times by row, in seconds since 1970; NaN where there is no date. A cell that cannot be
  /// read in that order is read in another.
  std::vector<double> times(DateOrder order) const;

 private:
  std::vector<double> numbers_;
  std::vector<uint64_t> long_codes_;  // By row: a whole number that `numbers_` has rounded, or 0.
  std::vector<int32_t> places_;       // Empty until the first word.
  std::vector<Word> words_;
  std::unordered_map<std::string, int32_t> known_;
  bool has_leading_zeros_ = false;
};

/// Reads the cells of each of the table's columns. Columns that are not `wanted` stay empty.
std::vector<Cells> read_cells(const Table& table, std::span<const size_t> wanted);

/// The order in which most of the dates can be read. `usual` wins a tie, unless it has the year
/// first.
DateOrder best_order(const Cells& cells, std::optional<DateOrder> usual = {});

/// The first date that reads differently with the day first and with the month first. Null if there
/// is none, or if another of the dates shows the order.
const Cells::Word* first_ambiguous_date(const Cells& cells);

}  // namespace tahr::data
