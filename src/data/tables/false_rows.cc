#include "data/tables/false_rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <unordered_set>

#include "core/fail.h"
#include "data/tables/numbers.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

using storage::trimmed;

// The first cell that is not empty, if it is a word for totals.
std::optional<size_t> totals_heading(const Table::Row& row) {
  constexpr std::array<std::string_view, 8> kWords = {"total", "totals", "grandtotal", "subtotal",
                                                      "sum",   "mean",   "average",    "avg"};
  for (size_t column = 0; column < row.cells.size(); ++column) {
    std::string_view cell = trimmed(row.cells[column]);
    if (cell.empty()) continue;
    if (cell.ends_with(':')) cell.remove_suffix(1);
    if (cell.empty() || cell.size() > 20 || cell[0] <= '9') break;
    if (std::ranges::count(kWords, column_key(cell)) > 0) return column;
    break;
  }
  return std::nullopt;
}

// The sum of a column's numbers so far. The decimal mark is not settled yet, so there is a sum for
// each mark.
struct Sum {
  std::array<double, 2> total = {};
  int64_t count = 0;
  int64_t nonzero = 0;
  double least = INFINITY;
  double most = -INFINITY;

  void add(const Readings& cell) {
    nonzero += cell.either() != 0 ? 1 : 0;
    least = std::min(least, cell.either());
    most = std::max(most, cell.either());
    total[0] += cell.with_point.value_or(0);
    total[1] += cell.with_comma.value_or(0);
    ++count;
  }

  // Allows for a total that is shown rounded.
  bool gives(const Readings& cell, int64_t divisor) const {
    const auto is_near = [&](const std::optional<double>& shown, double sum) {
      const double exact = sum / static_cast<double>(divisor);
      return shown && std::abs(*shown - exact) <= 0.005 + 0.002 * std::abs(exact);
    };
    return count > 1 && (is_near(cell.with_point, total[0]) || is_near(cell.with_comma, total[1]));
  }
};

Readings number_in(std::string_view cell) {
  const Readings readings = readings_of(trimmed(cell));
  return readings.is_number() ? readings : amount_in(trimmed(cell)).value_or(Amount()).readings;
}

// How a row's numbers compare with those above it.
struct TotalsEvidence {
  int numbers = 0;
  int matches = 0;       // The numbers that equal their column's sum or mean.
  int large_sums = 0;    // Unlike a count of ones and zeros, such a sum is no coincidence.
  int telling_sums = 0;  // Large, and beyond all the numbers that they add up.
  int telling_means = 0;
  int others = 0;  // Cells that are empty or hold words.

  TotalsEvidence(const Table::Row& row, const std::vector<Sum>& sums) {
    for (size_t column = 0; column < sums.size(); ++column) {
      const Readings cell = number_in(row.cells[column]);
      others += cell.is_number() ? 0 : 1;
      if (cell.is_number()) compare(cell, sums[column]);
    }
  }

  void compare(const Readings& cell, const Sum& sum) {
    const double value = cell.either();
    const bool is_sum = sum.gives(cell, 1);
    const bool is_mean = sum.gives(cell, sum.count);
    const bool is_large = sum.count > 2 && std::abs(sum.total[0]) + std::abs(sum.total[1]) > 20;
    const double mean = sum.total[cell.with_point ? 0 : 1] / static_cast<double>(sum.count);
    ++numbers;
    matches += is_sum || is_mean ? 1 : 0;
    large_sums += is_sum && is_large ? 1 : 0;
    telling_sums +=
        is_sum && is_large && sum.nonzero > 2 && (value > sum.most || value < sum.least);
    telling_means += is_mean && sum.count > 4 && value > sum.least && value < sum.most &&
                     std::abs(value - mean) < 0.002 * (sum.most - sum.least);
  }

  bool suffices_with_heading() const {
    return large_sums > 0 || (numbers > 0 && matches == numbers);
  }

  // With no word to go by, the numbers alone must be beyond chance.
  bool suffices_alone() const {
    if (telling_sums > 0 && others > 0) return telling_sums > 1 || 3 * matches >= numbers;
    return matches == numbers && (telling_sums > 1 || (others > 0 && telling_means > 2));
  }
};

std::vector<std::string_view> split(std::string_view text, std::string_view marks) {
  std::vector<std::string_view> pieces;
  for (size_t at = 0, end = 0; at <= text.size(); at = end + 1) {
    end = std::min(text.find_first_of(marks, at), text.size());
    pieces.push_back(trimmed(text.substr(at, end - at)));
  }
  return pieces;
}

