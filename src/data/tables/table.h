#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/tables/header.h"
#include "storage/text/csv.h"

namespace tahr::data {

/// "row 7, column 'age'"
std::string describe_cell(storage::CsvPosition position, std::string_view column);

/// A CSV file's named columns and its rows of data, which stay text until they are visited.
class Table {
 public:
  struct Row {
    storage::CsvPosition position;
    std::span<const std::string_view> cells;  ///< One for each column.
  };

  /// `clues` are as for find_header(). Rejects a file with no rows, or a ragged row.
  /// Without a header, the columns are named 1, 2, and so on.
  Table(std::string text, std::string name, const std::vector<std::string>& clues, bool has_header);

  void rename(std::vector<std::string> columns);

  const std::string& name() const { return name_; }
  char separator() const { return header_.separator; }

  /// A name is empty where the header has none.
  const std::vector<std::string>& columns() const { return columns_; }

  /// The position of each row of data.
  const std::vector<storage::CsvPosition>& positions() const { return positions_; }

  /// The position of the first row of empty cells that has data below it. Such rows are not among
  /// the rows of data.
  std::optional<storage::CsvPosition> first_empty_row() const { return first_empty_row_; }

  /// The positions of the rows that have cells past the last name, under empty cells of the header.
  const std::vector<storage::CsvPosition>& spills() const { return spills_; }

  bool has_header() const { return has_header_; }
  bool has_quoted_line_breaks() const { return has_quoted_line_breaks_; }

  /// The column with that name, or else with that column_key(). Rejects a choice of two
  /// that differ.
  std::optional<size_t> find(std::string_view column) const;

  /// The first names, for a message.
  std::string list(std::span<const size_t> columns) const;

  /// Visits the first `count` rows of data.
  void visit(const std::function<void(const Row&)>& visitor, size_t count = SIZE_MAX) const;

  /// The cell without spaces around it. Rejects an empty cell.
  std::string_view filled_cell(const Row& row, size_t column) const;

  [[noreturn]] void reject_cell(storage::CsvPosition position, size_t column,
                                std::string_view cause) const;

 private:
  storage::CsvParser parser_after(int64_t rows) const;
  storage::CsvParser parser_before_data() const;
  [[noreturn]] void reject_width(const storage::CsvParser& parser, size_t column) const;
  void find_rows();
  void refuse_shifted_rows() const;

  std::string text_;
  std::string name_;
  bool has_header_;
  Header header_;
  size_t header_width_ = 0;  // Includes the empty cells at the header's end.
  std::vector<std::string> columns_;
  std::unordered_map<std::string, std::vector<size_t>> by_key_;
  std::vector<storage::CsvPosition> positions_;
  std::vector<storage::CsvPosition> spills_;
  std::optional<storage::CsvPosition> first_empty_row_;
  bool has_quoted_line_breaks_ = false;
};

}  // namespace tahr::data
