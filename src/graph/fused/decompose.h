#pragma once

#include <functional>
#include <vector>

#include "graph/graph.h"

namespace tahr::graph {

using Values = std::vector<Value>;

/// The gradients of `function`'s `inputs`, from those `given` for its results. An empty Value, in
/// either, stands for zero. Each input counts as a value of its own, even if it follows from
/// another.
Values pull_back(const std::function<Values(const Values&)>& function, const Values& inputs,
                 const Values& given);

/// The same graph with no fused op, but for the nodes that `keeps` accepts.
Graph decomposed(const Graph& graph, bool (*keeps)(const Node&));

}  // namespace tahr::graph
