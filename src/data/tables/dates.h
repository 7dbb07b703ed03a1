#pragma once

#include <array>
#include <optional>
#include <string_view>

namespace tahr::data {

/// Which of a date's numbers is which: "01/02/03" has the first three readings.
enum class DateOrder { YearFirst, DayFirst, MonthFirst, MonthAndYear };

inline constexpr std::array kDateOrders = {DateOrder::YearFirst, DateOrder::DayFirst,
                                           DateOrder::MonthFirst, DateOrder::MonthAndYear};

/// "ymd", "dmy", "mdy" or "my".
std::string_view name_of(DateOrder order);
std::optional<DateOrder> date_order_named(std::string_view name);

/// One part of a time in seconds since 1970: the "year" with its fraction, the "month" from 0, the
/// "day" from 1, the "weekday" from Monday's 0, the "hour", or else the time of day in hours.
double part_of_time(double seconds, std::string_view part);

/// Seconds since 1970, of a date that is written as the number 20240131.
std::optional<double> time_of_digits(double number);

/// The same, of a spreadsheet's count of days, such as 45322.
std::optional<double> time_of_serial(double number);

/// A date, a time of day or both, as a cell has it: "2024-01-31T09:00Z", "Jan 2024", "9:30 PM".
class WrittenDate {
 public:
  /// Nothing unless the cell has two or more numbers or names of months, and between them only the
  /// words and marks of dates and times.
  static std::optional<WrittenDate> read(std::string_view cell);

  bool has_date() const { return count_ > 0; }

  /// The seconds since midnight, in the cell's own time zone.
  std::optional<double> seconds() const { return seconds_; }

  /// The days since the year 0, counting 31 days in every month, which keeps the order. Nothing if
  /// the date cannot be read that way.
  std::optional<int> days(DateOrder order) const;

  /// Seconds since 1970, or since midnight if there is no date. Nothing if no such day exists.
  std::optional<double> time(DateOrder order) const;

 private:
  struct Part {
    int value = 0;
    bool is_year = false;   // By its four digits.
    bool is_month = false;  // By its name.
  };

  // The year, the month and the day. Of two parts, one is the month, the quarter or the week.
  std::optional<std::array<int, 3>> in_order(DateOrder order) const;

  std::array<Part, 3> parts_;
  int count_ = 0;
  std::optional<double> seconds_;
};

}  // namespace tahr::data
