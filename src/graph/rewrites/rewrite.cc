#include "graph/rewrites/rewrite.h"

#include <algorithm>
#include <map>

#include "core/switches.h"
#include "graph/rewrites/rewrite_rules.h"

namespace tahr::graph {

Rewriter::Rewriter(int64_t rows, int pass, const std::vector<std::string_view>& only)
    : rows_(rows) {
  for (const RewriteRule& rule : rewrite_rules()) {
    if (!only.empty() && std::ranges::count(only, rule.name) == 0) continue;
    if ((rule.passes & pass) != 0 && enabled(rule.name)) rules_.push_back(rule.apply);
  }
}

Value Rewriter::improve(Value value) {
  for (Apply* apply : rules_) {
    if (const Value better = apply(value, *this)) return better;
  }
  return value;
}

bool Rewriter::is_static(Value value) {
  while (static_nodes_.size() <= value.node().id) {
    const Node& node = value.graph().nodes()[static_nodes_.size()];
    const auto known = [&](Value input) -> bool { return static_nodes_[input.node().id]; };
    static_nodes_.push_back(node.op != Op::Input && node.op != Op::RowCount &&
                            !node.output().batched() && std::ranges::all_of(node.inputs, known));
  }
  return static_nodes_[value.node().id];
}

namespace {

std::vector<Value> apply_rules(const std::vector<Value>& values, Rewriter rewriter) {
  Graph& graph = values[0].graph();
  const int count = std::ranges::max(values).node().id + 1;

  std::map<Value, int> uses;
  for (const Value value : values) ++uses[value];
  const auto is_used = [&](const Node& node) {
    const auto next = uses.lower_bound(node.output(0));
    return next != uses.end() && &next->first.node() == &node;
  };
  for (int id = count - 1; id >= 0; --id) {
    if (!is_used(graph.nodes()[id])) continue;
    for (const Value input : graph.nodes()[id].inputs) ++uses[input];
  }

  std::map<Value, Value> replacements;
  for (int id = 0; id < count; ++id) {
    const Node& node = graph.nodes()[id];
    if (!is_used(node)) continue;
    const Graph::Scope scope(graph, node.origin);
    std::vector<Value> inputs = node.inputs;
    for (Value& input : inputs) input = replacements.at(input);
    const Node& copy = graph.add(node.op, std::move(inputs), node.attributes, node.types[0]);
    for (int output = 0; output < static_cast<int>(node.types.size()); ++output) {
      const auto used = uses.find(node.output(output));
      if (used == uses.end()) continue;
      const Value better = rewriter.improve(copy.output(output));
      if (used->second > 1) rewriter.mark_shared(better);
      replacements[used->first] = better;
    }
  }

  std::vector<Value> result = values;
  for (Value& value : result) value = replacements.at(value);
  return result;
}

}  // namespace

std::vector<Value> rewrite(const std::vector<Value>& values, int64_t rows,
                           const std::vector<std::string_view>& only) {
  if (values.empty()) return {};
  return apply_rules(apply_rules(values, {rows, RewriteRule::kFirst, only}),
                     {rows, RewriteRule::kSecond, only});
}

}  // namespace tahr::graph
