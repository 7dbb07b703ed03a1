#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/fail.h"
#include "nn/measures/outcome.h"
#include "nn/measures/tables.h"
#include "nn/options/option_values.h"
#include "nn/weights/constraints.h"

// Metrics made from a few sums for each class or column. Where Keras gives a number for each class
// or column, the log has their mean.

namespace tahr::nn {
namespace {

using graph::Value;
using Totals = std::span<const double>;

Value column_sums(Value values, const Outcome& outcome) {
  graph::Axes leading(values.rank() - 1);
  std::iota(leading.begin(), leading.end(), 0);
  return sum(weigh(values, outcome.weight), leading);
}

double total_of(Totals totals) { return std::accumulate(totals.begin(), totals.end(), 0.0); }

/// A choice that may be null, which reads as empty.
std::string read_optional_choice(OptionReader& reader, std::string_view key, std::string otherwise,
                                 const std::vector<std::string_view>& choices) {
  const Config* given = reader.take(key);
  if (given != nullptr ? given->is_null() : otherwise.empty()) {
    reader.record(key, {});
    return {};
  }
  reader.choice(key, otherwise, choices);
  return otherwise;
}

MetricSums root_mean_squared_error(const Outcome& outcome) {
  MetricSums metric =
      weighted_mean(square(outcome.prediction - expected_values(outcome)), outcome.weight);
  metric.read = [mean = metric.read](Totals totals, double rows) {
    return std::sqrt(mean(totals, rows));
  };
  return metric;
}

/// `totals` is the count of rows, then for all columns the weight, y, y squared and the error.
double finish_r2(bool by_variance, int64_t regressors, Totals totals, double /*rows*/) {
  const size_t columns = totals.size() / 4;
  double scores = 0;
  double weights = 0;
  for (size_t i = 0; i < columns; ++i) {
    const auto part = [&](size_t which) { return totals[1 + which * columns + i]; };
    const double spread = part(2) - part(1) * ratio(part(1), part(0));
    const double explained = spread == 0 ? 0 : 1 - part(3) / spread;
    const double weight = by_variance ? spread : 1;
    scores += weight * (part(3) == 0 ? 1 : explained);
    weights += weight;
  }
  const double score = ratio(scores, weights);
  const double freedom = totals[0] - regressors - 1;
  return regressors == 0 || freedom <= 0 ? score : 1 - (1 - score) * (totals[0] - 1) / freedom;
}

Meter read_r2(OptionReader& reader) {
  const std::string aggregation =
      read_optional_choice(reader, "class_aggregation", "uniform_average",
                           {"uniform_average", "variance_weighted_average"});
  int64_t regressors = 0;
  reader.integer("num_regressors", regressors);
  if (regressors < 0) reader.refuse("num_regressors", "expected at least 0");
  return [=](const Outcome& outcome) -> MetricSums {
    const Value y = expected_values(outcome);
    const Value ones = broadcast(y.graph().scalar(1), y.shape());
    return {{sum(mean(select(weigh(ones, outcome.weight), 1.0, 0.0), {-1})),
             column_sums(ones, outcome), column_sums(y, outcome), column_sums(square(y), outcome),
             column_sums(square(y - outcome.prediction), outcome)},
            std::bind_front(finish_r2, aggregation == "variance_weighted_average", regressors)};
  };
}

/// By class: how often it was rightly chosen, how often chosen, and how often it was the label.
struct ClassTotals {
  explicit ClassTotals(Totals totals)
      : hits(totals.first(totals.size() / 3)),
        chosen(totals.subspan(hits.size(), hits.size())),
        labelled(totals.last(hits.size())) {}

