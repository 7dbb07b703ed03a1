#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/fail.h"
#include "nn/measures/outcome.h"
#include "nn/measures/tables.h"
#include "nn/options/option_values.h"
#include "nn/weights/constraints.h"

// Metrics of the confusion counts at one or many thresholds. The graph sorts each prediction into
// a bin, by its label and the number of thresholds below it; the host makes the counts from those.

namespace tahr::nn {
namespace {

using graph::Value;

struct Counts {
  double true_positives = 0, false_positives = 0, true_negatives = 0, false_negatives = 0;

  double positives() const { return true_positives + false_negatives; }
  double negatives() const { return true_negatives + false_positives; }
  double predicted_positives() const { return true_positives + false_positives; }
};

using Rate = double (*)(const Counts&);
using Curve = std::vector<Counts>;  // By rising threshold.

double precision(const Counts& c) { return ratio(c.true_positives, c.predicted_positives()); }
double recall(const Counts& c) { return ratio(c.true_positives, c.positives()); }
double specificity(const Counts& c) { return ratio(c.true_negatives, c.negatives()); }
double false_positive_rate(const Counts& c) { return ratio(c.false_positives, c.negatives()); }

constexpr double kLeftOut = -1e10;  // The score of a class outside the top k.

struct Confusion {
  std::vector<double> thresholds;
  int64_t even_thresholds = 0;  // From 0 to 1, in place of the list.
  bool passes_first = false;    // Even a prediction of 0 is above the first even threshold.
  bool from_logits = false;
  bool by_label = false;
  std::optional<int64_t> top_k, class_id;
  std::vector<double> label_weights;
  std::function<double(const Curve&)> finish;

