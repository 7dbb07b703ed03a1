#include "data/tables/table.h"

#include <algorithm>

#include "core/fail.h"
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

}  // namespace

std::string describe_cell(storage::CsvPosition position, std::string_view column) {
  return fmt::format("{}, column {}", to_string(position), excerpt(column));
}

Table::Table(std::string text, std::string name, const std::vector<std::string>& clues)
    : text_(without_end_marks(std::move(text))),
      name_(std::move(name)),
      header_(find_header(text_, name_, clues)) {
  const storage::CsvParser parser = parser_at_header();
  for (const std::string_view cell : parser.cells()) {
    columns_.push_back(storage::composed(trimmed(cell)));
  }
  while (!columns_.empty() && columns_.back().empty()) columns_.pop_back();
  if (columns_.empty()) reject("{}: {} names no column", name_, to_string(parser.position()));
  for (size_t i = 0; i < columns_.size(); ++i) by_key_[column_key(columns_[i])].push_back(i);
  find_rows();
}

std::optional<size_t> Table::find(std::string_view column) const {
  const auto alike = by_key_.find(column_key(column));
  if (alike == by_key_.end()) return std::nullopt;
  std::vector<size_t> found = alike->second;
  const auto is_exact = [&](size_t i) { return columns_[i] == column; };
  if (std::ranges::any_of(found, is_exact)) std::erase_if(found, std::not_fn(is_exact));
  if (found.size() > 1) {
    reject("{}: row {}: both column {} and column {} are named {}", name_, header_.row,
           found[0] + 1, found[1] + 1, excerpt(column));
  }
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
  storage::CsvParser parser = parser_at_header();
  while (count > 0 && parser.next()) {
    if (parser.is_blank()) continue;
    check_width(parser);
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

storage::CsvParser Table::parser_at_header() const {
  storage::CsvParser parser(text_, header_.separator, name_);
  for (int64_t row = 0; row < header_.row; ++row) parser.next();
  return parser;
}

// Empty cells may trail off a row, as they may off the header.
void Table::check_width(const storage::CsvParser& parser) const {
  const std::span<const std::string_view> cells = parser.cells();
  const auto counts = [&] {
    return fmt::format("the row has {} cell{}, but the header, in row {}, has {}", cells.size(),
                       cells.size() == 1 ? "" : "s", header_.row, columns_.size());
  };
  if (cells.size() < columns_.size()) {
    reject_cell(parser.position(), cells.size(), "the cell is missing: " + counts());
  }
  for (size_t i = columns_.size(); i < cells.size(); ++i) {
    if (trimmed(cells[i]).empty()) continue;
    reject("{}: {}, column {}: {} is under no name: {}; a cell that holds {} needs quotes", name_,
           to_string(parser.position()), i + 1, excerpt(cells[i]), counts(),
           header_.separator == '\t' ? "a tab" : excerpt({&header_.separator, 1}));
  }
}

void Table::find_rows() {
  storage::CsvParser parser = parser_at_header();
  std::optional<storage::CsvPosition> empty;
  while (parser.next()) {
    if (parser.is_blank()) {
      // An empty line is no row, except where a row has no separator to show it by.
      const bool is_row = header_.separator == '\n' || parser.cells().size() >= columns_.size();
      if (is_row && !empty && header_.separator != ' ') empty = parser.position();
      continue;
    }
    check_width(parser);
    if (columns_.size() > 1 &&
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
