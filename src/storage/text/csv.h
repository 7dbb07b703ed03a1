#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tahr::storage {

inline constexpr size_t kLongestCell = 4'000'000;  ///< In bytes.
inline constexpr size_t kMostColumns = 100'000;

/// Rows and lines count from 1. A row is a spreadsheet's: a cell with line breaks does not end it.
struct CsvPosition {
  int64_t row = 0;
  int64_t line = 0;
};

/// "row 7", or "row 7 (line 9)" where they differ.
std::string to_string(CsvPosition position);

/// Splits text into rows of cells as RFC 4180 does, but takes any line end and spaces around
/// quotes. A copy, made before next() is called, reads the same rows again.
class CsvParser {
 public:
  /// With '\n' for a separator a row is one cell, and with ' ' any run of spaces and tabs is one,
  /// and the "# " that numpy.savetxt puts before its header is no cell.
  /// `text` and `name` must outlive the parser.
  CsvParser(std::string_view text, char separator, std::string_view name)
      : rest_(text), separator_(separator), name_(name) {}

  /// False at the end. Rejects a quote that leaves a cell's end in doubt, and a row past the
  /// limits.
  bool next();

  /// The row's cells without their quotes, valid until next() is called again.
  std::span<const std::string_view> cells() const { return cells_; }
  CsvPosition position() const { return position_; }

  /// Whether the row has nothing but separators and spaces. A lone "" is an empty cell instead.
  bool is_blank() const;

  int64_t lines_done() const { return lines_done_; }
  size_t bytes_left() const { return rest_.size(); }

 private:
  bool ends_cell(char c) const {
    return c == separator_ || c == '\n' || c == '\r' || (c == '\t' && separator_ == ' ');
  }
  std::string_view without_leading_spaces(std::string_view text) const;
  std::string_view take_plain();
  std::string_view take_quoted();
  [[noreturn]] void reject_cell(std::string_view cause) const;

  std::string_view rest_;
  char separator_;
  std::string_view name_;
  CsvPosition position_;
  int64_t lines_done_ = 0;
  bool had_quotes_ = false;
  std::vector<std::string_view> cells_;
  std::deque<std::string> unescaped_;  // The cells that are not a piece of the text.
};

}  // namespace tahr::storage
