#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "data/tables/features/features.h"
#include "data/text/corpus.h"

namespace tahr::data {
namespace {

using Kind = Column::Kind;
using Counts = std::unordered_map<std::string, int64_t>;

// In a table of fewer rows, nothing is rare.
constexpr size_t kFewRows = 30;

std::vector<double> values_in(const std::vector<double>& all, std::span<const int64_t> rows) {
  std::vector<double> values;
  for (const int64_t row : rows) {
    if (!std::isnan(all[row])) values.push_back(all[row]);
  }
  return values;
}

double median_of(std::vector<double>& values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  if (values.size() % 2 == 1) return *middle;
  return (*middle + *std::max_element(values.begin(), middle)) / 2;
}

// For a heavy tail, which would leave most rows in a small part of the feature's range: the usual
// size of the numbers. Else 0.
double log_scale_of(std::vector<double> values) {
  const auto count = static_cast<double>(values.size());
  double mean = 0;
  for (const double value : values) mean += value / count;
  double squares = 0;
  double cubes = 0;
  for (const double value : values) {
    squares += (value - mean) * (value - mean) / count;
    cubes += (value - mean) * (value - mean) * (value - mean) / count;
  }
  if (!(cubes > 2 * std::pow(squares, 1.5))) return 0;
  std::erase(values, 0.0);
  for (double& value : values) value = std::abs(value);
  std::ranges::sort(values);
  std::vector<double> distinct;
  std::ranges::unique_copy(values, std::back_inserter(distinct));
  // Only numbers of many sizes have a tail.
  if (distinct.size() < 10 || values.back() < 10 * values[values.size() / 10]) return 0;
  return static_cast<float>(values[values.size() / 10]);
}

// The commonest values that are counted at least `least` times, in sorted order.
std::vector<std::string> commonest(const Counts& counts, int64_t least, size_t most) {
  std::vector<std::pair<int64_t, std::string_view>> ranked;
  for (const auto& [text, count] : counts) {
    if (count >= least) ranked.emplace_back(-count, text);
  }
  std::ranges::sort(ranked);
  std::vector<std::string> kept;
  for (size_t i = 0; i < std::min(most, ranked.size()); ++i) kept.emplace_back(ranked[i].second);
  std::ranges::sort(kept);
  return kept;
}

// Each function below returns why the column is of no use, or nothing.

const char* learn_quantity(Column& column, const std::vector<double>& all,
                           std::span<const int64_t> training) {
  std::vector<double> values = values_in(all, training);
  column.has_flag = values.size() < training.size();
  column.median = median_of(values);
  if (values.empty()) return "empty";
  if (column.kind == Kind::Date) {
    for (const char* part : {"year", "month", "day", "weekday", "hour", "time"}) {
      const double first = part_of_time(values[0], part);
      const auto differs = [&](double time) { return part_of_time(time, part) != first; };
      if (std::ranges::any_of(values, differs)) column.values.emplace_back(part);
    }
  }
  const bool varies = std::ranges::count(values, values[0]) < std::ssize(values);
  return varies || column.has_flag ? nullptr : "constant";
}

const char* learn_category(Column& column, const Cells& cells, std::span<const int64_t> training) {
  Counts counts;
  for (const int64_t row : training) ++counts[cells.key_at(row)];
  const size_t kinds = counts.size();
  const auto filled = static_cast<size_t>(std::ssize(training) - counts[""]);
  column.has_flag = filled < training.size();
  counts.erase("");
  // Where most values come once, those that come twice do so by chance.
  const int64_t least = training.size() < kFewRows ? 1 : 2 * counts.size() > filled ? 4 : 2;
  column.values = commonest(counts, least, kMostCategories);
  size_t covered = 0;
  for (const std::string& value : column.values) covered += counts[value];
  if (4 * covered < filled) column.values.clear();
  if (kinds == 1) return "constant";
  return column.values.empty() && !column.has_flag ? "its values hardly repeat" : nullptr;
}

const char* learn_text(Column& column, const Cells& cells, std::span<const int64_t> training) {
  Counts texts_with;
  for (const int64_t row : training) {
    for (const std::string& word : distinct_words(cells.key_at(row))) ++texts_with[word];
  }
  column.values = commonest(texts_with, training.size() < kFewRows ? 1 : 2, kMostWords);
  return column.values.empty() ? "its words do not repeat" : nullptr;
}

}  // namespace

void learn_column(Column& column, const ColumnData& data, std::span<const int64_t> training,
                  bool is_wanted) {
  if (!column.is_input()) return;
  const char* flaw = column.kind == Kind::Category ? learn_category(column, *data.cells, training)
                     : column.kind == Kind::Text   ? learn_text(column, *data.cells, training)
                                                   : learn_quantity(column, data.values, training);
  if (flaw != nullptr && (!is_wanted || column.quantities().empty())) {
    column = {.name = column.name, .kind = Kind::Unused, .reason = flaw};
  }
}

void learn_log_scale(Column& column, const ColumnData& data, std::span<const int64_t> training) {
  if (column.kind == Kind::Number)
    column.log_scale = log_scale_of(values_in(data.values, training));
}

}  // namespace tahr::data
