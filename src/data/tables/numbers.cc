#include "data/tables/numbers.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <memory>
#include <span>

#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr size_t kNone = std::string_view::npos;

std::optional<double> parse_plain(std::string_view text) {
  double value = 0;
  const char* begin = std::to_address(text.begin());
  const auto [end, error] = std::from_chars(begin, begin + text.size(), value);
  if (error != std::errc() || end != begin + text.size() || !std::isfinite(value)) return {};
  return value;
}

// Takes "12,345,678" from the front and returns its digits, if `mark` separates its thousands.
// India's "1,23,45,678" has two digits in each group but the last.
std::string take_thousands(std::string_view& text, char mark) {
  const size_t first = text.find_first_not_of(kDigits);
  if (first == 0 || first > 3 || text[first] != mark || text[0] == '0') return {};
  std::string digits(text.substr(0, first));
  std::string_view rest = text.substr(first);
  const bool is_indian = mark == ',' && first < 3 && rest.find(mark, 1) == 3;
  while (rest.starts_with(mark)) {
    const std::string_view group = rest.substr(1, rest.find_first_not_of(kDigits, 1) - 1);
    rest.remove_prefix(1 + group.size());
    if (group.size() != (is_indian && rest.starts_with(mark) ? 2U : 3U)) return {};
    digits += group;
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

// The longer of two that start alike comes first.
constexpr auto kCurrencies =
    std::to_array<std::string_view>({"$", "£", "¥", "₹", "₩", "US$", "A$", "C$", "€", "₽", "₺",
                                     "R$", "Rs.", "Rs ", "USD ", "EUR ", "GBP ", "CHF "});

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

std::optional<Amount> amount_in(std::string_view cell) {
  if (cell.size() > 50) return std::nullopt;
  std::string sign;
  Amount amount;
  const auto take_sign = [&] {
    if (cell.starts_with('(') && cell.ends_with(')')) {
      cell = storage::trimmed(cell.substr(1, cell.size() - 2));
      sign += '-';
    } else if (cell.size() > 1 && cell.starts_with('-')) {
      cell.remove_prefix(1);
      sign += '-';
    } else if (cell.size() > 1 && cell.ends_with('-') && kDigits.find(cell.end()[-2]) != kNone) {
      cell.remove_suffix(1);  // Accounting programs write "5.00-".
      sign += '-';
    }
  };
  take_sign();
  const auto* currency = std::ranges::find_if(
      kCurrencies, [&](std::string_view symbol) { return cell.starts_with(symbol); });
  if (currency != kCurrencies.end()) {
    amount.unit = *currency;
    cell = storage::trimmed(cell.substr(currency->size()));
    if (cell == "-") cell = "0";  // As a spreadsheet's accounting format shows it.
    take_sign();
  }
  const size_t end = cell.find_last_of(kDigits) + 1;
  const std::string_view after = storage::trimmed(cell.substr(end));
  const auto first = static_cast<uint8_t>(after.empty() ? '%' : after[0]);
  if (std::isalpha(first) == 0 && first < 0x80 && first != '%' && first != '$') return std::nullopt;
  amount.unit += after;
  amount.readings = readings_of(sign + std::string(cell.substr(0, end)));
  return amount.readings.is_number() ? std::optional(std::move(amount)) : std::nullopt;
}

bool is_currency(std::string_view unit) { return std::ranges::count(kCurrencies, unit) > 0; }

bool has_decimal_point(std::string_view unit) {
  constexpr size_t kWithDecimalPoint = 8;  // The first of kCurrencies.
  return std::ranges::count(std::span(kCurrencies).first(kWithDecimalPoint), unit) > 0;
}

std::optional<bool> truth_in(std::string_view cell) {
  const std::string word = storage::lower_case(cell.substr(0, 6));
  return word == "true" || word == "false" ? std::optional(word == "true") : std::nullopt;
}

bool is_missing_value(std::string_view cell) {
  // The list has all that pandas takes for missing, so that a DataFrame reads as its file does. In
  // lower case "NA" and "None" may be values: sodium, and no garage.
  constexpr auto kWords = std::to_array<std::string_view>(
      {"",         "?",       "nan",   "-nan",  "nat",    "n/a",     "#n/a",    "#na",
       "#n/a n/a", "null",    "<na>",  "\\n",   "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan",
       "#div/0!",  "#value!", "#ref!", "#num!", "#name?", "#null!"});
  return cell == "NA" || cell == "None" ||
         (cell.size() <= 8 && std::ranges::count(kWords, storage::lower_case(cell)) > 0);
}

bool is_missing_number(std::string_view cell) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"na", "n.a.", "n.a", "n/d", "nd", "n.d.", "none", "nil", "missing", "unknown", "unk",
       "undefined", "not available", "not applicable", "no data", "k.a.", "–", "—", "…"});
  return is_missing_value(cell) || cell.find_first_not_of("-.?*_:") == kNone ||
         (cell.size() <= 14 && std::ranges::count(kWords, storage::lower_case(cell)) > 0);
}

}  // namespace tahr::data
