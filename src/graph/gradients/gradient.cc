#include "graph/gradients/gradient.h"

#include <algorithm>

#include "core/fail.h"
#include "graph/loops.h"
#include "graph/op_table.h"
#include "graph/ops.h"

namespace tahr::graph {
namespace {

using Values = std::vector<Value>;

const MarkRule* rule_of(const Node& node, const MarkRules& rules) {
  const auto found = node.op == Op::Mark ? rules.find(node.get<int64_t>()) : rules.end();
  return found == rules.end() ? nullptr : &found->second;
}

// By node id, up to `last`: whether a change of some source can reach the node.
std::vector<bool> influenced(const Graph& graph, const Values& sources, int last,
                             const MarkRules& rules) {
  std::vector<bool> reached(graph.nodes().size());
  for (const Value source : sources) reached[source.node().id] = true;
  for (int id = 0; id <= last; ++id) {
    const Node& node = graph.nodes()[id];
    const MarkRule* own = rule_of(node, rules);
    if (record_of(node.op).gradient == gradient_rules::zero || (own != nullptr && !*own)) continue;
    for (const Value input : node.inputs) {
      if (reached[input.node().id]) reached[id] = true;
    }
  }
  return reached;
}

// The gradient of each input that is `wanted`, from the gradients of the node's outputs.
Values input_gradients(const Node& node, const Values& given, const std::vector<bool>& wanted,
                       const MarkRules& rules) {
  if (node.op == Op::Scan) return scan_gradients(node, given, wanted, rules);
  if (const MarkRule* own = rule_of(node, rules)) return *own ? (*own)(given[0]) : Values();
  if (node.op == Op::Mark) return {given[0]};
  GradientRule* rule = record_of(node.op).gradient;
  if (rule == nullptr) reject("{} has no gradient", to_string(node.op));
  Values parts(wanted.size());
  for (int position = 0; position < std::ssize(wanted); ++position) {
    if (wanted[position]) parts[position] = rule(node, given, position);
  }
  return parts;
}

}  // namespace

Value mark(Value x, int64_t label, Values others) {
  others.insert(others.begin(), x);
  return x.graph().add(Op::Mark, std::move(others), label).output();
}

Values gradients(Value loss, const Values& sources) {
  if (loss.rank() != 0) reject("a loss must be a scalar, got {}", tahr::to_string(loss.shape()));
  return gradients(std::vector<Seed>{{loss, loss.graph().scalar(1)}}, sources);
}

Values gradients(const std::vector<Seed>& seeds, const Values& sources, const MarkRules& rules) {
  if (seeds.empty()) return Values(sources.size());
  Graph& graph = seeds[0].value.graph();
  const int last = std::ranges::max(seeds, {}, &Seed::value).value.node().id;
  const std::vector<bool> reached = influenced(graph, sources, last, rules);
  std::vector<Values> totals;
  for (const Node& node : graph.nodes()) totals.emplace_back(node.types.size());
  const auto add = [&](Value value, Value part) {
    Value& total = totals[value.node().id][value.output()];
    if (part) total = total ? total + part : part;
  };
  for (const Seed& seed : seeds) add(seed.value, seed.gradient);

  for (int id = last; id >= 0; --id) {
    const Node& node = graph.nodes()[id];
    if (!reached[id] || std::ranges::all_of(totals[id], [](Value g) { return !g; })) continue;
    std::vector<bool> wanted;
    wanted.reserve(node.inputs.size());
    for (const Value input : node.inputs) {
      wanted.push_back(reached[input.node().id] && input.type().dtype == DType::Float32);
    }
    if (std::ranges::count(wanted, true) == 0) continue;
    const Graph::Scope scope(graph, {node.origin.layer, Origin::Role::Backward});
    const Values parts = input_gradients(node, totals[id], wanted, rules);
    for (size_t position = 0; position < parts.size(); ++position) {
      if (wanted[position]) add(node.inputs[position], parts[position]);
    }
  }

  Values result;
  result.reserve(sources.size());
  for (const Value source : sources) result.push_back(totals[source.node().id][source.output()]);
  return result;
}

}  // namespace tahr::graph
