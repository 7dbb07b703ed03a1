#include "data/tables/dates.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <memory>
#include <string>

#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

constexpr double kHour = 3600;
constexpr double kDay = 24 * kHour;
constexpr std::array<std::string_view, 4> kOrderNames = {"ymd", "dmy", "mdy", "my"};
constexpr std::string_view kDigits = "0123456789";
constexpr std::array<std::string_view, 12> kMonths = {
    "january", "february", "march",     "april",   "may",      "june",
    "july",    "august",   "september", "october", "november", "december"};
// The list includes "q" and "w", which stand before a quarter and a week.
constexpr std::array<std::string_view, 19> kOtherWords = {
    "t",   "z",   "am",  "pm", "utc", "gmt", "mon", "tue", "wed", "thu",
    "fri", "sat", "sun", "st", "nd",  "rd",  "th",  "q",   "w"};

std::string_view take_while(std::string_view& text, std::string_view allowed) {
  const std::string_view taken = text.substr(0, text.find_first_not_of(allowed));
  text.remove_prefix(taken.size());
  return taken;
}

template <typename T>
T number_in(std::string_view text) {
  T value = 0;
  std::from_chars(std::to_address(text.begin()), std::to_address(text.end()), value);
  return value;
}

// Takes ":MM" or ":MM:SS.sss", and any offset of a time zone.
double take_seconds(std::string_view& text) {
  double seconds = 0;
  for (const double unit : {60, 1}) {
    if (!text.starts_with(':')) break;
    text.remove_prefix(1);
    seconds += unit * number_in<double>(take_while(text, "0123456789."));
  }
  take_while(text, " ");
  if (text.starts_with('+') || text.starts_with('-')) take_while(text, "+-0123456789:");
  return seconds;
}

}  // namespace

std::string_view name_of(DateOrder order) { return kOrderNames[static_cast<size_t>(order)]; }

std::optional<DateOrder> date_order_named(std::string_view name) {
  const auto* found = std::ranges::find(kOrderNames, name);
  if (found == kOrderNames.end()) return std::nullopt;
  return kDateOrders[found - kOrderNames.begin()];
}

double part_of_time(double seconds, std::string_view part) {
  const double days = std::clamp(std::floor(seconds / kDay), -1e6, 3e6);
  const std::chrono::sys_days day{std::chrono::days(static_cast<int64_t>(days))};
  if (part == "year") return 1970 + days / 365.2425;
  if (part == "month") return static_cast<unsigned>(std::chrono::year_month_day(day).month()) - 1;
  if (part == "day") return static_cast<unsigned>(std::chrono::year_month_day(day).day());
  if (part == "weekday") return std::chrono::weekday(day).iso_encoding() - 1;
  const double hours = std::clamp(seconds - days * kDay, 0.0, kDay - 1e-3) / kHour;
  return part == "hour" ? std::floor(hours) : hours;
}

std::optional<double> time_of_digits(double number) {
  if (!(number > 1900e4 && number < 2100e4) || std::trunc(number) != number) return std::nullopt;
  const auto digits = static_cast<unsigned>(number);
  const std::chrono::year_month_day date(std::chrono::year(static_cast<int>(digits / 10000)),
                                         std::chrono::month(digits / 100 % 100),
                                         std::chrono::day(digits % 100));
  if (!date.ok()) return std::nullopt;
  return kDay * static_cast<double>(std::chrono::sys_days(date).time_since_epoch().count());
}

std::optional<double> time_of_serial(double number) {
  constexpr double kSerialOf1970 = 25569;
  // From 1927 to 2119: a smaller number is more likely a year.
  if (!(number >= 10'000 && number < 80'000)) return std::nullopt;
  return std::round((number - kSerialOf1970) * kDay);
}

