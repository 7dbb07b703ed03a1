#pragma once

#include <functional>
#include <map>
#include <vector>

#include "graph/graph.h"

namespace tahr::graph {

/// Adds to the graph the gradient of the scalar `loss` with respect to each of `sources`.
/// A source that the loss does not depend on gets an empty Value.
std::vector<Value> gradients(Value loss, const std::vector<Value>& sources);

/// x itself, as a value that no rewrite looks through and that only an equal label shares. A
/// MarkRule can send gradients to `others` too.
Value mark(Value x, int64_t label, std::vector<Value> others = {});

/// The gradients of a mark's inputs, from its own. An empty Value stands for zero.
using MarkRule = std::function<std::vector<Value>(Value given)>;

/// The rules by label. A null rule stops the gradient. A mark with no rule passes it on.
using MarkRules = std::map<int64_t, MarkRule>;

/// A value, and the gradient that it starts with.
struct Seed {
  Value value;
  Value gradient;
};

/// As above, starting from the given gradients of any values.
std::vector<Value> gradients(const std::vector<Seed>& seeds, const std::vector<Value>& sources,
                             const MarkRules& rules = {});

}  // namespace tahr::graph
