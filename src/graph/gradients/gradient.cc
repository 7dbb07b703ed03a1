#include "graph/gradients/gradient.h"

#include <algorithm>

#include "core/fail.h"
#include "graph/op_table.h"
#include "graph/ops.h"

namespace tahr::graph {
namespace {

// By node id, up to `last`: whether a change of some source can reach the node.
std::vector<bool> influenced(const Graph& graph, const std::vector<Value>& sources, int last) {
  std::vector<bool> marks(graph.nodes().size());
  for (const Value source : sources) marks[source.node().id] = true;
  for (int id = 0; id <= last; ++id) {
    const Node& node = graph.nodes()[id];
    if (record_of(node.op).gradient == gradient_rules::zero) continue;
    for (const Value input : node.inputs) {
      if (marks[input.node().id]) marks[id] = true;
    }
  }
  return marks;
}

}  // namespace

std::vector<Value> gradients(Value loss, const std::vector<Value>& sources) {
  if (loss.rank() != 0) reject("a loss must be a scalar, got {}", tahr::to_string(loss.shape()));
  Graph& graph = loss.graph();
  const std::vector<bool> wanted = influenced(graph, sources, loss.node().id);
  std::vector<std::vector<Value>> totals;
  for (const Node& node : graph.nodes()) totals.emplace_back(node.types.size());
  totals[loss.node().id][loss.output()] = graph.scalar(1);

  for (int id = loss.node().id; id >= 0; --id) {
    const Node& node = graph.nodes()[id];
    if (!wanted[id] || std::ranges::all_of(totals[id], [](Value g) { return !g; })) continue;
    GradientRule* rule = record_of(node.op).gradient;
    if (rule == nullptr) fail("{} has no gradient", to_string(node.op));
    const Graph::Scope scope(graph, {node.origin.layer, Origin::Role::Backward});
    for (int position = 0; position < static_cast<int>(node.inputs.size()); ++position) {
      const Value input = node.inputs[position];
      if (!wanted[input.node().id] || input.type().dtype != DType::Float32) continue;
      const Value part = rule(node, totals[id], position);
      Value& total = totals[input.node().id][input.output()];
      if (part) total = total ? total + part : part;
    }
  }

  std::vector<Value> result;
  result.reserve(sources.size());
  for (const Value source : sources) result.push_back(totals[source.node().id][source.output()]);
  return result;
}

}  // namespace tahr::graph
