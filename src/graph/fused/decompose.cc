#include "graph/fused/decompose.h"

#include "graph/extract.h"
#include "graph/fused/fused_ops.h"
#include "graph/gradients/gradient.h"
#include "graph/op_table.h"
#include "graph/ops.h"

namespace tahr::graph {
namespace {

// Whether copied nodes keep their own origins, or take that of the present Scope.
enum class Origins { Keep, Adopt };

// Writes `results` again in the graph `to`, with `inputs` for those of their own graph, and with
// fused ops decomposed.
Values replay(const Values& results, Graph& to, const Values& inputs, Origins origins,
              bool (*keeps)(const Node&) = nullptr) {
  Values present = results;
  std::erase(present, Value());
  if (present.empty()) return results;
  const Graph& from = present[0].graph();
  const std::vector<bool> needed = ancestors(from, present);
  Copier copier(to);
  for (const Node& node : from.nodes()) {
    if (!needed[node.id]) continue;
    const Graph::Scope scope(to, origins == Origins::Keep ? node.origin : to.origin());
    if (node.op == Op::Input) {
      copier[node.output()] = inputs[node.get<int64_t>()];
    } else if (is_fused(node.op) && (keeps == nullptr || !keeps(node))) {
      const Values plain = record_of(node.op).decompose(node, copier.copies_of(node.inputs));
      for (int i = 0; i < std::ssize(plain); ++i) copier[node.output(i)] = plain[i];
    } else {
      copier.copy(node);
    }
  }
  return copier.copies_of(results);
}

}  // namespace

Values pull_back(const std::function<Values(const Values&)>& function, const Values& inputs,
                 const Values& given) {
  Graph apart;
  Values sources;
  for (const Value input : inputs) sources.push_back(apart.input(input.type()));
  const Values results = function(sources);
  Values actual = inputs;
  Value total = apart.scalar(0);
  for (size_t i = 0; i < given.size(); ++i) {
    if (!given[i]) continue;
    actual.push_back(given[i]);
    total = total + sum(results[i] * apart.input(given[i].type()));
  }
  return replay(gradients(total, sources), inputs[0].graph(), actual, Origins::Adopt);
}

Value gradient_rules::of_decomposition(const Node& node, const Values& given, int position) {
  const auto plain = [&](const Values& inputs) {
    return record_of(node.op).decompose(node, inputs);
  };
  return pull_back(plain, node.inputs, given)[position];
}

Graph decomposed(const Graph& graph) { return decomposed(graph, nullptr); }

Graph decomposed(const Graph& graph, bool (*keeps)(const Node&)) {
  Graph plain;
  Values inputs;
  for (const Value input : graph.inputs()) inputs.push_back(plain.input(input.type()));
  Values results = graph.outputs();
  for (const Graph::Update& update : graph.updates()) results.push_back(update.value);
  results = replay(results, plain, inputs, Origins::Keep, keeps);
  auto next = results.begin();
  for (size_t i = 0; i < graph.outputs().size(); ++i) plain.add_output(*next++);
  for (const Graph::Update& update : graph.updates()) plain.update(update.variable, *next++);
  return plain;
}

}  // namespace tahr::graph