std::optional<WrittenDate> WrittenDate::read(std::string_view cell) {
  if (cell.size() > 50) return std::nullopt;
  const std::string text = storage::lower_case(cell);
  WrittenDate date;
  bool only_starts_like_month = false;
  const auto add = [&](Part part) {
    if (date.count_ < std::ssize(date.parts_)) date.parts_[date.count_++] = part;
  };
  for (std::string_view rest = text; !rest.empty();) {
    if (const std::string_view digits = take_while(rest, kDigits); !digits.empty()) {
      const int value = number_in<int>(digits.substr(0, 8));
      if (rest.starts_with(':') && !date.seconds_) {
        date.seconds_ = value * kHour + take_seconds(rest);
      } else if (digits.size() == 8 && date.count_ == 0) {
        date.parts_ = {{{value / 10000, true}, {value / 100 % 100}, {value % 100}}};
        date.count_ = 3;
      } else if (date.count_ == 3 && !date.seconds_) {
        const int clock = value * (digits.size() <= 2 ? 10000 : digits.size() <= 4 ? 100 : 1);
        const std::array units = {clock / 10000, clock / 100 % 100, clock % 100};  // HHMMSS
        date.seconds_ = units[0] * kHour + units[1] * 60 + units[2];
      } else {
        add({.value = value, .is_year = digits.size() == 4});
      }
    } else if (const auto letters = take_while(rest, "abcdefghijklmnopqrstuvwxyz");
               !letters.empty()) {
      const std::string_view word = letters.substr(0, 3);
      const auto* month =
          std::ranges::find(kMonths, word, [](std::string_view name) { return name.substr(0, 3); });
      if (month != kMonths.end()) {
        add({.value = static_cast<int>(month - kMonths.begin()) + 1, .is_month = true});
        only_starts_like_month = !month->starts_with(letters);
      } else if (std::ranges::count(kOtherWords, word) == 0) {
        const bool is_time_zone = date.count_ == 3 && date.seconds_ && rest.empty();
        if (!is_time_zone) return std::nullopt;
      } else if (date.seconds_ && (word == "am" || word == "pm")) {
        *date.seconds_ +=
            ((word == "pm" ? 12 : 0) - (*date.seconds_ >= 12 * kHour ? 12 : 0)) * kHour;
      }
    } else if (take_while(rest, "-/.:,+ 年月日").empty()) {
      return std::nullopt;
    }
  }
  // "5 marzo 2024" is a date, but "Market 5" and "Decile 10" are names.
  if (only_starts_like_month && date.count_ < 3) return std::nullopt;
  if (date.seconds_) return date;
  // "1-2" is a range, and "1,2,3" a list.
  const bool is_long = text.size() >= 6 && text.find_first_not_of("0123456789, ") != text.npos;
  if (date.count_ < 2 || !(is_long || text.find('/') != text.npos)) return std::nullopt;
  return date;
}

std::optional<std::array<int, 3>> WrittenDate::in_order(DateOrder order) const {
  const auto [first, second, third] = parts_;
  std::array date = {first, second, third};
  if (order == DateOrder::DayFirst) date = {third, second, first};
  if (order == DateOrder::MonthFirst) date = {third, first, second};
  if (order == DateOrder::MonthAndYear) {
    if (count_ != 2) return std::nullopt;
    date = {second, first, third};
  }
  const auto [year, month, day] = date;
  const bool is_week = count_ == 2 && year.is_year;
  if (year.is_month || day.is_month || month.is_year || day.is_year || year.value > 9999 ||
      day.value > 31 || month.value > (is_week ? 53 : 12)) {
    return std::nullopt;
  }
  // As strptime reads a year of two digits.
  const int full_year = year.value + (year.is_year ? 0 : year.value < 69 ? 2000 : 1900);
  return std::array{full_year, month.value, day.value};
}

std::optional<int> WrittenDate::days(DateOrder order) const {
  const auto date = in_order(order);
  if (!date) return std::nullopt;
  const auto [year, month, day] = *date;
  const bool may_be_week = count_ == 2 && parts_[order == DateOrder::MonthAndYear ? 1 : 0].is_year;
  return year * 12 * 31 + (may_be_week ? month : month * 31 + day);
}

std::optional<double> WrittenDate::time(DateOrder order) const {
  if (count_ == 0) return seconds_;
  const auto date = in_order(order);
  // "3/4" is as likely a fraction.
  const bool is_month_of_year =
      count_ == 2 && (order == DateOrder::YearFirst || order == DateOrder::MonthAndYear) &&
      std::ranges::any_of(parts_, [](Part part) { return part.is_year || part.is_month; });
  if (!date || (count_ < 3 && !is_month_of_year)) return std::nullopt;
  const auto [year, month, day] = *date;
  const auto civil = std::chrono::year(year) / month / (is_month_of_year ? 1 : day);
  if (!civil.ok()) return std::nullopt;
  const auto days = std::chrono::sys_days(civil).time_since_epoch().count();
  return static_cast<double>(days) * kDay + seconds_.value_or(0);
}

}  // namespace tahr::data
