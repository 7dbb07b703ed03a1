#include "storage/text/csv.h"

#include <algorithm>

#include "core/fail.h"
#include "core/memory.h"
#include "storage/text/unicode.h"

namespace tahr::storage {
namespace {

constexpr size_t kNone = std::string_view::npos;

// The first quote after the opening one that is not doubled.
size_t closing_quote(std::string_view text) {
  size_t quote = text.find('"', 1);
  while (quote != kNone && text.substr(quote + 1).starts_with('"')) {
    quote = text.find('"', quote + 2);
  }
  return quote;
}

int64_t line_breaks(std::string_view text) {
  int64_t count = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    count += text[i] == '\r' || (text[i] == '\n' && (i == 0 || text[i - 1] != '\r')) ? 1 : 0;
  }
  return count;
}

}  // namespace

std::string to_string(CsvPosition position) {
  if (position.row == position.line) return fmt::format("row {}", position.row);
  return fmt::format("row {} (line {})", position.row, position.line);
}

std::string_view CsvParser::without_leading_spaces(std::string_view text) const {
  while (text.starts_with(' ') || (separator_ == ' ' && text.starts_with('\t'))) {
    text.remove_prefix(1);
  }
  return text;
}

bool CsvParser::next() {
  if (rest_.empty()) return false;
  position_ = {position_.row + 1, ++lines_done_};
  had_quotes_ = false;
  cells_.clear();
  unescaped_.clear();
  if (separator_ == ' ' && position_.row == 1 && rest_.starts_with("# ")) rest_.remove_prefix(2);
  for (bool more = true; more;) {
    if (cells_.size() == kMostColumns) {
      reject("{}: {} has more than the limit of {} columns", name_, to_string(position_),
             kMostColumns);
    }
    rest_ = without_leading_spaces(rest_);
    const std::string_view cell = rest_.starts_with('"') ? take_quoted() : take_plain();
    if (cell.size() > kLongestCell) {
      reject_cell(
          fmt::format("the cell is longer than the limit of {}", format_bytes(kLongestCell)));
    }
    cells_.push_back(cell);
    if (separator_ == ' ') {
      rest_ = without_leading_spaces(rest_);
      if (!rest_.empty() && !ends_cell(rest_.front())) continue;
    }
    more = separator_ != '\n' && rest_.starts_with(separator_);
    // Python's csv module ends lines so on Windows, unless it is told not to.
    if (rest_.starts_with("\r\r\n")) rest_.remove_prefix(1);
    rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<size_t>(1, rest_.size()));
  }
  return true;
}

bool CsvParser::is_blank() const {
  if (cells_.size() == 1 && had_quotes_) return false;
  return std::ranges::all_of(cells_, [](std::string_view cell) { return trimmed(cell).empty(); });
}

std::string_view CsvParser::take_plain() {
  const std::string_view near = rest_.substr(0, kLongestCell + 1);
  const std::string_view cell(near.begin(),
                              std::ranges::find_if(near, [this](char c) { return ends_cell(c); }));
  rest_.remove_prefix(cell.size());
  return cell;
}

std::string_view CsvParser::take_quoted() {
  const size_t quote = closing_quote(rest_);
  if (quote == kNone) reject_cell("the cell opens a quote that is never closed");
  const std::string_view inside = rest_.substr(1, quote - 1);
  std::string_view after = rest_.substr(quote + 1);
  if (separator_ != ' ') after = without_leading_spaces(after);
  if (!after.empty() && !ends_cell(after.front())) {
    // As in `"Jaws" is long`, which a program that quotes nothing writes.
    if (std::ranges::none_of(inside, [this](char c) { return ends_cell(c); })) return take_plain();
    reject_cell("text follows the cell's closing quote; a quote inside a cell must be doubled");
  }
  rest_ = after;
  had_quotes_ = true;
  lines_done_ += line_breaks(inside);
  if (inside.find('"') == kNone) return inside;
  std::string& cell = unescaped_.emplace_back();
  for (size_t i = 0; i < inside.size(); i += inside[i] == '"' ? 2 : 1) cell += inside[i];
  return cell;
}

void CsvParser::reject_cell(std::string_view cause) const {
  reject("{}: {}, column {}: {}", name_, to_string(position_), cells_.size() + 1, cause);
}

}  // namespace tahr::storage
