#include <array>
#include <cmath>
#include <numbers>

#include "core/fail.h"
#include "graph/rewrites/patterns.h"
#include "nn/activations.h"
#include "nn/measures/crossentropy.h"
#include "nn/measures/outcome.h"
#include "nn/measures/tables.h"
#include "nn/options/option_values.h"
#include "nn/step/replication.h"
#include "nn/weights/constraints.h"

// In the formulas, y is the target and p the prediction.

namespace tahr::nn {
namespace {

using graph::Keep;
using graph::Op;
using graph::Value;
using Formula = std::function<Value(Value y, Value p)>;

Score mean_of(Formula formula) {
  return {[formula = std::move(formula)](const Outcome& outcome) {
    return mean(formula(expected_values(outcome), outcome.prediction), {-1});
  }};
}

Score sum_of(Formula formula) {
  return {[formula = std::move(formula)](const Outcome& outcome) {
    return sum(formula(expected_values(outcome), outcome.prediction), {-1});
  }};
}

Score with_axis(OptionReader& reader, Score score) {
  if (is_unusual(reader, "axis", -1)) reader.integer("axis", score.class_axis);
  return score;
}

Score ignoring_a_class(OptionReader& reader, Score score) {
  if (is_unusual(reader, "ignore_class")) reader.integer("ignore_class", score.ignored_class);
  return score;
}

Value whole_batch_mean(Value values, const Outcome& outcome) {
  return outcome.replicas->batch_mean(sum(values) / values.graph().row_count());
}

// Regression.

Value squared_error(Value y, Value p) { return square(p - y); }
Value absolute_error(Value y, Value p) { return abs(p - y); }
Value percentage_error(Value y, Value p) { return abs(p - y) / maximum(abs(y), kEpsilon) * 100; }
Value poisson(Value y, Value p) { return p - y * log(p + kEpsilon); }

Value logarithmic_error(Value y, Value p) {
  return square(log1p(maximum(p, kEpsilon)) - log1p(maximum(y, kEpsilon)));
}

Value log_cosh(Value y, Value p) { return (p - y) + softplus((p - y) * -2) - std::numbers::ln2; }

Score read_huber(OptionReader& reader) {
  const double delta = read_number(reader, "delta", 1, {.low = 1e-30});
  return mean_of([delta](Value y, Value p) {
    const Value error = abs(p - y);
    return select(greater(error, delta), (error - delta / 2) * delta, square(error) * 0.5);
  });
}

Score read_cosine(OptionReader& reader, double sign) {
  const auto unit = [](Value x) {
    return x / sqrt(maximum(sum(square(x), {-1}, Keep::Dims), kEpsilon * kEpsilon));
  };
  return with_axis(reader, sum_of([=](Value y, Value p) { return unit(y) * unit(p) * sign; }));
}

// Cross-entropies.

double read_smoothing(OptionReader& reader) {
  if (!is_unusual(reader, "label_smoothing", 0)) return 0;
  return read_number(reader, "label_smoothing", 0, kFraction);
}

Value smooth(Value y, double smoothing, int64_t classes) {
  return y * (1 - smoothing) + smoothing / static_cast<double>(classes);
}

Value as_distribution(Value p, double epsilon = kEpsilon) {
  return clip(p / sum(p, {-1}, Keep::Dims), epsilon, 1 - epsilon);
}

Score read_categorical_crossentropy(OptionReader& reader) {
  const bool from_logits = read_flag(reader, "from_logits");
  const double smoothing = read_smoothing(reader);
  return with_axis(reader, {[=](const Outcome& outcome) {
                     const Value p = outcome.prediction;
                     const Value y = smooth(expected_values(outcome), smoothing, p.shape().back());
                     return categorical_crossentropy(y, from_logits ? softmax(p) : p);
                   }});
}

Score read_categorical_focal(OptionReader& reader) {
  const std::vector<double> alpha = read_numbers(reader, "alpha", 0.25);
  const double gamma = read_number(reader, "gamma", 2, kNonNegative);
  const bool from_logits = read_flag(reader, "from_logits");
  const double smoothing = read_smoothing(reader);
  return with_axis(reader, sum_of([=](Value y, Value given) {
                     const Value p = as_distribution(from_logits ? softmax(given) : given);
                     return -smooth(y, smoothing, p.shape().back()) * log(p) * pow(1.0 - p, gamma) *
                            along_last_axis(p, alpha, "alpha");
                   }));
}

/// `formula` gets smoothed labels and probabilities.
Score read_binary(OptionReader& reader, const Formula& formula) {
  const bool from_logits = read_flag(reader, "from_logits");
  const double smoothing = read_smoothing(reader);
  return with_axis(reader, mean_of([=](Value y, Value p) {
                     return formula(smooth(y, smoothing, 2), from_logits ? sigmoid(p) : p);
                   }));
}

Score read_binary_focal(OptionReader& reader) {
  const bool balances = read_flag(reader, "apply_class_balancing");
  const double alpha = read_number(reader, "alpha", 0.25);
  const double gamma = read_number(reader, "gamma", 2, kNonNegative);
  return read_binary(reader, [=](Value y, Value p) {
    Value loss = binary_crossentropy(y, p);
    if (gamma != 0) loss = loss * pow(y * (1.0 - p) + (1.0 - y) * p, gamma);
    return balances ? loss * (y * alpha + (1.0 - y) * (1 - alpha)) : loss;
  });
}

Value divergence(Value y, Value p) {
  y = clip(y, kEpsilon, 1.0);
  return y * log(y / clip(p, kEpsilon, 1.0));
}

// Margins and overlaps.

/// If a batch's labels are all 0 or 1, they stand for -1 and 1.
Value margin(const Outcome& outcome) {
  const Value y = expected_values(outcome);
  const Value others = whole_batch_mean(1.0 - equal(y, 0.0) - equal(y, 1.0), outcome);
  return maximum(1.0 - select(others, y, y * 2 - 1) * outcome.prediction, 0.0);
}

Value hinge(const Outcome& outcome) { return mean(margin(outcome), {-1}); }
Value squared_hinge(const Outcome& outcome) { return mean(square(margin(outcome)), {-1}); }

Value categorical_hinge(const Outcome& outcome) {
  const Value y = expected_values(outcome);
  const Value p = outcome.prediction;
  return maximum(max((1.0 - y) * p, {-1}) - sum(y * p, {-1}) + 1, 0.0);
}

/// 1 - overlap / (overlap + alpha * surplus + beta * shortfall), with sums along the option "axis",
/// or over the whole batch.
Score read_overlap(OptionReader& reader, double alpha, double beta, double epsilon) {
  std::vector<int64_t> axes;
  if (is_unusual(reader, "axis")) reader.integers("axis", axes);
  const auto compute = [=](const Outcome& outcome) {
    const Value y = expected_values(outcome);
    const Value p = outcome.prediction;
    const Value whole = y * p * (1 - alpha - beta) + p * alpha + y * beta;
    if (axes.empty()) {
      const Value rows = outcome.replicas->batch_rows(p.graph());
      const Value share =
          whole_batch_mean(y * p, outcome) / (whole_batch_mean(whole, outcome) + epsilon / rows);
      return broadcast(1.0 - share, {graph::kBatch});
    }
    graph::Axes summed;
    for (const int64_t axis : axes) summed.push_back(place_of_axis(axis, p.shape()));
    return 1.0 - sum(y * p, summed) / (sum(whole, summed) + epsilon);
  };
  return {.compute = compute, .mixes_steps = true};
}

Score read_tversky(OptionReader& reader) {
  const double alpha = read_number(reader, "alpha", 0.5, kNonNegative);
  return read_overlap(reader, alpha, read_number(reader, "beta", 0.5, kNonNegative), kEpsilon);
}

// Accuracies.

Score binary_accuracy(double threshold) {
  return mean_of([threshold](Value y, Value p) { return equal(greater(p, threshold), y); });
}

Value class_match(const Outcome& outcome) {
  return equal(top_class(outcome.prediction), expected_classes(outcome));
}

/// A class that ties for the last of the k places counts as among them.
Score read_top_k(OptionReader& reader) {
  int64_t k = 5;
  reader.count("k", k);
  reader.only("from_sorted_ids", false);
  return {[k](const Outcome& outcome) {
    const Value p = outcome.prediction;
    const Value label = one_hot(cast(expected_classes(outcome), DType::Int32), p.shape().back());
    const Value own = sum(select(label, p, 0.0), {-1}, Keep::Dims);
    return greater(static_cast<double>(k), sum(greater(p, own), {-1}));
  }};
}

template <Value (*kFormula)(Value, Value)>
Score elementwise(OptionReader& /*reader*/) {
  return mean_of(kFormula);
}

template <Value (*kCompute)(const Outcome&)>
Score plain(OptionReader& /*reader*/) {
  return {kCompute};
}

constexpr auto kScores = std::to_array<ScoreRow>({
    {"BinaryCrossentropy", "BinaryCrossentropy",
     [](OptionReader& r) {
       return read_binary(r, [](Value y, Value p) { return binary_crossentropy(y, p); });
     },
     TargetKind::Probabilities},
    {"CategoricalCrossentropy", "CategoricalCrossentropy", read_categorical_crossentropy,
     TargetKind::Distributions},
    {"SparseCategoricalCrossentropy", "SparseCategoricalCrossentropy",
     [](OptionReader& r) { return ignoring_a_class(r, read_categorical_crossentropy(r)); },
     TargetKind::ClassNumbers},
    {"BinaryFocalCrossentropy", {}, read_binary_focal, TargetKind::Probabilities},
    {"CategoricalFocalCrossentropy", {}, read_categorical_focal, TargetKind::Distributions},
    {"SparseCategoricalFocalCrossentropy",
     {},
     [](OptionReader& r) { return ignoring_a_class(r, read_categorical_focal(r)); },
     TargetKind::ClassNumbers},
    {"KLDivergence", "KLDivergence", [](OptionReader&) { return sum_of(divergence); },
     TargetKind::Distributions},
    {"MeanSquaredError", "MeanSquaredError", elementwise<squared_error>},
    {"MeanAbsoluteError", "MeanAbsoluteError", elementwise<absolute_error>},
    {"MeanAbsolutePercentageError", "MeanAbsolutePercentageError", elementwise<percentage_error>},
    {"MeanSquaredLogarithmicError", "MeanSquaredLogarithmicError", elementwise<logarithmic_error>},
    {"LogCosh", "LogCoshError", elementwise<log_cosh>},
    {"Poisson", "Poisson", elementwise<poisson>},
    {"Huber", {}, read_huber},
    {"CosineSimilarity", {}, [](OptionReader& r) { return read_cosine(r, -1); }},
    {{}, "CosineSimilarity", [](OptionReader& r) { return read_cosine(r, 1); }},
    {"Hinge", "Hinge", plain<hinge>},
    {"SquaredHinge", "SquaredHinge", plain<squared_hinge>},
    {"CategoricalHinge", "CategoricalHinge", plain<categorical_hinge>, TargetKind::Distributions},
    {"Dice",
     {},
     [](OptionReader& r) { return read_overlap(r, 0.5, 0.5, kEpsilon / 2); },
     TargetKind::Distributions},
    {"Tversky", {}, read_tversky, TargetKind::Distributions},
    {{}, "Accuracy", [](OptionReader&) { return mean_of(graph::equal); }},
    {{},
     "BinaryAccuracy",
     [](OptionReader& r) { return binary_accuracy(read_number(r, "threshold", 0.5)); }},
    {{}, "CategoricalAccuracy", plain<class_match>},
    {{}, "SparseCategoricalAccuracy", plain<class_match>},
    {{}, "TopKCategoricalAccuracy", read_top_k},
    {{}, "SparseTopKCategoricalAccuracy", read_top_k},
});

// A live model whose back end clips probabilities has them as max(activation(logits), 0). Working
// from the logits, and clipping only what is wrong, gives a file's bits wherever nothing is
// clipped.
Value logits_to_clip(Value p, Op activation, double epsilon) {
  if (epsilon > kEpsilon) return {};  // Clipping a right prediction then shows too.
  const bool is_marked = p.op() == Op::Maximum && p.input(0).op() == activation &&
                         graph::constant_of(p.input(1)) == 0.F;
  return is_marked ? p.input(0).input(0) : Value();
}

}  // namespace

Value categorical_crossentropy(Value y, Value p, double epsilon) {
  if (const Value logits = logits_to_clip(p, Op::Softmax, epsilon)) {
    const Value logs = log_softmax(logits);
    // For tokens, this is the form that is fused with the layer before it.
    if (y.op() == Op::OneHot && y.rank() == 3)
      return minimum(-sum(y * logs, {-1}), -std::log(epsilon));
    return -sum(y * maximum(logs, std::log(epsilon)), {-1});
  }
  return -sum(
      y * (p.op() == Op::Softmax ? log_softmax(p.input(0)) : log(as_distribution(p, epsilon))),
      {-1});
}

Value binary_crossentropy(Value y, Value p, double epsilon) {
  if (p.op() == Op::Sigmoid) return softplus(p.input(0)) - p.input(0) * y;
  if (Value logits = logits_to_clip(p, Op::Sigmoid, epsilon)) {
    const double highest = -std::log(1 - static_cast<float>(1 - epsilon));
    logits = select(greater(y, 0), maximum(logits, std::log(epsilon)), logits);
    logits = select(greater(1, y), minimum(logits, highest), logits);
    return softplus(logits) - logits * y;
  }
  p = clip(p, epsilon, 1 - epsilon);
  return -(y * log(p) + (1.0 - y) * log(1.0 - p));
}

std::span<const ScoreRow> score_rows() { return kScores; }

Score any_accuracy() {
  return {[](const Outcome& outcome) {
    const bool is_binary = outcome.prediction.shape().back() == 1;
    return is_binary ? binary_accuracy(0.5).compute(outcome) : class_match(outcome);
  }};
}

}  // namespace tahr::nn
