#include "nn/layers/support.h"
#include "nn/measures/outcome.h"
#include "nn/measures/tables.h"
#include "nn/options/option_values.h"
#include "nn/step/replication.h"

namespace tahr::nn {
namespace {

/// The outcome with the classes along the last axis, and no padding in the target.
Outcome prepared(const Score& score, Outcome outcome) {
  const int axis = place_of_axis(score.class_axis, outcome.prediction.shape());
  const int last = outcome.prediction.rank() - 1;
  outcome.prediction = move_axis(outcome.prediction, axis, last);
  if (!has_class_numbers(outcome)) outcome.target = move_axis(outcome.target, axis, last);
  if (score.mixes_steps) return outcome;
  // Whether a step has the ignored class matters to the mean even where its weight is zero.
  const Value weight = score.ignored_class ? Value() : outcome.weight;
  outcome.target = without_padding(outcome.target, both(weight, outcome.mask, outcome.target));
  return outcome;
}

/// 0 where the target is the ignored class, else 1. Missing if none is ignored.
Value not_ignored(const Score& score, const Outcome& outcome) {
  if (!score.ignored_class) return {};
  return 1.0 - equal(expected_classes(outcome), static_cast<double>(*score.ignored_class));
}

/// `total` divided by the whole step's mean of the values that `own_sum` adds up for this replica.
/// Zero if that mean is zero.
Value divide_by_mean(Value total, Value own_sum, const Outcome& outcome) {
  const Value mean = outcome.replicas->step_mean(own_sum);
  return total * select(mean, 1.0 / mean, 0.0);
}

}  // namespace

Meter reduce_loss(Score score, OptionReader& reader) {
  std::string reduction = "sum_over_batch_size";
  if (const Config* given = reader.take("reduction"); given != nullptr && given->is_null()) {
    reader.refuse("reduction", "null is not supported, as training needs one number");
  } else if (is_unusual(reader, "reduction", "auto")) {
    reader.choice("reduction", reduction,
                  {"sum_over_batch_size", "mean", "mean_with_sample_weight", "sum"});
  }
  reader.record("reduction", reduction);
  return [score = std::move(score), reduction](const Outcome& given) {
    const Outcome outcome = prepared(score, given);
    const Value values = score.compute(outcome);
    const Value mask = both(outcome.mask, not_ignored(score, outcome), values);
    const Value weights = both(outcome.weight, mask, values);
    const Value weighted = weigh(values, weights);
    if (reduction == "sum") {
      return row_mean(sum(weighted) * outcome.replicas->batch_rows(values.graph()));
    }
    if (reduction == "mean_with_sample_weight" && weights) {
      return row_mean(divide_by_mean(sum(weighted), sum(weights), outcome));
    }
    const Value total = sum_of_row_means(weighted);
    return row_mean(mask ? divide_by_mean(total, sum_of_row_means(mask), outcome) : total);
  };
}

Meter average_metric(Score score) {
  return [score = std::move(score)](const Outcome& given) {
    const Outcome outcome = prepared(score, given);
    const Value values = score.compute(outcome);
    const Value weights = both(outcome.weight, outcome.mask, values);
    const Value kept = not_ignored(score, outcome);
    // Without weights, Keras counts what is ignored as zeros.
    return weights ? weighted_mean(values, both(weights, kept, values))
                   : weighted_mean(weigh(values, kept), {});
  };
}

Meter with_mask_as_weight(Meter meter) {
  return [meter = std::move(meter)](Outcome outcome) {
    outcome.weight = both(outcome.weight, outcome.mask, outcome.prediction);
    outcome.target = without_padding(outcome.target, outcome.weight);
    return meter(outcome);
  };
}

}  // namespace tahr::nn