  Totals hits, chosen, labelled;
};

double finish_f_score(double beta, const std::string& average, Totals totals, double /*rows*/) {
  const auto score = [beta](double hits, double chosen, double labelled) {
    const double precision = hits / (chosen + kEpsilon);
    const double recall = hits / (labelled + kEpsilon);
    return (1 + beta * beta) * precision * recall / (beta * beta * precision + recall + kEpsilon);
  };
  const auto [hits, chosen, labelled] = ClassTotals(totals);
  if (average == "micro") return score(total_of(hits), total_of(chosen), total_of(labelled));
  const bool by_support = average == "weighted";
  double scores = 0;
  for (size_t i = 0; i < hits.size(); ++i) {
    scores += score(hits[i], chosen[i], labelled[i]) * (by_support ? labelled[i] : 1);
  }
  return scores / (by_support ? total_of(labelled) + kEpsilon : hits.size());
}

Meter read_f_score(OptionReader& reader, double beta) {
  const std::string average =
      read_optional_choice(reader, "average", {}, {"micro", "macro", "weighted"});
  std::optional<double> threshold;
  reader.number("threshold", threshold, {.low = 1e-30, .high = 1});
  return [=](const Outcome& outcome) -> MetricSums {
    const Value y = expected_values(outcome);
    const Value p = outcome.prediction;
    const Value chosen =
        threshold ? greater(p, *threshold)
                  : greater_equal(p, max(p, {-1}, graph::Keep::Dims)) * greater(abs(p), 1e-9);
    return {
        {column_sums(chosen * y, outcome), column_sums(chosen, outcome), column_sums(y, outcome)},
        std::bind_front(finish_f_score, beta, average)};
  };
}

struct Overlap {
  int64_t classes = 0;
  std::vector<int64_t> wanted;  // Empty for all.
  std::optional<int64_t> ignored;
  bool labels_are_numbers = true;
  bool predictions_are_numbers = true;
  std::optional<double> threshold;
};

/// The mean over the wanted classes that occur.
double finish_overlap(const std::vector<int64_t>& wanted, Totals totals, double /*rows*/) {
  const auto [hits, chosen, labelled] = ClassTotals(totals);
  double scores = 0;
  double present = 0;
  for (size_t i = 0; i < (wanted.empty() ? hits.size() : wanted.size()); ++i) {
    const size_t id = wanted.empty() ? i : wanted[i];
    const double either = chosen[id] + labelled[id] - hits[id];
    scores += ratio(hits[id], either);
    present += either > 0 ? 1 : 0;
  }
  return ratio(scores, present);
}

MetricSums intersection_over_union(const Overlap& overlap, const Outcome& outcome) {
  const auto whole = [](Value x) { return cast(cast(x, DType::Int32), DType::Float32); };
  const Value p = outcome.prediction;
  const Value label =
      overlap.labels_are_numbers ? whole(outcome.target) : expected_classes(outcome);
  Value chosen = overlap.predictions_are_numbers ? whole(p) : top_class(p);
  if (overlap.threshold) chosen = greater_equal(p, *overlap.threshold);
  if (label.shape() != chosen.shape()) {
    reject(
        "an IoU metric needs one label for each predicted class: set sparse_y_pred to false for "
        "an output of scores, and sparse_y_true to false for one-hot labels");
  }
  const auto is_class = [&](Value x) {
    return greater_equal(x, 0.0) * greater(static_cast<double>(overlap.classes), x);
  };
  Value counted = is_class(label) * is_class(chosen);
  if (overlap.ignored) counted = select(equal(label, *overlap.ignored), 0.0, counted);
  const Value weights = weigh(counted, outcome.weight);
  const auto count = [&](Value classes, Value shares) {
    return histogram(classes * counted, shares, overlap.classes);
  };
  return {
      {count(label, weights * equal(label, chosen)), count(chosen, weights), count(label, weights)},
      std::bind_front(finish_overlap, overlap.wanted)};
}

Meter with_wanted_classes(OptionReader& reader, Overlap overlap) {
  reader.integers("target_class_ids", overlap.wanted);
  const auto is_class = [&](int64_t id) { return id >= 0 && id < overlap.classes; };
  if (overlap.wanted.empty() || !std::ranges::all_of(overlap.wanted, is_class)) {
    reader.refuse("target_class_ids", "expected a list of class numbers below num_classes");
  }
  return std::bind_front(intersection_over_union, overlap);
}

template <bool kOfAllClasses, bool kOneHot>
Meter read_overlap(OptionReader& reader) {
  Overlap overlap{.labels_are_numbers = !kOneHot, .predictions_are_numbers = !kOneHot};
  reader.count("num_classes", overlap.classes);
  reader.integer("ignore_class", overlap.ignored);
  if (!kOneHot) reader.flag("sparse_y_true", overlap.labels_are_numbers);
  reader.flag("sparse_y_pred", overlap.predictions_are_numbers);
  reader.only("axis", -1);
  if (kOfAllClasses) return std::bind_front(intersection_over_union, overlap);
  return with_wanted_classes(reader, overlap);
}

Meter read_binary_overlap(OptionReader& reader) {
  return with_wanted_classes(
      reader, {.classes = 2, .wanted = {0, 1}, .threshold = read_number(reader, "threshold", 0.5)});
}

constexpr auto kMetrics = std::to_array<MeterRow>({
    {"RootMeanSquaredError", [](OptionReader&) -> Meter { return root_mean_squared_error; }},
    {"R2Score", read_r2},
    {"F1Score", [](OptionReader& r) { return read_f_score(r, 1); }},
    {"FBetaScore",
     [](OptionReader& r) { return read_f_score(r, read_number(r, "beta", 1, {.low = 1e-30})); }},
    {"IoU", read_overlap<false, false>},
    {"MeanIoU", read_overlap<true, false>},
    {"OneHotIoU", read_overlap<false, true>},
    {"OneHotMeanIoU", read_overlap<true, true>},
    {"BinaryIoU", read_binary_overlap},
});

}  // namespace

std::span<const MeterRow> summary_metric_rows() { return kMetrics; }

}  // namespace tahr::nn
