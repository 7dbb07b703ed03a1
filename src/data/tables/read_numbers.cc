#include "data/tables/read_numbers.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/advice.h"
#include "core/dtype_dispatch.h"
#include "core/fail.h"
#include "data/tables/numbers.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

using storage::excerpt;

struct SeenCell {
  storage::CsvPosition position;
  std::string cell;  // Empty if there was none.
  Readings readings;

  explicit operator bool() const { return !cell.empty(); }
};

// A column's first cell that reads only with a decimal point, only with a decimal comma, and both
// ways.
struct Evidence {
  SeenCell point, comma, doubt;
  bool takes_comma = false;
  int64_t doubts = 0;
  bool has_small_whole = false;  // Such as 950, beside 1,200.

  // Of the numbers without a sign in a column of percentages: the first fraction, and whether one
  // is too large to be a share.
  SeenCell bare_fraction;
  bool has_bare_percentage = false;
};

// The decimal marks of the numbers that have only one reading.
struct Marks {
  bool point = false;
  bool comma = false;
};

// The marks of every column that holds only numbers, whether it is used or not.
Marks marks_in_file(const Table& table) {
  std::vector<Marks> columns(table.columns().size());
  std::vector<bool> has_words(columns.size());
  table.visit([&](const Table::Row& row) {
    for (size_t i = 0; i < columns.size(); ++i) {
      const std::string_view cell = storage::trimmed(row.cells[i]);
      if (has_words[i] || is_missing_value(cell)) continue;
      const Readings readings = readings_of(cell);
      has_words[i] = !readings.is_number();
      columns[i].point = !has_words[i] && (columns[i].point || !readings.with_comma);
      columns[i].comma = !has_words[i] && (columns[i].comma || !readings.with_point);
    }
  });
  return {std::ranges::any_of(columns, &Marks::point), std::ranges::any_of(columns, &Marks::comma)};
}

class NumberReader {
 public:
  NumberReader(const Table& table, const TableOptions& options)
      : table_(table),
        decimal_(options.decimal),
        usual_(options.usual),
        evidence_(table.columns().size()) {
    for (Evidence& column : evidence_) column.takes_comma = decimal_ == "comma";
  }

  double read(const Table::Row& row, NumberColumn wanted) {
    const auto [column, description] = wanted;
    const std::string_view cell = storage::trimmed(row.cells[column]);
    Readings readings = readings_of(cell);
    const bool lacks_percent_sign =
        readings.is_number() && description != nullptr && description->unit == "%";
    if (!readings.is_number()) {
      if (const std::optional<bool> truth = truth_in(cell)) return *truth ? 1 : 0;
      if (description == nullptr) reject_word(row, column, cell);
      if (is_missing_number(cell) || std::ranges::count(description->values, cell) > 0) return NAN;
      const std::optional<Amount> amount = amount_in(cell);
      if (!amount || !(amount->unit == description->unit || amount->unit.empty() ||
                       (description->unit.empty() && is_currency(amount->unit)))) {
        reject_word(row, column, cell);
      }
      readings = amount->readings;
      if (readings.with_point && decimal_.empty() && has_decimal_point(amount->unit) &&
          !evidence_[column].comma && readings.with_point != readings.with_comma) {
        readings.with_comma.reset();
      }
    }
    const auto [with_point, with_comma] = readings;
    Evidence& seen = evidence_[column];
    if (with_point != with_comma) {
      SeenCell& first = !with_comma ? seen.point : !with_point ? seen.comma : seen.doubt;
      if (!first) first = {row.position, std::string(cell), readings};
      seen.doubts += with_point && with_comma ? 1 : 0;
    } else {
      seen.has_small_whole |= *with_point != 0 && std::abs(*with_point) < 1000;
    }
    const std::optional<double>& meant = seen.takes_comma ? with_comma : with_point;
    if (!meant && !decimal_.empty()) {
      table_.reject_cell(
          row.position, column,
          fmt::format("{} is not a number with a decimal {}", excerpt(cell), decimal_));
    }
    const double value = meant ? *meant : with_point ? *with_point : *with_comma;
    if (std::abs(value) > std::numeric_limits<float>::max()) {
      table_.reject_cell(row.position, column, excerpt(cell) + " is too large for float32");
    }
    if (lacks_percent_sign) {
      seen.has_bare_percentage |= std::abs(value) > 1;
      if (!seen.bare_fraction && value != std::trunc(value)) {
        seen.bare_fraction = {row.position, std::string(cell), readings};
      }
    }
    return value;
  }

  // A spreadsheet saves 12% as 0.12 if the cell has lost its format.
  void check_percentages() const {
    for (size_t column = 0; column < evidence_.size(); ++column) {
      const SeenCell& seen = evidence_[column].bare_fraction;
      if (!seen || evidence_[column].has_bare_percentage) continue;
      table_.reject_cell(seen.position, column,
                         excerpt(seen.cell) +
                             " is ambiguous in a column of percentages, as it may be a share of 1; "
                             "write it with a percent sign");
    }
  }

  // Call when all has been read once. Returns whether it must be read again.
  bool settle_doubts() {
    if (!decimal_.empty()) return false;
    const Marks marks = deciding_marks();
    bool again = false;
    for (size_t column = 0; column < evidence_.size(); ++column) {
      Evidence& seen = evidence_[column];
      if (seen.point && seen.comma) reject_mixture(column);
      if (!seen.doubt) continue;
      seen.takes_comma = seen.comma || (!seen.point && means_comma(column, marks));
      again = again || seen.takes_comma;
    }
    return again;
  }

