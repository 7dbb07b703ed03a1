#include "data/tables/time_order.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/fail.h"
#include "data/tables/dates.h"
#include "data/tables/numbers.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

using storage::CsvPosition;
using storage::trimmed;

constexpr double kHour = 3600;
constexpr double kDay = 24 * kHour;

// How the times of a column follow one another.
class Trend {
 public:
  // Local time repeats an hour of the night when the clocks go back: `may_repeat` allows that.
  void add(double time, CsvPosition position, bool may_repeat = false) {
    if (last_) {
      Steps& steps = time > *last_ ? forward : time < *last_ ? backward : ties;
      ++steps.count;
      const bool is_excused =
          may_repeat && std::abs(time - *last_) <= kHour && std::fmod(time, kDay) <= 4 * kHour;
      if (!is_excused && steps.unexcused++ == 0) steps.first = position;
    }
    last_ = time;
  }

  bool mostly_falls() const { return backward.count > forward.count; }
  bool rises() const { return !mostly_falls() && backward.unexcused == 0; }
  bool falls() const { return mostly_falls() && forward.unexcused == 0; }

  struct Steps {
    int64_t count = 0;
    int64_t unexcused = 0;
    CsvPosition first;
  };
  Steps forward, backward, ties;

 private:
  std::optional<double> last_;
};

struct TimeColumns {
  std::vector<size_t> dates;
  std::optional<size_t> clock;  // Times of day without a date.
  std::vector<size_t> numbers;
  std::vector<size_t> written;   // Named for time or holding years, and not of numbers.
  std::vector<size_t> doubtful;  // Numbers whose name or size suggests times.
};

// Whether it has a run of digits like 2024, 20240131, or a Unix time in seconds or parts of one.
bool has_year_or_stamp(std::string_view cell) {
  constexpr std::string_view kDigits = "0123456789";
  for (size_t at = 0; (at = cell.find_first_of(kDigits, at)) != cell.npos;) {
    const std::string_view run = cell.substr(at, cell.find_first_not_of(kDigits, at) - at);
    const size_t size = run.size();
    if ((run.starts_with("19") || run.starts_with("20")) && size >= 4 && size % 2 == 0) return true;
    if (run[0] == '1' && size >= 10 && size % 3 == 1) return true;
    at += size;
  }
  return false;
}

bool hints_at_time(std::string_view name) {
  const std::string key = column_key(name);
  return key == "ts" || key == "epoch" || key.find("time") != key.npos ||
         key.find("date") != key.npos;
}

TimeColumns find_time_columns(const Table& table) {
  constexpr size_t kRows = 20;
  // The longest unit first.
  constexpr std::array<std::string_view, 12> kNames = {"timestamp", "datetime", "unixtime", "date",
                                                       "year",      "month",    "week",     "day",
                                                       "time",      "hour",     "step",     "t"};
  struct Counts {
    int dates = 0, clocks = 0, numbers = 0, years = 0, all = 0;
  };
  std::vector<Counts> counts(table.columns().size());
  const auto look = [&](const Table::Row& row) {
    for (size_t i = 0; i < counts.size(); ++i) {
      const std::string_view cell = trimmed(row.cells[i]);
      counts[i].all += cell.empty() ? 0 : 1;
      counts[i].years += has_year_or_stamp(cell) ? 1 : 0;
      if (readings_of(cell).is_number()) {
        ++counts[i].numbers;
      } else if (const std::optional<WrittenDate> date = WrittenDate::read(cell)) {
        ++(date->has_date() ? counts[i].dates : counts[i].clocks);
      }
    }
  };
  table.visit(look, kRows);
  TimeColumns found;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (2 * counts[i].dates > counts[i].all) found.dates.push_back(i);
    if (2 * counts[i].clocks > counts[i].all && !found.clock) found.clock = i;
  }
  for (const std::string_view name : kNames) {
    const std::optional<size_t> column = table.find(name);
    if (!column || counts[*column].all == 0) continue;
    if (2 * counts[*column].numbers > counts[*column].all) {
      found.numbers.push_back(*column);
    } else {
      found.written.push_back(*column);
    }
  }
  for (size_t i = 0; i < counts.size(); ++i) {
    const bool has_years = counts[i].all > 0 && counts[i].years == counts[i].all;
    if (2 * counts[i].numbers <= counts[i].all) {
      if (has_years) found.written.push_back(i);
    } else if (has_years || hints_at_time(table.columns()[i])) {
      found.doubtful.push_back(i);
    }
  }
  return found;
}

