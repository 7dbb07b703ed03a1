#include "data/tables/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "core/dtype_dispatch.h"
#include "core/fail.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

using storage::excerpt;

constexpr std::string_view kDigits = "0123456789";
constexpr size_t kNone = std::string_view::npos;

std::optional<double> parse_plain(std::string_view text) {
  double value = 0;
  const char* begin = std::to_address(text.begin());
  const auto [end, error] = std::from_chars(begin, begin + text.size(), value);
  if (error != std::errc() || end != begin + text.size() || !std::isfinite(value)) return {};
  return value;
}

// Takes "12,345,678" from the front and returns its digits, if `mark` parts them into thousands.
std::string take_thousands(std::string_view& text, char mark) {
  const size_t first = text.find_first_not_of(kDigits);
  if (first == 0 || first > 3 || text[first] != mark || text[0] == '0') return {};
  std::string digits(text.substr(0, first));
  std::string_view rest = text.substr(first);
  for (; rest.starts_with(mark); rest.remove_prefix(4)) {
    if (std::min(rest.find_first_not_of(kDigits, 1), rest.size()) != 4) return {};
    digits += rest.substr(1, 3);
  }
  if (rest.find_first_of("eE") != kNone) return {};
  text = rest;
  return digits;
}

std::optional<double> parse(std::string_view text, char decimal_mark) {
  const char other_mark = decimal_mark == '.' ? ',' : '.';
  std::string plain = text.starts_with('-') ? "-" : "";
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  if (text.starts_with('-')) return std::nullopt;
  for (const char mark : {other_mark, ' ', '\''}) {
    const std::string digits = take_thousands(text, mark);
    plain += digits;
    if (!digits.empty()) break;
  }
  if (text.find(other_mark) != kNone) return std::nullopt;
  for (const char c : text) plain += c == decimal_mark ? '.' : c;
  return parse_plain(plain);
}

// The minus sign and the marks between thousands, as typesetters and spreadsheets have them.
std::string in_ascii(std::string_view cell) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kForms = {
      {{"\u2212", "-"}, {"\u00A0", " "}, {"\u202F", " "}, {"\u2009", " "}, {"\u2019", "'"}}};
  std::string text(cell);
  for (const auto& [form, ascii] : kForms) {
    for (size_t at = 0; (at = text.find(form, at)) != kNone;) text.replace(at, form.size(), ascii);
  }
  return text;
}

struct Sighting {
  storage::CsvPosition position;
  std::string cell;  // Empty if there was none.

  explicit operator bool() const { return !cell.empty(); }
};

// The first cell of a column that has only the one reading, only the other, and two.
struct Evidence {
  Sighting point, comma, doubt;
  bool takes_comma = false;
};

// The decimal marks of the numbers that have only one reading.
struct Marks {
  bool point = false;
  bool comma = false;
};

// Those of every column that holds only numbers, whether it is used or not.
Marks marks_in_file(const Table& table) {
  std::vector<Marks> columns(table.columns().size());
  std::vector<bool> has_words(columns.size());
  table.visit([&](const Table::Row& row) {
    for (size_t i = 0; i < columns.size(); ++i) {
      const std::string_view cell = storage::trimmed(row.cells[i]);
      if (has_words[i] || cell.empty()) continue;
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

  double read(const Table::Row& row, size_t column) {
    const std::string_view cell = table_.filled_cell(row, column);
    const auto [with_point, with_comma] = readings_of(cell);
    if (!with_point && !with_comma) return read_word(row, column, cell);
    Evidence& seen = evidence_[column];
    if (with_point != with_comma) {
      Sighting& first = !with_comma ? seen.point : !with_point ? seen.comma : seen.doubt;
      if (!first) first = {row.position, std::string(cell)};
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
    return value;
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
  // For a column whose own numbers do not tell.
  bool means_comma(size_t column, Marks marks) const {
    if (usual_.decimal == "both") reject_doubt(column);
    if (marks.point != marks.comma) return marks.comma;
    // A file with another separator came from another program, whose mark may differ too.
    const bool is_like_training =
        table_.columns().size() == 1 || usual_.separator == std::string(1, table_.separator());
    if (!marks.point && !usual_.decimal.empty() && is_like_training)
      return usual_.decimal == "comma";
    if (marks.comma || usual_.decimal == "comma" || table_.separator() == ';' ||
        evidence_[column].doubt.cell.find(',') != kNone) {
      reject_doubt(column);
    }
    return false;
  }

  // The columns that were not read count too if nothing else decides: a prediction leaves out the
  // label, and must still read the features as training did.
  Marks deciding_marks() const {
    const auto any = [&](Sighting Evidence::* kind) {
      return std::ranges::any_of(evidence_, [&](const Evidence& seen) { return !!(seen.*kind); });
    };
    const Marks marks{any(&Evidence::point), any(&Evidence::comma)};
    return marks.point || marks.comma || !any(&Evidence::doubt) ? marks : marks_in_file(table_);
  }

  float read_word(const Table::Row& row, size_t column, std::string_view cell) const {
    const std::string word = storage::lower_case(cell);
    if (word == "true" || word == "false") return word == "true" ? 1 : 0;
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
    const Sighting& doubt = evidence_[column].doubt;
    const Readings readings = readings_of(doubt.cell);
    table_.reject_cell(
        doubt.position, column,
        fmt::format("{} is ambiguous: it is {} with --set data.decimal=point, and "
                    "{} with --set data.decimal=comma",
                    excerpt(doubt.cell), *readings.with_point, *readings.with_comma));
  }

  const Table& table_;
  std::string decimal_;
  Notation usual_;
  std::vector<Evidence> evidence_;
};

}  // namespace

Readings readings_of(std::string_view cell) {
  constexpr size_t kLongestNumber = 400;
  if (cell.size() > kLongestNumber) return {};
  if (const std::optional<double> value = parse_plain(cell)) {
    const size_t point = cell.find('.');
    if (point == kNone) return {value, value};
    if (point + 4 != cell.size()) return {.with_point = value};
  }
  const std::string text = in_ascii(cell);
  return {parse(text, '.'), parse(text, ',')};
}

bool is_missing_value(std::string_view cell) {
  constexpr std::array<std::string_view, 13> kWords = {
      "nan",     "-nan",    "n/a",   "#n/a",  "null",   "<na>",  "\\n",
      "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"};
  return std::ranges::count(kWords, storage::lower_case(cell)) > 0;
}

std::vector<Tensor> read_numbers(const Table& table, const std::vector<std::vector<size_t>>& groups,
                                 TableOptions& options, bool first_has_ids) {
  std::vector<Tensor> tensors;
  tensors.reserve(groups.size());
  for (const std::vector<size_t>& columns : groups) {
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
        for (const size_t column : groups[i]) {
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
  options.usual = reader.notation();
  if (std::ranges::all_of(ids, [](double id) { return convert<int32_t>(id) == id; }) &&
      std::ranges::any_of(ids, [](double id) { return static_cast<float>(id) != id; })) {
    tensors[0] = Tensor::of(tensors[0].shape(), ids).cast(DType::Int32);
  }
  return tensors;
}

}  // namespace tahr::data
