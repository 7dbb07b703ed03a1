#include "data/tables/features/infer.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <initializer_list>
#include <map>
#include <tuple>

#include "core/advice.h"
#include "core/fail.h"
#include "data/tables/columns.h"
#include "data/tables/numbers.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

using Kind = Column::Kind;
using Word = Cells::Word;

constexpr int64_t kFewValues = 20;

// "customerID" and "Customer id" both give {"customer", "id"}.
std::vector<std::string> words_of_name(std::string_view name) {
  std::vector<std::string> words(1);
  uint8_t before = 0;
  for (const uint8_t letter : name) {
    const bool is_letter = std::isalpha(letter) != 0 || letter >= 0x80 || letter == '#';
    const bool starts_word = !is_letter || (std::isupper(letter) != 0 && std::islower(before) != 0);
    if (starts_word && !words.back().empty()) words.emplace_back();
    if (is_letter) words.back() += static_cast<char>(std::tolower(letter));
    before = letter;
  }
  if (words.size() > 1 && words.back().empty()) words.pop_back();
  return words;
}

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

// Whether the name says that its numbers measure nothing.
bool names_a_code(const std::vector<std::string>& name) {
  return name.back() == "code" || std::ranges::any_of(name, [](const std::string& word) {
           return is_among(word, {"id", "uuid", "zip", "zipcode", "postcode", "postal",
                                  "postalcode", "pincode", "plz", "fips"});
         });
}

// As "userid" does. Words of quantities may end so too.
bool ends_with_id(std::string_view word) {
  return word.ends_with("id") && !word.ends_with("paid") &&
         !is_among(word, {"acid", "aid", "bid", "covid", "fluid", "grid", "humid", "invalid",
                          "lipid", "liquid", "medicaid", "mid", "solid", "valid"});
}

// Whole numbers that nearly all differ, and are named as a row's number or lie as close as those.
// Ranks lie as close too, but neither come first nor run in order.
bool numbers_the_rows(const std::vector<std::string>& name, bool is_first, const Cells& cells,
                      const Tally& tally) {
  if (!tally.are_whole || 20 * tally.distinct_numbers < 19 * cells.size()) return false;
  if (ends_with_id(name.back()) ||
      is_among(name.back(), {"#", "no", "nr", "num", "number", "rownames", "index", "idx", "key",
                             "row", "serial"})) {
    return true;
  }
  const bool is_in_order = std::ranges::is_sorted(cells.numbers()) ||
                           std::ranges::is_sorted(cells.numbers(), std::greater());
  if (!is_first && !is_in_order) return false;
  const bool are_years = tally.least >= 1800 && tally.most <= 2100;
  return cells.size() >= kFewValues && !are_years && tally.unit.empty() &&
         tally.most - tally.least < 1.5 * static_cast<double>(cells.size());
}

// Numbers like 20240131, or under a name for dates a spreadsheet's counts of days, like 45322.
bool holds_dates_in_digits(const std::vector<std::string>& name, const Cells& cells,
                           const Tally& tally) {
  const auto all_read_by = [&](std::optional<double> (*time_of)(double)) {
    return time_of(tally.least) && std::ranges::all_of(cells.numbers(), [&](double number) {
             return std::isnan(number) || time_of(number).has_value();
           });
  };
  // "sales to date" and "visits per day" are quantities.
  const bool names_dates = name.size() == 1 ? is_among(name[0], {"date", "datetime", "day"})
                                            : name.size() == 2 && name[1] == "date";
  return tally.words.empty() &&
         (all_read_by(time_of_digits) ||
          (names_dates && tally.unit.empty() && all_read_by(time_of_serial)));
}

bool holds_dates(const Tally& tally) {
  int64_t dates = 0;
  int64_t others = tally.numbers;
  const int64_t most_others = (tally.numbers + tally.word_cells) / 10;
  for (const Word* word : tally.words) {
    const std::optional<WrittenDate> date = WrittenDate::read(word->text);
    const bool is_date = date && std::ranges::any_of(kDateOrders, [&](DateOrder order) {
                           return date->time(order).has_value();
                         });
    (is_date ? dates : others) += word->count;
    if (others > most_others) return false;
  }
  return dates > 0;
}

struct Wording {
  double words_in_a_cell = 0;
  double in_lower_case = 0;  // The share of the words that do not start with a capital or a digit.
};

Wording wording_of(const Tally& tally) {
  double words = 0;
  double lower = 0;
  for (const Word* cell : tally.words) {
    uint8_t before = ' ';
    for (const uint8_t letter : cell->text) {
      if (before <= ' ' && letter > ' ') {
        ++words;
        lower += std::islower(letter) != 0 || letter >= 0x80 ? 1 : 0;
      }
      before = letter;
    }
  }
  if (words == 0) return {};
  return {words / static_cast<double>(tally.words.size()), lower / words};
}

