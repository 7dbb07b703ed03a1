#pragma once

#include "graph/graph.h"
#include "strategy/strategy.h"

namespace tahr::strategy {

std::unique_ptr<Strategy> make_sync(const Setting& setting);
std::unique_ptr<Strategy> make_sma(const Setting& setting);
std::unique_ptr<Strategy> make_pair(const Setting& setting);

/// The replicas that this process runs.
collective::IndexRange own_replicas(const Setting& setting);

/// A count of rows that a graph reads at run time.
class RowTotal {
 public:
  void set(int64_t rows) { variable_->assign(static_cast<float>(rows)); }

  graph::Value value(graph::Graph& graph) const { return graph.variable(variable_); }

  /// The running replica's share of the total, from 0 to 1.
  graph::Value share(graph::Graph& graph) const;

 private:
  graph::VariablePtr variable_ = std::make_shared<graph::Variable>("rows", Tensor::scalar(1));
};

}  // namespace tahr::strategy