// A Trend for each reading that all of the column's dates allow. Cells that are no dates are
// passed over.
std::vector<Trend> date_trends(const Table& table, size_t column, std::optional<size_t> clock) {
  std::array<std::optional<Trend>, kDateOrders.size()> trends;
  trends.fill(Trend());
  table.visit([&](const Table::Row& row) {
    const std::optional<WrittenDate> date = WrittenDate::read(trimmed(row.cells[column]));
    if (!date || !date->has_date()) return;
    std::optional<double> seconds = date->seconds();
    if (const auto time = clock ? WrittenDate::read(trimmed(row.cells[*clock])) : std::nullopt) {
      if (seconds.value_or(0) == 0) seconds = time->seconds();
    }
    for (size_t i = 0; i < trends.size(); ++i) {
      const std::optional<int> days = date->days(kDateOrders[i]);
      std::optional<Trend>& trend = trends[i];
      if (!days) trend.reset();
      if (!days || !trend) continue;
      trend->add(*days * kDay + seconds.value_or(0), row.position, seconds.has_value());
    }
  });
  std::vector<Trend> possible;
  for (const std::optional<Trend>& trend : trends) {
    if (trend) possible.push_back(*trend);
  }
  return possible;
}

[[noreturn]] void reject_order(const Table& table, CsvPosition position, size_t column,
                               std::string_view cause) {
  table.reject_cell(position, column,
                    fmt::format("{}; a series must be in order of time: sort it oldest first, or "
                                "remove the column to take the rows as they are",
                                cause));
}

// Refuses ties in a column whose times fall, since nothing tells whether rows of one time are
// listed newest first too.
void refuse_ties(const Table& table, size_t column, const Trend& trend) {
  if (trend.ties.unexcused == 0) return;
  reject_order(table, trend.ties.first, column,
               "the newest row is first, and this one has the time of the one above");
}

// Whether the dates fall, by the first column of dates that is in order. Nothing if none can be
// read.
std::optional<bool> dates_fall(const Table& table, const TimeColumns& columns) {
  std::optional<std::pair<CsvPosition, size_t>> disorder;
  for (const size_t column : columns.dates) {
    const std::vector<Trend> trends = date_trends(table, column, columns.clock);
    if (trends.empty()) continue;
    const auto rising = std::ranges::find_if(trends, &Trend::rises);
    const auto falling = std::ranges::find_if(trends, &Trend::falls);
    if (rising != trends.end() && falling != trends.end()) {
      reject_order(table, table.positions()[0], column,
                   "the dates rise or fall, depending on which number is the day");
    }
    if (rising != trends.end() && rising->forward.count == 0) continue;
    if (rising != trends.end()) return false;
    if (falling != trends.end()) {
      refuse_ties(table, column, *falling);
      return true;
    }
    const auto turns = [](const Trend& trend) {
      return trend.mostly_falls() ? trend.forward : trend.backward;
    };
    const Trend& best = *std::ranges::min_element(
        trends, {}, [&](const Trend& trend) { return turns(trend).unexcused; });
    if (!disorder) disorder = {turns(best).first, column};
  }
  if (disorder) reject_order(table, disorder->first, disorder->second, "the date is out of order");
  return std::nullopt;
}