  // How the numbers were read in the end.
  Notation notation() const {
    Marks used{decimal_ == "point", decimal_ == "comma"};
    for (const Evidence& seen : evidence_) {
      used.point = used.point || seen.point || (seen.doubt && !seen.takes_comma);
      used.comma = used.comma || seen.comma || seen.takes_comma;
    }
    if (!used.point && !used.comma) return usual_;
    const char* one = used.point ? "point" : "comma";
    return {used.point && used.comma ? "both" : one, std::string(1, table_.separator())};
  }

 private:
  // Whether the decimal mark is a comma, in a column whose own numbers do not tell.
  bool means_comma(size_t column, Marks marks) const {
    if (usual_.decimal == "both") reject_doubt(column);
    if (marks.point != marks.comma) return marks.comma;
    // A file with another separator came from another program, whose mark may differ too.
    const bool is_like_training =
        table_.columns().size() == 1 || usual_.separator == std::string(1, table_.separator());
    if (!marks.point && !usual_.decimal.empty() && is_like_training)
      return usual_.decimal == "comma";
    const Evidence& seen = evidence_[column];
    const bool has_comma = seen.doubt.cell.find(',') != std::string::npos;
    if (!marks.comma && usual_.decimal != "comma" && table_.separator() != ';' && !has_comma) {
      return false;
    }
    // A program that leaves the fraction off 950 would hardly give all the others three digits.
    constexpr int64_t kNoChance = 10;
    if (seen.has_small_whole && seen.doubts >= kNoChance) return !has_comma;
    reject_doubt(column);
  }

  // The columns that were not read count too if nothing else decides: a prediction leaves out the
  // label, and must still read the features as training did.
  Marks deciding_marks() const {
    const auto any = [&](SeenCell Evidence::* kind) {
      return std::ranges::any_of(evidence_, [&](const Evidence& seen) { return !!(seen.*kind); });
    };
    const Marks marks{any(&Evidence::point), any(&Evidence::comma)};
    return marks.point || marks.comma || !any(&Evidence::doubt) ? marks : marks_in_file(table_);
  }

  [[noreturn]] void reject_word(const Table::Row& row, size_t column, std::string_view cell) const {
    table_.filled_cell(row, column);
    table_.reject_cell(row.position, column,
                       excerpt(cell) + (is_missing_value(cell)
                                            ? " stands for a missing value, where a number must be"
                                            : " is not a finite number"));
  }

  [[noreturn]] void reject_mixture(size_t column) const {
    const Evidence& seen = evidence_[column];
    const auto [early, late] = std::minmax(seen.point, seen.comma, [](auto& one, auto& other) {
      return one.position.row < other.position.row;
    });
    table_.reject_cell(late.position, column,
                       fmt::format("{} has another decimal mark than {} in {}", excerpt(late.cell),
                                   excerpt(early.cell), to_string(early.position)));
  }

  [[noreturn]] void reject_doubt(size_t column) const {
    const SeenCell& doubt = evidence_[column].doubt;
    table_.reject_cell(
        doubt.position, column,
        fmt::format(
            "{} is ambiguous: it is {} with {}, and {} with {}", excerpt(doubt.cell),
            *doubt.readings.with_point, advice("--set data.decimal=point", "a decimal point"),
            *doubt.readings.with_comma,
            advice("--set data.decimal=comma",
                   "a decimal comma; read the table with pandas.read_csv(path, decimal=..., "
                   "thousands=...), and pass the DataFrame")));
  }

  const Table& table_;
  std::string decimal_;
  Notation usual_;
  std::vector<Evidence> evidence_;
};

}  // namespace

std::vector<Tensor> read_numbers(const Table& table,
                                 const std::vector<std::vector<NumberColumn>>& groups,
                                 TableOptions& options, bool first_has_ids) {
  std::vector<Tensor> tensors;
  tensors.reserve(groups.size());
  for (const std::vector<NumberColumn>& columns : groups) {
    tensors.emplace_back(DType::Float32, Shape{std::ssize(table.positions()), std::ssize(columns)});
  }
  NumberReader reader(table, options);
  std::vector<double> ids;
  const auto read_all = [&] {
    size_t done = 0;
    ids.clear();
    table.visit([&](const Table::Row& row) {
      for (size_t i = 0; i < groups.size(); ++i) {
        float* out = tensors[i].values<float>().data() + done * groups[i].size();
        for (const NumberColumn column : groups[i]) {
          const double value = reader.read(row, column);
          *out++ = static_cast<float>(value);
          if (first_has_ids && i == 0) ids.push_back(value);
        }
      }
      ++done;
    });
  };
  if (!groups.empty()) read_all();
  if (reader.settle_doubts()) read_all();
  reader.check_percentages();
  options.usual = reader.notation();
  if (std::ranges::all_of(ids, [](double id) { return convert<int32_t>(id) == id; }) &&
      std::ranges::any_of(ids, [](double id) { return static_cast<float>(id) != id; })) {
    tensors[0] = Tensor::of(tensors[0].shape(), ids).cast(DType::Int32);
  }
  return tensors;
}

}  // namespace tahr::data
