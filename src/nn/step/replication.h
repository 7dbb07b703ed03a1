#pragma once

#include <utility>
#include <vector>

#include "graph/all_reduce.h"
#include "graph/ops.h"
#include "nn/optimizers/optimizer.h"

namespace tahr::nn {

/// How one replica's training step works with the others'. A strategy derives from it; as it
/// stands, it is a replica alone.
class Replication {
 public:
  virtual ~Replication() = default;

  /// From a mean over this replica's rows, the mean over all the rows that a step learns from.
  virtual graph::Value batch_mean(graph::Value mean) const { return mean; }

  /// The same over every replica's rows, even if each learns from its own.
  virtual graph::Value synchronized_mean(graph::Value mean) const { return mean; }

  /// From a sum over this replica's rows, its mean for a row of all the batches in the step. No
  /// gradient may pass through it.
  virtual graph::Value step_mean(graph::Value sum) const {
    return batch_mean(sum / sum.graph().row_count());
  }

  /// From a sum over this replica's rows, what the step reports.
  virtual graph::Value total(graph::Value sum) const { return sum; }

  /// The number of rows that batch_mean() is over.
  virtual graph::Value batch_rows(graph::Graph& graph) const { return graph.row_count(); }

  /// From the mean loss of this replica's rows, what to differentiate.
  virtual graph::Value objective(graph::Value loss) const { return loss; }

  /// From a sum over this replica's rows, that over the whole batch, for a step to compute with.
  virtual graph::Value batch_sum(graph::Value sum) const { return sum; }

  /// From this replica's gradient of its objective(), the one that a step's own update gets.
  virtual graph::Value gradient(graph::Value part, graph::PayloadKind /*kind*/) const {
    return part;
  }

  /// The weight that an update starts from.
  virtual graph::Value average(graph::Value weight) const { return weight; }

  virtual void update(graph::Graph& graph, Optimizer& optimizer,
                      std::vector<Optimizer::Gradient> gradients) const {
    optimizer.apply(graph, std::move(gradients));
  }
};

}  // namespace tahr::nn
