#pragma once

#include <tahr/core/config.h>

#include <functional>
#include <string>

#include "graph/graph.h"

namespace tahr::nn {

/// What a loss expects of the targets.
enum class TargetKind {
  Numbers,        ///< In the prediction's shape.
  Probabilities,  ///< The same, from 0 to 1.
  Distributions,  ///< One-hot or soft along the last axis. Class numbers serve too.
  ClassNumbers,   ///< Without the prediction's last axis.
};

/// A loss or a metric: a number for each row, or for each step or element of it, to be averaged.
struct Measure {
  /// The target is float32 in the prediction's shape, or Int32 class numbers.
  using Compute = std::function<graph::Value(graph::Value target, graph::Value prediction)>;

  std::string name;  ///< In logs.
  Config config;     ///< As a Keras file holds it.
  TargetKind target = TargetKind::Numbers;
  Compute compute;
};

/// Both throw InputError for what is unknown or unsupported.
Measure read_loss(const Config& config);
Measure read_metric(const Config& config);

}  // namespace tahr::nn