bool has_line_break(std::string_view cell) { return cell.find_first_of("\r\n") != cell.npos; }

// What the columns hold, to tell a line of a text from a row.
class ColumnValues {
 public:
  explicit ColumnValues(const Table& table)
      : separator_(1, table.separator()), values_(table.columns().size()) {
    constexpr size_t kRows = 1000;
    const auto note = [&](const Table::Row& row) {
      for (size_t i = 0; i < values_.size(); ++i) values_[i].insert(kind_of(row.cells[i]));
    };
    table.visit(note, kRows);
  }

  // The number of rows that the row would be if the quotes around this cell were text, or else 0.
  size_t rows_within(const Table::Row& row, size_t quoted) const {
    std::string text;
    for (size_t i = 0; i < quoted; ++i) text += "-" + separator_;
    text += row.cells[quoted];
    for (size_t i = quoted + 1; i < values_.size(); ++i) text += separator_ + "-";
    std::vector<std::string_view> lines = split(text, "\r\n");
    std::erase(lines, "");
    for (const std::string_view line : lines) {
      const std::vector<std::string_view> cells = split(line, separator_);
      if (cells.size() != values_.size()) return 0;
      bool is_familiar = false;
      for (size_t i = 0; i < cells.size(); ++i) {
        is_familiar |= i != quoted && (cells[i] == "-" || values_[i].contains(kind_of(cells[i])));
      }
      if (!is_familiar) return 0;
    }
    return lines.size();
  }

 private:
  static std::string kind_of(std::string_view cell) {
    return readings_of(trimmed(cell)).is_number() ? "0" : std::string(trimmed(cell).substr(0, 100));
  }

  std::string separator_;
  std::vector<std::unordered_set<std::string>> values_;
};

}  // namespace

void refuse_totals(const Table& table) {
  // A word that heads several rows is a value.
  std::map<std::string, int64_t> uses;
  table.visit([&](const Table::Row& row) {
    if (const auto column = totals_heading(row)) ++uses[column_key(row.cells[*column])];
  });
  constexpr int64_t kLastRows = 3;
  int64_t rows_left = std::ssize(table.positions());
  std::vector<Sum> sums(table.columns().size());
  table.visit([&](const Table::Row& row) {
    const std::optional<size_t> heading = totals_heading(row);
    if (heading && uses[column_key(row.cells[*heading])] == 1 &&
        TotalsEvidence(row, sums).suffices_with_heading()) {
      table.reject_cell(
          row.position, *heading,
          storage::excerpt(trimmed(row.cells[*heading])) + " starts a row of totals; remove it");
    }
    if (rows_left-- <= kLastRows && TotalsEvidence(row, sums).suffices_alone()) {
      reject(
          "{}: {}, which starts with {}, is a row of totals: it holds the sums or means of the "
          "rows above; remove it",
          table.name(), to_string(row.position), storage::excerpt(trimmed(row.cells[0])));
    }
    for (size_t column = 0; column < sums.size(); ++column) {
      const Readings cell = number_in(row.cells[column]);
      if (cell.is_number()) sums[column].add(cell);
    }
  });
}

void refuse_swallowed_rows(const Table& table) {
  if (!table.has_quoted_line_breaks()) return;
  const ColumnValues values(table);
  std::optional<std::pair<storage::CsvPosition, size_t>> suspect;
  size_t most_rows = 0;
  bool has_real_paragraphs = false;
  table.visit([&](const Table::Row& row) {
    for (size_t column = 0; column < row.cells.size(); ++column) {
      if (!has_line_break(trimmed(row.cells[column]))) continue;
      const size_t rows = values.rows_within(row, column);
      has_real_paragraphs |= rows == 0;
      if (!suspect || rows > most_rows) suspect = {row.position, column};
      most_rows = std::max(most_rows, rows);
    }
  });
  if (!suspect) return;
  if (table.columns().size() == 1) {
    table.reject_cell(suspect->first, 0,
                      "the quote that starts the cell spans several lines, and with one column "
                      "nothing tells them from rows; remove it, or if they are one cell, join them "
                      "or add a column, such as an index");
  }
  // Among texts of several lines, two may look like rows by chance.
  if (most_rows < (has_real_paragraphs ? 3 : 2)) return;
  table.reject_cell(suspect->first, suspect->second,
                    fmt::format("the quote that starts the cell swallows {} lines that look like "
                                "rows; remove it, or if they are one cell, join them",
                                most_rows));
}

}  // namespace tahr::data
