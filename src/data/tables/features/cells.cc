#include "data/tables/features/cells.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <tuple>

#include "data/tables/numbers.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

std::string key_of_number(double number) { return fmt::format("{}", number + 0.0); }

// A whole number of more digits than a double holds, such as an account's; otherwise 0.
uint64_t long_code(std::string_view cell) {
  uint64_t code = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), code);
  return end == cell.data() + cell.size() && code > (uint64_t{1} << 53) ? code : 0;
}

// "01.02.2024" is written only where the day comes first.
bool is_dotted(std::string_view date) { return date.substr(0, 3).find('.') != date.npos; }

}  // namespace

std::string category_key(std::string_view cell) {
  cell = storage::trimmed(cell);
  if (cell.size() > 1 && cell.ends_with('.')) cell.remove_suffix(1);
  if (const uint64_t code = long_code(cell)) return std::to_string(code);
  const Readings readings = readings_of(cell);
  return readings.is_number() ? key_of_number(readings.either()) : storage::folded(cell);
}

void Cells::add(std::string_view cell) {
  cell = storage::trimmed(cell);
  if (const Readings readings = readings_of(cell); readings.is_number()) {
    has_leading_zeros_ |=
        cell.size() >= 5 && cell[0] == '0' && cell.find_first_not_of("0123456789") == cell.npos;
    if (const uint64_t code = std::abs(readings.either()) > 1e15 ? long_code(cell) : 0) {
      long_codes_.resize(numbers_.size());
      long_codes_.push_back(code);
    }
    numbers_.push_back(readings.either());
    if (!places_.empty()) places_.push_back(-1);
    return;
  }
  const std::string text(is_missing_value(cell) ? "" : cell);
  const auto [entry, is_new] = known_.try_emplace(text, words_.size());
  if (is_new) words_.push_back({text, size()});
  ++words_[entry->second].count;
  places_.resize(numbers_.size(), -1);
  places_.push_back(entry->second);
  numbers_.push_back(NAN);
}

std::string Cells::key_at(int64_t row) const {
  if (row < std::ssize(long_codes_) && long_codes_[row] != 0)
    return std::to_string(long_codes_[row]);
  const int32_t word = word_at(row);
  return word < 0 ? key_of_number(numbers_[row]) : category_key(words_[word].text);
}

std::vector<double> Cells::times(DateOrder order) const {
  std::vector<double> by_word;
  for (const Word& word : words_) {
    const std::optional<WrittenDate> date = WrittenDate::read(word.text);
    std::optional<double> time = date ? date->time(order) : std::nullopt;
    for (const DateOrder other : kDateOrders) {
      if (date && !time) time = date->time(other);
    }
    by_word.push_back(time.value_or(NAN));
  }
  std::vector<double> times(size(), NAN);
  for (int64_t row = 0; row < size(); ++row) {
    times[row] =
        word_at(row) >= 0
            ? by_word[word_at(row)]
            : time_of_digits(numbers_[row]).value_or(time_of_serial(numbers_[row]).value_or(NAN));
  }
  return times;
}

std::vector<Cells> read_cells(const Table& table, std::span<const size_t> wanted) {
  std::vector<size_t> once(wanted.begin(), wanted.end());
  std::ranges::sort(once);
  once.erase(std::ranges::unique(once).begin(), once.end());
  std::vector<Cells> columns(table.columns().size());
  if (once.empty()) return columns;
  table.visit([&](const Table::Row& row) {
    for (const size_t column : once) columns[column].add(row.cells[column]);
  });
  return columns;
}

DateOrder best_order(const Cells& cells, std::optional<DateOrder> usual) {
  std::array<int64_t, kDateOrders.size()> readable = {};
  std::array<int64_t, kDateOrders.size()> past_the_first = {};
  bool has_points = false;
  for (const Cells::Word& word : cells.words()) {
    const std::optional<WrittenDate> date = WrittenDate::read(word.text);
    if (!date) continue;
    has_points |= is_dotted(word.text);
    for (size_t i = 0; i < kDateOrders.size(); ++i) {
      const std::optional<double> time = date->time(kDateOrders[i]);
      readable[i] += time ? 1 : 0;
      past_the_first[i] += time && part_of_time(*time, "day") > 1 ? 1 : 0;
    }
  }
  // A model that was trained on 2024-03-15 must not take a spreadsheet's 15/03/24 for 2015.
  if (usual == DateOrder::YearFirst) usual.reset();
  const DateOrder customary = has_points ? DateOrder::DayFirst : DateOrder::MonthFirst;
  // Monthly figures are dated on the first, so an order that gives no other day is preferred.
  return std::ranges::max(kDateOrders, {}, [&](DateOrder order) {
    const auto i = static_cast<size_t>(order);
    return std::tuple(readable[i], order == usual, past_the_first[i] == 0,
                      order == customary && past_the_first[i] > 0, order == DateOrder::DayFirst);
  });
}

const Cells::Word* first_ambiguous_date(const Cells& cells) {
  const Cells::Word* first = nullptr;
  for (const Cells::Word& word : cells.words()) {
    const std::optional<WrittenDate> date = WrittenDate::read(word.text);
    if (!date) continue;
    const std::optional<double> day_first = date->time(DateOrder::DayFirst);
    const std::optional<double> month_first = date->time(DateOrder::MonthFirst);
    if (day_first == month_first) continue;
    if (!day_first || !month_first || is_dotted(word.text)) return nullptr;
    if (first == nullptr) first = &word;
  }
  return first;
}

}  // namespace tahr::data
