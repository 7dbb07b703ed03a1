#include "data/tables/table.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "data/tables/numbers.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

using storage::excerpt;
using storage::trimmed;

// Drops DOS's end-of-file mark, and the fence after a table that was copied from Markdown.
std::string without_end_marks(std::string text) {
  const size_t end = text.find_last_not_of("\x1a \r\n") + 1;
  const std::string_view content(text.data(), end);
  if (content.ends_with("\n```") || content.ends_with("\r```")) text.resize(end - 3);
  if (text.ends_with('\x1a')) text.pop_back();
  return text;
}

// The number of cells, without the empty ones at the row's end.
size_t filled_width(std::span<const std::string_view> cells) {
  while (!cells.empty() && trimmed(cells.back()).empty()) cells = cells.first(cells.size() - 1);
  return cells.size();
}

}  // namespace

std::string describe_cell(storage::CsvPosition position, std::string_view column) {
  return fmt::format("{}, column {}", to_string(position), excerpt(column));
}

Table::Table(std::string text, std::string name, const std::vector<std::string>& clues,
             bool has_header)
    : text_(without_end_marks(std::move(text))),
      name_(std::move(name)),
      has_header_(has_header),
      header_(find_header(text_, name_, clues, has_header)) {
  storage::CsvParser parser = parser_after(header_.row);
  header_width_ = parser.cells().size();
  std::vector<std::string> names;
  for (const std::string_view cell : parser.cells().first(filled_width(parser.cells()))) {
    names.push_back(storage::composed(trimmed(cell)));
  }
  if (!has_header) {
    size_t width = names.size();
    while (width < header_width_ && parser.next()) {
      width = std::clamp(filled_width(parser.cells()), width, header_width_);
    }
    names.clear();
    while (names.size() < width) names.push_back(std::to_string(names.size() + 1));
  }
  if (names.empty()) reject("{}: row {} names no column", name_, header_.row);
  rename(std::move(names));
  find_rows();
  if (!spills_.empty()) refuse_shifted_rows();
}

void Table::rename(std::vector<std::string> columns) {
  columns_ = std::move(columns);
  by_key_.clear();
  for (size_t i = 0; i < columns_.size(); ++i) by_key_[column_key(columns_[i])].push_back(i);
}

std::optional<size_t> Table::find(std::string_view column) const {
  const auto alike = by_key_.find(column_key(column));
  if (alike == by_key_.end()) return std::nullopt;
  std::vector<size_t> found = alike->second;
  const auto is_exact = [&](size_t i) { return columns_[i] == column; };
  if (std::ranges::any_of(found, is_exact)) std::erase_if(found, std::not_fn(is_exact));
  if (found.size() == 1) return found[0];
  visit([&](const Row& row) {
    for (const size_t other : found) {
      if (row.cells[other] == row.cells[found[0]]) continue;
      reject("{}: row {}: both column {} and column {} are named {}", name_, header_.row,
             found[0] + 1, other + 1, excerpt(column));
    }
  });
  return found[0];
}

std::string Table::list(std::span<const size_t> columns) const {
  constexpr size_t kMostNames = 20;
  std::string text;
  for (const size_t column : columns.first(std::min(columns.size(), kMostNames))) {
    text += (text.empty() ? "" : ", ") + excerpt(columns_[column]);
  }
  return columns.size() > kMostNames ? text + ", ..." : text;
}

void Table::visit(const std::function<void(const Row&)>& visitor, size_t count) const {
  storage::CsvParser parser = parser_before_data();
  while (count > 0 && parser.next()) {
    if (parser.is_blank()) continue;
    visitor({parser.position(), parser.cells().first(columns_.size())});
    --count;
  }
}

std::string_view Table::filled_cell(const Row& row, size_t column) const {
  const std::string_view cell = trimmed(row.cells[column]);
  if (cell.empty()) reject_cell(row.position, column, "the cell is empty");
  return cell;
}

void Table::reject_cell(storage::CsvPosition position, size_t column,
                        std::string_view cause) const {
  if (columns_[column].empty()) {
    reject("{}: {}, column {}: {}", name_, to_string(position), column + 1, cause);
  }
  reject("{}: {}: {}", name_, describe_cell(position, columns_[column]), cause);
}

storage::CsvParser Table::parser_after(int64_t rows) const {
  storage::CsvParser parser(text_, header_.separator, name_);
  for (int64_t row = 0; row < rows; ++row) parser.next();
  return parser;
}

storage::CsvParser Table::parser_before_data() const {
  return parser_after(header_.row - (has_header_ ? 0 : 1));
}

// `column` is the first that the row lacks, or has beyond the header.
void Table::reject_width(const storage::CsvParser& parser, size_t column) const {
  const std::span<const std::string_view> cells = parser.cells();
  const std::string counts =
      fmt::format("the row has {} cell{}, but {}, in row {}, has {}", cells.size(),
                  cells.size() == 1 ? "" : "s", has_header_ ? "the header" : "the first",
                  header_.row, columns_.size());
  if (column >= cells.size())
    reject_cell(parser.position(), column, "the cell is missing: " + counts);
  reject("{}: {}, column {}: {} is under no name: {}; a cell that holds {} needs quotes", name_,
         to_string(parser.position()), column + 1, excerpt(cells[column]), counts,
         header_.separator == '\t' ? "a tab" : excerpt({&header_.separator, 1}));
}

// What spills over may be the end of a text, or a remark. If it is like the last column's values,
// the row's cells have moved to the right.
void Table::refuse_shifted_rows() const {
  constexpr size_t kMostValues = 50;
  const auto kind_of = [](std::string_view cell) {
    return readings_of(trimmed(cell)).is_number() ? "0" : trimmed(cell);
  };
  std::set<std::string, std::less<>> values;
  visit([&](const Row& row) {
    if (values.size() <= kMostValues) values.emplace(kind_of(row.cells.back()));
  });
  if (values.size() > kMostValues) return;
  for (storage::CsvParser parser = parser_before_data(); parser.next();) {
    const size_t width = filled_width(parser.cells());
    if (width > columns_.size() && values.contains(kind_of(parser.cells()[width - 1]))) {
      reject_width(parser, width - 1);
    }
  }
}

void Table::find_rows() {
  storage::CsvParser parser = parser_before_data();
  std::optional<storage::CsvPosition> empty;
  while (parser.next()) {
    if (parser.is_blank()) {
      // An empty line is no row, except where a row has no separator to show it by.
      const bool is_row = header_.separator == '\n' || parser.cells().size() >= columns_.size();
      if (is_row && !empty && header_.separator != ' ') empty = parser.position();
      continue;
    }
    const size_t width = filled_width(parser.cells());
    if (parser.cells().size() < columns_.size()) reject_width(parser, parser.cells().size());
    if (width > header_width_) reject_width(parser, width - 1);
    if (width > columns_.size()) spills_.push_back(parser.position());
    if (has_header_ && columns_.size() > 1 &&
        std::ranges::equal(parser.cells().first(columns_.size()), columns_, {}, trimmed)) {
      reject("{}: {} repeats the header; remove it", name_, to_string(parser.position()));
    }
    positions_.push_back(parser.position());
    first_empty_row_ = empty;
  }
  has_quoted_line_breaks_ = parser.lines_done() > parser.position().row;
  if (positions_.empty()) reject("{}: has a header, in row {}, but no rows", name_, header_.row);
}

}  // namespace tahr::data
