#pragma once

#include <vector>

#include "graph/ops.h"
#include "nn/measure.h"

// The building blocks of losses and metrics.

namespace tahr::nn {

bool has_class_numbers(const Outcome& outcome);

/// The target in the prediction's shape: class numbers become one-hot.
graph::Value expected_values(const Outcome& outcome);

/// The target's class numbers, as float32.
graph::Value expected_classes(const Outcome& outcome);

/// The number of the largest element along the last axis, as float32.
graph::Value top_class(graph::Value scores);

/// Weights or a mask of the first axes of `values`, shaped to broadcast along the rest.
graph::Value aligned(graph::Value weights, graph::Value values);

/// `values` times `weights`, which may be missing. Even NaN times a weight of zero is zero.
graph::Value weigh(graph::Value values, graph::Value weights);

/// The product of two weightings of `values`, either of which may be missing.
graph::Value both(graph::Value a, graph::Value b, graph::Value values);

/// `target` with zeros where `weights`, which may be missing, are zero. The data may then hold
/// anything there.
graph::Value without_padding(graph::Value target, graph::Value weights);

/// The sum over the batch of each row's mean.
graph::Value sum_of_row_means(graph::Value values);

/// The mean of a value for each row or step. `weights` may be missing.
MetricSums weighted_mean(graph::Value values, graph::Value weights);

/// [count, 1]: the sum of the weights of the elements of `bins` that hold each number. Without
/// weights, their count.
graph::Value histogram(graph::Value bins, graph::Value weights, int64_t count);

/// A constant for the last axis of `like`: one number, or one for each element along it.
graph::Value along_last_axis(graph::Value like, const std::vector<double>& numbers,
                             std::string_view option);

/// The quotient, or zero if `denominator` is zero.
inline double ratio(double numerator, double denominator) {
  return denominator == 0 ? 0 : numerator / denominator;
}

}  // namespace tahr::nn
