#pragma once

#include <map>
#include <vector>

#include "graph/graph.h"

// Copying a graph, or a part of it, into another.

namespace tahr::graph {

/// Copies the nodes of one graph into another, and knows which value there stands for each of the
/// original's.
class Copier {
 public:
  explicit Copier(Graph& to) : to_(to) {}

  /// Empty until it is assigned, or the value's node is copied.
  Value& operator[](Value original) { return copies_[original]; }

  /// An empty Value among them stays empty.
  std::vector<Value> copies_of(std::vector<Value> originals) const;

  /// The node's inputs must have their copies. The new node has the origin of the present Scope.
  void copy(const Node& node);

 private:
  Graph& to_;
  std::map<Value, Value> copies_;
};

/// A graph that takes the same inputs as `whole`, and computes only these of its values.
Graph extract(const Graph& whole, const std::vector<Value>& outputs);

/// By node id: whether any of `values` depends on the node.
std::vector<bool> ancestors(const Graph& graph, const std::vector<Value>& values);

}  // namespace tahr::graph
