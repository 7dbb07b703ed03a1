#pragma once

#include <vector>

#include "graph/graph.h"

namespace tahr::graph {

/// Adds to the graph the gradient of the scalar `loss` with respect to each of `sources`.
/// A source that the loss does not depend on gets an empty Value.
std::vector<Value> gradients(Value loss, const std::vector<Value>& sources);

}  // namespace tahr::graph
