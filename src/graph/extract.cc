#include "graph/extract.h"

#include <utility>

namespace tahr::graph {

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
  std::vector<const Node*> copies(needed.size());
  const auto copy_of = [&](Value value) { return copies[value.node().id]->output(value.output()); };
  for (const Value input : whole.inputs())
    copies[input.node().id] = &part.input(input.type()).node();
  for (const Node& node : whole.nodes()) {
    if (!needed[node.id] || node.op == Op::Input) continue;
    const Graph::Scope scope(part, node.origin);
    std::vector<Value> inputs;
    inputs.reserve(node.inputs.size());
    for (const Value input : node.inputs) inputs.push_back(copy_of(input));
    copies[node.id] = &part.add(node.op, std::move(inputs), node.attributes, node.types[0]);
  }
  for (const Value output : outputs) part.add_output(copy_of(output));
  return part;
}

}  // namespace tahr::graph
