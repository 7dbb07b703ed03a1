#pragma once

#include <vector>

#include "graph/gradients/gradient.h"
#include "graph/graph.h"

namespace tahr::graph {

/// What a Scan node runs. The node's inputs are the first values of what is carried from turn to
/// turn, the sequences of which each turn gets a slice, and what stays fixed; those of the body are
/// the same in one turn. The body gives the next carried values, and then what is kept of the turn.
/// The node gives the last carried values, and then each kept one stacked into a sequence.
///
/// A sequence has its turns on axis 1 if it is a batch, and else on axis 0.
struct Loop {
  Graph body;
  size_t carried = 0;
  size_t sliced = 0;
  int64_t turns = 0;  ///< If 0, it runs while the first carried value, a float32 scalar, is not 0.
  bool reverse = false;
};

/// One turn, written in the loop's own graph on values from placeholder().
struct Turn {
  std::vector<Value> carried;
  std::vector<Value> slices;
  std::vector<Value> next;
  std::vector<Value> kept;
};

struct Course {
  std::vector<Value> initial;
  std::vector<Value> sequences;
  int64_t turns = 0;
  bool reverse = false;
  bool unrolled = false;  ///< Writes each turn out, where their number is known.
};

/// A value that stands for any of its type.
Value placeholder(Graph& graph, const Type& type);

/// The last carried values, and then the sequences of the kept ones. What follows from no
/// placeholder is computed once, before the loop.
std::vector<Value> scan(const Turn& turn, const Course& course);

/// The gradients of the `wanted` inputs of a Scan node, by a loop that runs the other way.
std::vector<Value> scan_gradients(const Node& node, const std::vector<Value>& given,
                                  const std::vector<bool>& wanted, const MarkRules& rules);

}  // namespace tahr::graph
