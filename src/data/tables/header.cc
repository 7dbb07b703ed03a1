#include "data/tables/header.h"

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>
#include <unordered_set>

#include "core/fail.h"
#include "data/tables/numbers.h"
#include "storage/text/csv.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

using Keys = std::unordered_set<std::string>;

struct RowOutline {
  int64_t row = 0;
  size_t width = 0;
  size_t filled = 0;  // Counts an empty first cell, which is how pandas heads its index.
  size_t clues = 0;
  std::vector<bool> numbers;  // Which cells are numbers.
};

RowOutline outline(const storage::CsvParser& parser, const Keys& clues) {
  constexpr size_t kLongestClue = 500;
  RowOutline row{.row = parser.position().row, .width = parser.cells().size()};
  Keys found;
  for (const std::string_view& cell : parser.cells()) {
    row.filled += &cell == parser.cells().data() || !storage::trimmed(cell).empty() ? 1 : 0;
    row.numbers.push_back(readings_of(storage::trimmed(cell)).is_number());
    if (cell.size() > kLongestClue) continue;
    if (std::string key = column_key(cell); clues.contains(key)) found.insert(std::move(key));
  }
  row.clues = found.size();
  return row;
}

// The first rows that hold anything. Those before a fault are kept, and `fault` says what it was.
std::vector<RowOutline> first_rows(storage::CsvParser parser, const Keys& clues,
                                   std::string& fault) {
  constexpr size_t kMostRows = 200;
  constexpr size_t kEnoughBytes = 500'000;
  const size_t size = parser.bytes_left();
  std::vector<RowOutline> rows;
  try {
    while (rows.size() < kMostRows &&
           (rows.size() < 10 || size - parser.bytes_left() < kEnoughBytes) && parser.next()) {
      if (!parser.is_blank()) rows.push_back(outline(parser, clues));
    }
  } catch (const InputError& error) {
    if (fault.empty()) fault = error.what();
  }
  return rows;
}

// How many cells the rows of the table fill. A title has fewer, however many lines it takes.
size_t usual_filling(const std::vector<RowOutline>& rows) {
  std::map<size_t, size_t> cells;
  for (const RowOutline& row : rows) cells[row.filled] += row.filled;
  size_t usual = 0;
  size_t most = 0;
  for (const auto& [count, sum] : cells) {
    if (sum >= most) std::tie(usual, most) = std::pair(count, sum);
  }
  return usual;
}

struct Candidate {
  Header header;
  size_t clues = 0;
  bool splits = false;
  int64_t agreeing = 0;  // Rows as wide as the header, itself included.
  bool all_agree = false;
  int64_t words = 0;  // The cells below the header that are no numbers.

  auto merit() const { return std::tuple(clues, splits, agreeing); }
};

using Rows = std::vector<RowOutline>;

// Whether the rows from `first` up to `named`, which are as wide as a table's, are a preamble all
// the same. A cell of data may well read "target", so one such name does not show that.
bool is_preamble(Rows::const_iterator first, Rows::const_iterator named, Rows::const_iterator end) {
  const auto data = named + 1;
  if (data == end || std::ranges::count(data, end, named->clues, &RowOutline::clues) > 0) {
    return false;
  }
  const bool follows_a_gap = (named - 1)->row + 1 < named->row;
  const bool is_like_data = named->numbers == data->numbers;
  if (named->clues > 1) return true;
  if (follows_a_gap) return !is_like_data || std::ranges::count(named->numbers, true) == 0;
  return !is_like_data &&
         std::ranges::count(first, named, data->numbers, &RowOutline::numbers) == 0;
}

Rows::const_iterator header_among(const Rows& rows) {
  const size_t usual = usual_filling(rows);
  const auto is_full = [&](const RowOutline& row) { return row.filled >= usual; };
  const auto first_full = std::ranges::find_if(rows, is_full);
  const auto header = std::ranges::max_element(
      rows, {}, [&](const RowOutline& row) { return std::pair(row.clues, is_full(row)); });
  return header > first_full && !is_preamble(first_full, header, rows.end()) ? first_full : header;
}

// The first row of data. Unlike a header, it may have gaps.
Rows::const_iterator first_of_data(const Rows& rows) {
  const size_t filled = usual_filling(rows);
  return std::ranges::find_if(rows, [&](const RowOutline& row) {
    return row.filled >= std::min<size_t>(2, filled) && 2 * row.width > filled;
  });
}

Candidate best_header(const Rows& rows, char separator, bool has_header) {
  const auto header = has_header ? header_among(rows) : first_of_data(rows);
  int64_t words = 0;
  for (auto row = header + 1; row != rows.end(); ++row) {
    words += std::ranges::count(row->numbers, false);
  }
  const int64_t agreeing =
      std::ranges::count(header, rows.end(), header->width, &RowOutline::width);
  return {.header = {separator, header->row},
          .clues = header->clues,
          .splits = header->width > 1,
          .agreeing = agreeing,
          .all_agree = agreeing == rows.end() - header,
          .words = words};
}

}  // namespace

std::string column_key(std::string_view name) {
  std::string key = storage::folded(storage::trimmed(name));
  if (key.starts_with("# ")) key.erase(0, 1);  // As numpy.savetxt writes a header.
  std::erase_if(key, [](uint8_t c) { return c <= ' ' || c == '_' || c == '-'; });
  return key;
}

Header find_header(std::string_view text, std::string_view name,
                   const std::vector<std::string>& clues, bool has_header) {
  Keys keys;
  for (const std::string& clue : clues) keys.insert(has_header ? column_key(clue) : "");
  keys.erase("");
  std::optional<Candidate> best;
  std::string fault;
  std::string ignored;
  // In a tie the rarer character is the separator, and commas are in the cells.
  for (const char separator : {'\t', ';', '|', ',', '\n', ' '}) {
    const bool is_usual = separator != '\n' && separator != ' ';
    const auto rows = first_rows({text, separator, name}, keys, is_usual ? fault : ignored);
    if (rows.empty()) continue;
    const Candidate candidate = best_header(rows, separator, has_header);
    if (separator == ' ' && best) {
      // Any sentence has spaces. They separate cells only if no other mark does, or beside tabs
      // that leave numbers joined.
      const bool has_runs = text.substr(0, 1000).find("  ") != std::string_view::npos;
      const bool finds_numbers =
          best->header.separator == '\t' && candidate.clues >= best->clues &&
          candidate.words < best->words + (has_runs && best->words > 0 ? 1 : 0);
      if ((best->splits && !finds_numbers) || !candidate.all_agree || candidate.agreeing < 2 ||
          candidate.header.row > best->header.row) {
        continue;
      }
      if (finds_numbers) best.reset();
    }
    if (!best || candidate.merit() > best->merit()) best = candidate;
  }
  if (!fault.empty() && (!best || (best->clues == 0 && !best->splits))) throw InputError(fault);
  if (!best) reject("{}: is empty", name);
  if (!best->splits) best->header.separator = '\n';
  return best->header;
}

}  // namespace tahr::data
