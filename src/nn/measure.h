#pragma once

#include <tahr/core/config.h>

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tahr::nn {

class Replication;

/// What a loss expects of the targets.
enum class TargetKind {
  Numbers,        ///< In the prediction's shape.
  Probabilities,  ///< In the prediction's shape, from 0 to 1.
  Distributions,  ///< One-hot or soft along the class axis. Class numbers serve too.
  ClassNumbers,   ///< Without the prediction's class axis.
};

/// One output of a model on one batch.
struct Outcome {
  graph::Value target;  ///< Float32 in the prediction's shape, or Int32 class numbers.
  graph::Value prediction;
  graph::Value weight;  ///< One for each row, step or pixel. May be missing.
  graph::Value mask;    ///< 1 for the steps that count, else 0. May be missing.
  const Replication* replicas = nullptr;
};

/// Sums over a batch's rows, and how their totals over many batches and replicas become a number.
struct MetricSums {
  /// `totals` holds the elements of all the sums, one after another.
  using Read = std::function<double(std::span<const double> totals, double rows)>;

  std::vector<graph::Value> sums;
  Read read;
};

/// A metric that is the mean over all rows, from `sum`, which is over one batch's rows.
MetricSums row_mean(graph::Value sum);

using Meter = std::function<MetricSums(const Outcome&)>;

/// A loss or a metric.
struct Measure {
  std::string name;  ///< In logs.
  Config config;     ///< As a Keras file holds it.
  TargetKind target = TargetKind::Numbers;
  int64_t class_axis = -1;
  std::optional<int64_t> ignored_class;
  Meter meter;  ///< A loss gives a row_mean().
};

/// Both functions throw InputError for what is unknown or unsupported.
Measure read_loss(const Config& config);
Measure read_metric(const Config& config);

/// The place of a class axis that may count from the end. Throws InputError if there is none.
int place_of_axis(int64_t axis, const Shape& prediction);

}  // namespace tahr::nn