Trend trend_of(const Table& table, size_t column) {
  Trend trend;
  table.visit([&](const Table::Row& row) {
    const std::string_view cell = trimmed(row.cells[column]);
    const Readings number = readings_of(cell);
    std::optional<double> time = number.with_point ? number.with_point : number.with_comma;
    if (const auto date = time ? std::nullopt : WrittenDate::read(cell)) time = date->seconds();
    if (time) trend.add(*time, row.position);
  });
  return trend;
}

// Under a name that tells nothing, times show themselves by falling in every row. A column that
// counts up, and is no mere number of the rows, says that they are something else.
std::optional<size_t> falling_column(const Table& table, std::span<const size_t> label) {
  struct Steps {
    double last = NAN;
    double least = INFINITY;
    double most = -INFINITY;
    int64_t count = 0;

    bool are_even() const { return most - least <= 1e-6 * std::abs(most); }
  };
  std::vector<Steps> columns(table.columns().size());
  table.visit([&](const Table::Row& row) {
    for (size_t i = 0; i < columns.size(); ++i) {
      const Readings cell = readings_of(trimmed(row.cells[i]));
      if (!cell.is_number()) continue;
      Steps& steps = columns[i];
      const double step = cell.either() - std::exchange(steps.last, cell.either());
      if (std::isnan(step)) continue;
      steps = {steps.last, std::min(steps.least, step), std::max(steps.most, step),
               steps.count + 1};
    }
  });
  std::optional<size_t> falling;
  for (size_t i = 0; i < columns.size(); ++i) {
    const Steps& steps = columns[i];
    const std::string key = column_key(table.columns()[i]);
    if (std::ranges::count(label, i) > 0 || steps.count < (steps.are_even() ? 3 : 8)) continue;
    const bool numbers_rows =
        key.empty() || key.starts_with("unnamed") || key == "index" || key == "id" || key == "row";
    if (steps.least > 0 && steps.are_even() && !numbers_rows) return std::nullopt;
    if (steps.most < 0 && !falling) falling = i;
  }
  return falling;
}

[[noreturn]] void reject_falling(const Table& table, size_t column) {
  table.reject_cell(table.positions()[0], column,
                    "the numbers fall, so if they are times the newest row is first; name the "
                    "column 'time' if so, or else add a column 'step' that counts up");
}

// For a table in which no column settles the order.
void refuse_unknown_order(const Table& table, const TimeColumns& columns,
                          std::span<const size_t> label) {
  const auto trend = [&](size_t column) { return trend_of(table, column); };
  const auto rises = [&](size_t i) { return trend(i).rises() && trend(i).forward.count > 0; };
  if (std::ranges::any_of(columns.doubtful, rises)) return;
  for (const size_t column : columns.doubtful) {
    if (trend(column).falls()) reject_falling(table, column);
  }
  if (const std::optional<size_t> column = falling_column(table, label)) {
    reject_falling(table, *column);
  }
  for (const size_t column : columns.written) {
    if (std::ranges::count(columns.dates, column) > 0 && !date_trends(table, column, {}).empty()) {
      continue;
    }
    table.reject_cell(table.positions()[0], column,
                      "the times cannot be read, so nothing shows which way the series runs; write "
                      "them as 2024-01-31, or list the oldest row first and remove the column");
  }
}

}  // namespace

bool is_newest_first(const Table& table, std::span<const size_t> label) {
  const TimeColumns columns = find_time_columns(table);
  if (const std::optional<bool> falls = dates_fall(table, columns)) return *falls;
  // Numbers that run neither way may be measurements, such as a lap's time.
  for (const size_t column : columns.numbers) {
    const Trend trend = trend_of(table, column);
    if (trend.rises() && trend.forward.count > 0) return false;
    if (!trend.falls()) continue;
    refuse_ties(table, column, trend);
    return true;
  }
  // A clock turns over at midnight.
  if (columns.clock) return trend_of(table, *columns.clock).mostly_falls();
  refuse_unknown_order(table, columns, label);
  return false;
}

}  // namespace tahr::data
