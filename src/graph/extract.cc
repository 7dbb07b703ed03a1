#include "graph/extract.h"

namespace tahr::graph {

std::vector<Value> Copier::copies_of(std::vector<Value> originals) const {
  for (Value& value : originals) {
    if (value) value = copies_.at(value);
  }
  return originals;
}

void Copier::copy(const Node& node) {
  const Node& made = to_.add(node.op, copies_of(node.inputs), node.attributes, node.types[0]);
  for (int i = 0; i < std::ssize(node.types); ++i) copies_[node.output(i)] = made.output(i);
}

std::vector<bool> ancestors(const Graph& graph, const std::vector<Value>& values) {
  std::vector<bool> needed(graph.nodes().size());
  for (const Value value : values) needed[value.node().id] = true;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (!needed[node->id]) continue;
    for (const Value input : node->inputs) needed[input.node().id] = true;
  }
  return needed;
}

Graph extract(const Graph& whole, const std::vector<Value>& outputs) {
  const std::vector<bool> needed = ancestors(whole, outputs);
  Graph part;
  Copier copier(part);
  for (const Value input : whole.inputs()) copier[input] = part.input(input.type());
  for (const Node& node : whole.nodes()) {
    if (!needed[node.id] || node.op == Op::Input) continue;
    const Graph::Scope scope(part, node.origin);
    copier.copy(node);
  }
  for (const Value output : outputs) part.add_output(copier[output]);
  return part;
}

}  // namespace tahr::graph
