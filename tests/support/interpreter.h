#pragma once

#include <tahr/core/tensor.h>

#include <map>
#include <span>
#include <vector>

#include "graph/graph.h"

// The oracle for every kernel, gradient and rewrite: each op as plain loops, in float64. It shares
// no arithmetic with the library, not even that of shapes and padding.

namespace tahr::test {

using VariableValues = std::map<const graph::Variable*, Tensor>;

struct Evaluation {
  std::vector<Tensor> outputs;  ///< Float64, or Int32 where the graph says so.
  std::vector<Tensor> updates;  ///< Float64, in the order of Graph::updates().

  /// How near the run came, without an exact tie, to a point where a result or a gradient jumps
  /// (ReLU at zero, a maximum changing hands), as a fraction of the operands' magnitude. If it is
  /// within rounding, float32 may rightly take the other side.
  double margin = 1;
};

/// Changes no variable. Inputs may have any dtype. A variable that is not in `variables` has its
/// own value. Throws Error if a node's type is not the shape of what it computes.
Evaluation interpret(const graph::Graph& graph, std::span<const Tensor> inputs,
                     const VariableValues& variables = {});

}  // namespace tahr::test
