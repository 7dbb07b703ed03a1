#pragma once

#include <tahr/core/config.h>

#include <string>
#include <vector>

#include "nn/step/step_graph.h"

namespace tahr::strategy {

/// KungFu's gradient noise scale and gradient variance. Where KungFu has each worker use its own
/// gradient's norm, this takes the mean over the replicas, so every process logs the same.
class Monitors {
 public:
  struct Gradient {
    graph::Value part;  ///< A replica's gradient times its share of the rows.
    graph::Value mean;
  };

  explicit Monitors(const std::vector<std::string>& names);

  /// Adds outputs to the graph. `share` is the replica's part of the batch.
  void watch(const std::vector<Gradient>& gradients, graph::Value share) const;

  /// Takes watch()'s outputs off the end of `outputs`, after a step in which `replicas` shared
  /// `rows`.
  void read(std::vector<Tensor>& outputs, int64_t rows, int64_t replicas);

  /// The monitors' values, as of the last step that had two replicas to compare.
  nn::Logs logs() const;

  Config state() const;
  void restore(const Config& state);

 private:
  void smooth(double& average, double value) const;

  bool wants_noise_;
  bool wants_variance_;
  bool has_begun_ = false;
  double signal_ = 0;
  double noise_ = 0;
  double variance_ = 0;
};

}  // namespace tahr::strategy