  int64_t count() const { return even_thresholds > 0 ? even_thresholds : std::ssize(thresholds); }
};

/// Keeps the top `k` scores. Of equal scores, the first wins.
Value keep_top(Value scores, int64_t k) {
  constexpr int64_t kMostPlaces = 1000;
  const int64_t classes = scores.shape().back();
  if (k < 1 || k > std::min(classes, kMostPlaces)) {
    reject("top_k must be from 1 to {}, got {}", std::min(classes, kMostPlaces), k);
  }
  Value kept = one_hot(argmax(scores), classes);
  for (int64_t place = 1; place < k; ++place) {
    kept = kept + one_hot(argmax(select(kept, kLeftOut, scores)), classes);
  }
  return select(kept, scores, kLeftOut);
}

Value thresholds_below(const Confusion& confusion, Value p) {
  if (confusion.even_thresholds > 0) {
    const Value place = clip(p, 0.0, 1.0) * static_cast<double>(confusion.even_thresholds - 1);
    const Value floor = cast(cast(place, DType::Int32), DType::Float32);
    const Value ceiling = floor + greater(place, floor);
    return confusion.passes_first ? maximum(ceiling, 1.0) : ceiling;
  }
  const std::vector<float> listed(confusion.thresholds.begin(), confusion.thresholds.end());
  const Value passed = greater(reshape(p, {graph::kBatch, p.type().size(), 1}),
                               p.graph().constant(Tensor::of<float>({confusion.count()}, listed)));
  return reshape(sum(passed, {-1}), p.shape());
}

/// `bins` has a count of negatives and one of positives for each number of thresholds below a
/// prediction, from none to all.
Curve curve_of(std::span<const double> bins) {
  Curve curve(bins.size() / 2 - 1);
  Counts below;
  Counts above;
  for (size_t i = 0; i < curve.size(); ++i) {
    curve[i].true_negatives = below.true_negatives += bins[2 * i];
    curve[i].false_negatives = below.false_negatives += bins[2 * i + 1];
    const size_t from_top = curve.size() - i;
    curve[from_top - 1].false_positives = above.false_positives += bins[2 * from_top];
    curve[from_top - 1].true_positives = above.true_positives += bins[2 * from_top + 1];
  }
  return curve;
}

double read_bins(const Confusion& confusion, std::span<const double> bins, double /*rows*/) {
  const size_t width = 2 * (confusion.count() + 1);
  const bool is_weighted = confusion.by_label && confusion.label_weights.size() > 1;
  double total = 0;
  double weights = 0;
  for (size_t label = 0; label < bins.size() / width; ++label) {
    const double weight = is_weighted ? confusion.label_weights[label] : 1;
    total += weight * confusion.finish(curve_of(bins.subspan(label * width, width)));
    weights += weight;
  }
  return ratio(total, weights);
}

MetricSums confusion_sums(const Confusion& confusion, const Outcome& outcome) {
  Value y = expected_values(outcome);
  Value p = confusion.from_logits ? sigmoid(outcome.prediction) : outcome.prediction;
  if (confusion.top_k) p = keep_top(p, *confusion.top_k);
  if (confusion.class_id) {
    const int64_t id = *confusion.class_id;
    if (id < 0 || id >= p.shape().back()) {
      reject("class_id must be from 0 to {}, got {}", p.shape().back() - 1, id);
    }
    y = slice(y, -1, id, id + 1);
    p = slice(p, -1, id, id + 1);
  }
  Value weights = outcome.weight;
  if (!confusion.label_weights.empty()) {
    const Value by_label = along_last_axis(p, confusion.label_weights, "label_weights");
    if (!confusion.by_label) weights = weigh(broadcast(by_label, p.shape()), weights);
  }

  const int64_t width = 2 * (confusion.count() + 1);
  std::vector<double> starts(confusion.by_label ? p.shape().back() : 1);
  for (size_t label = 0; label < starts.size(); ++label) starts[label] = label * width;
  const Value bins = thresholds_below(confusion, p) * 2 + select(y, 1.0, 0.0) +
                     along_last_axis(p, starts, "multi_label");
  return {{histogram(bins, weights, std::ssize(starts) * width)},
          std::bind_front(read_bins, confusion)};
}

/// With several thresholds, the mean over them.
Meter read_at_thresholds(OptionReader& reader, Rate rate, Confusion confusion = {}) {
  confusion.thresholds = read_numbers(reader, "thresholds", {}, kFraction);
  if (confusion.thresholds.empty()) confusion.thresholds = {confusion.top_k ? kLeftOut : 0.5};
  std::ranges::sort(confusion.thresholds);
  confusion.finish = [rate](const Curve& curve) {
    return std::transform_reduce(curve.begin(), curve.end(), 0.0, std::plus(), rate) / curve.size();
  };
  return std::bind_front(confusion_sums, confusion);
}

template <double Counts::* kCount>
Meter read_count(OptionReader& reader) {
  return read_at_thresholds(reader, [](const Counts& counts) { return counts.*kCount; });
}

Meter read_rate(OptionReader& reader, Rate rate) {
  Confusion confusion;
  reader.integer("top_k", confusion.top_k);
  reader.integer("class_id", confusion.class_id);
  return read_at_thresholds(reader, rate, confusion);
}

int64_t read_threshold_count(OptionReader& reader) {
  int64_t count = 200;
  reader.count("num_thresholds", count);
  return count;
}

/// The best `wanted` among the thresholds at which `bound` reaches the option `key`.
Meter read_best(OptionReader& reader, Rate wanted, std::string_view key, Rate bound) {
  const auto least = static_cast<float>(read_number(reader, key, std::nullopt, kFraction));
  Confusion confusion{.even_thresholds = read_threshold_count(reader)};
  if (confusion.even_thresholds == 1) confusion = {.thresholds = {0.5}};
  reader.integer("class_id", confusion.class_id);
  confusion.finish = [=](const Curve& curve) {
    double best = 0;
    for (const Counts& counts : curve) {
      if (static_cast<float>(bound(counts)) >= least) best = std::max(best, wanted(counts));
    }
    return best;
  };
  return std::bind_front(confusion_sums, confusion);
}

/// Precision does not change evenly between two thresholds, but the counts are taken to
/// (Davis and Goadrich, 2006).
double interpolated_precision_area(const Counts& low, const Counts& high) {
  const double hits = low.true_positives - high.true_positives;
  const double slope =
      ratio(hits, std::max(low.predicted_positives() - high.predicted_positives(), 0.0));
  const double intercept = high.true_positives - slope * high.predicted_positives();
  const double growth = low.predicted_positives() > 0 && high.predicted_positives() > 0
                            ? low.predicted_positives() / high.predicted_positives()
                            : 1;
  return ratio(slope * (hits + intercept * std::log(growth)), std::max(high.positives(), 0.0));
}

double area_under(bool is_roc, const std::string& method, const Curve& curve) {
  const Rate x = is_roc ? false_positive_rate : recall;
  const Rate y = is_roc ? recall : precision;
  const bool interpolates = method == "interpolation";
  const bool is_lower = method == "minoring";
  double area = 0;
  for (size_t i = 1; i < curve.size(); ++i) {
    if (!is_roc && interpolates) {
      area += interpolated_precision_area(curve[i - 1], curve[i]);
      continue;
    }
    const double left = y(curve[i - 1]);
    const double right = y(curve[i]);
    const double bound = is_lower ? std::min(left, right) : std::max(left, right);
    area += (x(curve[i - 1]) - x(curve[i])) * (interpolates ? (left + right) / 2 : bound);
  }
  return area;
}

Meter read_auc(OptionReader& reader) {
  Confusion confusion{.even_thresholds = read_threshold_count(reader), .passes_first = true};
  if (is_unusual(reader, "thresholds")) {
    confusion.even_thresholds = 0;
    confusion.thresholds = read_numbers(reader, "thresholds", {}, kFraction);
    confusion.thresholds.insert(confusion.thresholds.end(), {-kEpsilon, 1 + kEpsilon});
    std::ranges::sort(confusion.thresholds);
  }
  if (confusion.count() < 2) reader.refuse("num_thresholds", "expected at least 2");
  std::string curve = "ROC";
  std::string method = "interpolation";
  std::optional<int64_t> labels;
  reader.choice("curve", curve, {"ROC", "PR"});
  reader.choice("summation_method", method, {"interpolation", "minoring", "majoring"});
  reader.flag("multi_label", confusion.by_label);
  reader.integer("num_labels", labels);
  confusion.label_weights = read_numbers(reader, "label_weights", {}, kNonNegative);
  reader.flag("from_logits", confusion.from_logits);
  confusion.finish = std::bind_front(area_under, curve == "ROC", method);
  return std::bind_front(confusion_sums, confusion);
}

constexpr auto kMetrics = std::to_array<MeterRow>({
    {"TruePositives", read_count<&Counts::true_positives>},
    {"FalsePositives", read_count<&Counts::false_positives>},
    {"TrueNegatives", read_count<&Counts::true_negatives>},
    {"FalseNegatives", read_count<&Counts::false_negatives>},
    {"Precision", [](OptionReader& r) { return read_rate(r, precision); }},
    {"Recall", [](OptionReader& r) { return read_rate(r, recall); }},
    {"AUC", read_auc},
    {"PrecisionAtRecall",
     [](OptionReader& r) { return read_best(r, precision, "recall", recall); }},
    {"RecallAtPrecision",
     [](OptionReader& r) { return read_best(r, recall, "precision", precision); }},
    {"SensitivityAtSpecificity",
     [](OptionReader& r) { return read_best(r, recall, "specificity", specificity); }},
    {"SpecificityAtSensitivity",
     [](OptionReader& r) { return read_best(r, specificity, "sensitivity", recall); }},
});

}  // namespace

std::span<const MeterRow> threshold_metric_rows() { return kMetrics; }

}  // namespace tahr::nn
