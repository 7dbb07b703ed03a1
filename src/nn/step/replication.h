#pragma once

#include <utility>
#include <vector>

#include "graph/all_reduce.h"
#include "graph/ops.h"
#include "nn/optimizers/optimizer.h"

namespace tahr::nn {

/// How one replica's training step works with the other replicas' steps. Strategies derive from
/// this class, whose defaults describe a single replica.
class Replication {
 public:
  virtual ~Replication() = default;

  /// Turns a mean over this replica's rows into the mean over all the rows that a step learns from.
  virtual graph::Value batch_mean(graph::Value mean) const { return mean; }

  /// As batch_mean(), but over every replica's rows, even if each replica learns only from its own.
  virtual graph::Value synchronized_mean(graph::Value mean) const { return mean; }

  /// Turns a sum over this replica's rows into a mean for one row, over all the batches in the
  /// step. No gradient may pass through it.
  virtual graph::Value step_mean(graph::Value sum) const {
    return batch_mean(sum / sum.graph().row_count());
  }

  /// Turns a sum over this replica's rows into the sum that the step reports.
  virtual graph::Value total(graph::Value sum) const { return sum; }

  /// The number of rows that batch_mean() is over.
  virtual graph::Value batch_rows(graph::Graph& graph) const { return graph.row_count(); }

  /// Turns the mean loss of this replica's rows into the value to differentiate.
  virtual graph::Value objective(graph::Value loss) const { return loss; }

  /// Turns a sum over this replica's rows into the sum over the whole batch, for the step to
  /// compute with.
  virtual graph::Value batch_sum(graph::Value sum) const { return sum; }

  /// Turns this replica's gradient of objective() into the gradient for a step that does its own
  /// update.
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