Kind kind_of_words(const Cells& cells, const Tally& tally, bool is_code, bool is_wanted) {
  const int64_t filled = tally.numbers + tally.word_cells;
  const int64_t distinct = tally.distinct_numbers + std::ssize(tally.words);
  const bool are_many = distinct > kFewValues || 2 * distinct > filled;
  const bool are_unique = 5 * distinct >= 4 * filled && 10 * filled >= 9 * cells.size();
  const Wording wording = tally.word_cells > tally.numbers ? wording_of(tally) : Wording();
  // People's names and addresses have several words too, but those start with capitals.
  const bool are_sentences = wording.words_in_a_cell >= 6 ||
                             (wording.words_in_a_cell >= 3 && wording.in_lower_case >= 0.5);
  if (are_many && are_sentences && !is_code) return Kind::Text;
  if (!are_unique) return Kind::Category;
  if (!is_wanted) return Kind::Identifier;
  return wording.words_in_a_cell >= 1.5 ? Kind::Text : Kind::Category;
}

// Whether the words are typing errors in a column of numbers, and not values of a category such as
// "3+".
bool are_typos(const Tally& tally) {
  if (tally.numbers <= tally.word_cells) return false;
  const bool recur = std::ranges::all_of(tally.words, [](const Word* w) { return w->count >= 3; });
  if (tally.has_few_numbers() && (recur || !tally.unit.empty())) return false;
  return tally.word_cells <= std::max<int64_t>(1, tally.numbers / 9) ||
         (!tally.has_few_numbers() && tally.words.size() <= 3);
}

// The commonest unit, if it is a sign or most of the numbers have it.
std::string usual_unit(const Cells& cells) {
  std::map<std::string, int64_t> counts;
  for (const Word& word : cells.words()) {
    if (const std::optional<Amount> amount = amount_in(word.text))
      counts[amount->unit] += word.count;
  }
  counts.erase("");
  if (counts.empty()) return {};
  const auto& [unit, count] =
      *std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
  const auto bare = std::ranges::count_if(cells.numbers(), [](double x) { return !std::isnan(x); });
  return unit == "%" || is_currency(unit) || count > bare ? unit : "";
}

}  // namespace

Tally::Tally(const Cells& cells) : unit(usual_unit(cells)) {
  std::vector<double> values = cells.numbers();
  std::erase_if(values, [](double value) { return std::isnan(value); });
  numbers = std::ssize(values);
  std::vector<const Word*> gaps;
  for (const Word& word : cells.words()) {
    const std::optional<Amount> amount = amount_in(word.text);
    const std::optional<bool> truth = truth_in(word.text);
    if (truth || (amount && (amount->unit == unit || amount->unit.empty()))) {
      numbers += word.count;
      truths += truth ? word.count : 0;
      values.push_back(truth ? static_cast<double>(*truth) : amount->readings.either());
    } else if (!word.text.empty()) {
      (is_missing_number(word.text) ? gaps : words).push_back(&word);
    }
  }
  // With no number beside it, "unknown" is a value like any other.
  if (numbers == 0) words.insert(words.end(), gaps.begin(), gaps.end());
  for (const Word* word : words) word_cells += word->count;
  std::ranges::sort(values);
  if (!values.empty()) std::tie(least, most) = std::pair(values.front(), values.back());
  distinct_numbers = std::ranges::unique(values).begin() - values.begin();
  are_whole = std::ranges::all_of(values, [](double x) { return std::trunc(x) == x; });
}

bool Tally::has_few_numbers() const {
  return distinct_numbers <= kFewValues && 2 * distinct_numbers <= numbers;
}

bool Tally::words_mark_gaps() const {
  return distinct_numbers > kFewValues && words.size() <= 3 &&
         std::ranges::all_of(words, [](const Word* word) { return word->count >= 3; });
}

Column Tally::as_numbers(std::string name) const {
  Column column{.name = std::move(name), .unit = unit};
  if (!words_mark_gaps()) return column;
  for (const Word* word : words) column.values.push_back(word->text);
  return column;
}

Column infer_column(const Table& table, size_t column, const Cells& cells, bool is_wanted) {
  const std::string& name = table.columns()[column];
  const std::vector<std::string> name_words = words_of_name(name);
  const Tally tally(cells);
  if (tally.numbers + tally.word_cells == 0) {
    return {.name = name, .kind = Kind::Unused, .reason = "empty"};
  }
  const bool is_code = (names_a_code(name_words) || cells.has_leading_zeros()) && tally.are_whole &&
                       (!is_wanted || !tally.words.empty());
  if (!is_code && holds_dates_in_digits(name_words, cells, tally)) {
    return {.name = name, .kind = Kind::Date, .order = std::string(name_of(DateOrder::YearFirst))};
  }
  if (!is_code && (tally.words.empty() || tally.words_mark_gaps())) {
    const bool is_first = column == 0 || is_unnamed(table.columns()[column - 1]);
    const bool is_identifier = !is_wanted && numbers_the_rows(name_words, is_first, cells, tally);
    return is_identifier ? Column{name, Kind::Identifier} : tally.as_numbers(name);
  }
  if (holds_dates(tally)) {
    return {.name = name, .kind = Kind::Date, .order = std::string(name_of(best_order(cells)))};
  }
  const bool may_be_code = is_code || is_among(name_words.back(), {"no", "nr", "#"});
  if (!may_be_code && are_typos(tally)) {
    const Word& word = *tally.words[0];
    table.reject_cell(
        table.positions()[word.first_row], column,
        fmt::format(
            "{} is not a number, as the column's other cells are; mend or empty the cell, "
            "or {}",
            storage::excerpt(word.text),
            advice("list the column under data.categorical or data.ignore", "drop the column")));
  }
  return {name, kind_of_words(cells, tally, is_code, is_wanted)};
}

}  // namespace tahr::data
