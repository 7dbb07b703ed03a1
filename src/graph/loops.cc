// The Scan op: its function, shape rule and gradient.

#include "graph/loops.h"

#include <algorithm>

#include "core/fail.h"
#include "graph/extract.h"
#include "graph/op_table.h"
#include "graph/ops.h"

namespace tahr::graph {
namespace {

using Values = std::vector<Value>;

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

int turn_axis(const Type& type) { return type.batched() ? 1 : 0; }

Type sequence_of(Type turn, int64_t turns) {
  turn.shape.insert(turn.shape.begin() + turn_axis(turn), turns);
  return turn;
}

Value zeros(Graph& graph, const Type& type) {
  return broadcast(cast(graph.scalar(0), type.dtype), type.shape);
}

// Marks x with a label that no caller uses, and that no other node has.
Value told_apart(Value x) { return mark(x, -1 - std::ssize(x.graph().nodes())); }

// The body's outputs, written in the graph of `inputs`.
Values inlined(const Graph& body, const Values& inputs) {
  Copier copier(inputs[0].graph());
  for (const Node& node : body.nodes()) {
    if (node.op == Op::Input) {
      copier[node.output()] = inputs[node.get<int64_t>()];
    } else {
      copier.copy(node);
    }
  }
  return copier.copies_of(body.outputs());
}

// Copies into `body` what leads from `placeholders` to `results`. Returns the other values that
// this reads, which are the body's further inputs.
Values extract_body(const Values& placeholders, const Values& results, Graph& body) {
  Graph& graph = placeholders[0].graph();
  Copier copier(body);
  std::vector<bool> varies(graph.nodes().size());
  for (const Value value : placeholders) {
    copier[value] = body.input(value.type());
    varies[value.node().id] = true;
  }
  Values fixed;
  // A value from outside the loop becomes a constant or a further input of the body.
  const auto bring_in = [&](const Values& values) {
    for (const Value value : values) {
      Value& copy = copier[value];
      if (copy) continue;
      copy = value.op() == Op::Constant ? body.constant(value.node().get<ConstantData>().tensor)
                                        : body.input(fixed.emplace_back(value).type());
    }
  };
  const std::vector<bool> needed = ancestors(graph, results);
  for (size_t id = std::ranges::min(placeholders).node().id; id < needed.size(); ++id) {
    const Node& node = graph.nodes()[id];
    const auto is_varying = [&](Value input) -> bool { return varies[input.node().id]; };
    if (!needed[id] || std::ranges::none_of(node.inputs, is_varying)) continue;
    varies[id] = true;
    bring_in(node.inputs);
    copier.copy(node);
  }
  bring_in(results);
  for (const Value result : results) body.add_output(copier[result]);
  // A body that has batches takes the row count too, because a back end tells by a node's inputs
  // whether it depends on a replica's rows.
  const auto is_batch = [](const Node& node) { return node.output().batched(); };
  if (std::ranges::any_of(body.nodes(), is_batch)) bring_in({graph.row_count()});
  return fixed;
}

Values unroll(const Loop& loop, const Course& course, const Values& fixed, size_t kept) {
  Values carried = course.initial;
  std::vector<Values> stacks(kept, Values(loop.turns));
  for (int64_t count = 0; count < loop.turns; ++count) {
    const int64_t turn = loop.reverse ? loop.turns - 1 - count : count;
    Values inputs = carried;
    for (const Value sequence : course.sequences) {
      const Value one = slice(sequence, turn_axis(sequence.type()), turn, turn + 1);
      inputs.push_back(reshape(one, loop.body.inputs()[inputs.size()].shape()));
    }
    const Values results = inlined(loop.body, joined(inputs, fixed));
    std::copy_n(results.begin(), loop.carried, carried.begin());
    for (size_t i = 0; i < kept; ++i) {
      const Value result = results[loop.carried + i];
      stacks[i][turn] = reshape(result, sequence_of(result.type(), 1).shape);
    }
  }
  for (const Values& stack : stacks) carried.push_back(concat(stack, turn_axis(stack[0].type())));
  return carried;
}

}  // namespace

Value placeholder(Graph& graph, const Type& type) {
  return told_apart(stop_gradient(zeros(graph, type)));
}

Values scan(const Turn& turn, const Course& course) {
  const auto loop = std::make_shared<Loop>();
  loop->carried = turn.carried.size();
  loop->sliced = turn.slices.size();
  loop->turns = course.turns;
  loop->reverse = course.reverse;
  // The gradient needs what each turn started from, so those values are kept too, as the last
  // results.
  const Values results =
      joined(joined(turn.next, turn.kept), course.turns > 0 ? turn.carried : Values());
  const Values fixed = extract_body(joined(turn.carried, turn.slices), results, loop->body);
  const Values inputs = joined(joined(course.initial, course.sequences), fixed);
  const Node& node = inputs[0].graph().add(Op::Scan, inputs, LoopPtr(loop));

  const bool joins_replicas = std::ranges::count(loop->body.nodes(), Op::AllReduce, &Node::op) > 0;
  if (course.turns > 0 && (course.unrolled || joins_replicas)) {
    return unroll(*loop, course, fixed, turn.kept.size());
  }
  if (joins_replicas) {
    reject("a loop that mixes the rows of several replicas needs a known number of turns");
  }
  Values outputs(turn.next.size() + turn.kept.size());
  for (int i = 0; i < std::ssize(outputs); ++i) outputs[i] = node.output(i);
  return outputs;
}

std::vector<Type> shape_rules::scan(const Node& node, const Type& /*stated*/) {
  const Loop& loop = *node.get<LoopPtr>();
  const auto expect = [](Value value, const Type& type) {
    if (value.type() == type) return;
    reject("a loop needs {} {} in every turn, got {} {}", to_string(type.dtype),
           tahr::to_string(type.shape), to_string(value.type().dtype),
           tahr::to_string(value.shape()));
  };
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Type& type = loop.body.inputs().at(i).type();
    const bool is_sliced = i >= loop.carried && i < loop.carried + loop.sliced;
    expect(node.inputs[i], is_sliced ? sequence_of(type, loop.turns) : type);
  }
  if (loop.turns == 0) expect(node.inputs[0], Type());
  std::vector<Type> types;
  for (const Value result : loop.body.outputs()) {
    const bool is_carried = types.size() < loop.carried;
    if (is_carried) expect(result, node.inputs[types.size()].type());
    types.push_back(is_carried ? result.type() : sequence_of(result.type(), loop.turns));
  }
  return types;
}

// Each turn of the backward loop computes its forward pass again. It carries the gradients of the
// carried values and the running totals of the fixed values' gradients, and keeps the gradients of
// its slices.
Values scan_gradients(const Node& node, const Values& given, const std::vector<bool>& wanted,
                      const MarkRules& rules) {
  const Loop& loop = *node.get<LoopPtr>();
  if (loop.turns == 0) {
    reject("a loop whose end depends on a tensor has a gradient only with maximum_iterations");
  }
  Graph& graph = *node.graph;
  Turn back;
  Course course{.turns = loop.turns, .reverse = !loop.reverse};
  const auto slice_of = [&](Value sequence, const Type& type) {
    course.sequences.push_back(sequence);
    return back.slices.emplace_back(placeholder(graph, type));
  };
  const auto carry = [&](Value initial, const Type& type) {
    course.initial.push_back(initial ? initial : zeros(graph, type));
    return back.carried.emplace_back(placeholder(graph, type));
  };
  const auto is_fixed = [&](size_t input) { return input >= loop.carried + loop.sliced; };

  MarkRules stops = rules;  // Only this gradient ends at the fixed values: a further one goes on.
  Values inputs;
  Values sources;
  std::vector<size_t> positions;  // The sources' positions among the node's inputs.
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Type& type = loop.body.inputs()[i].type();
    const auto history = static_cast<int>(node.types.size() - loop.carried + i);
    const Value whole = i < loop.carried ? node.output(history) : node.inputs[i];
    inputs.push_back(is_fixed(i) ? told_apart(whole) : slice_of(whole, type));
    if (is_fixed(i)) stops[inputs.back().node().get<int64_t>()] = nullptr;
    if (i < loop.carried ? type.dtype != DType::Float32 : !wanted[i]) continue;
    sources.push_back(inputs.back());
    positions.push_back(i);
  }
  const Values results = inlined(loop.body, inputs);
  std::vector<Seed> seeds;
  for (size_t i = 0; i < results.size(); ++i) {
    const Type& type = results[i].type();
    if (type.dtype != DType::Float32 || (i >= loop.carried && !given[i])) continue;
    seeds.push_back(
        {results[i], (i < loop.carried ? carry(given[i], type) : slice_of(given[i], type))});
  }
  const Values found = gradients(seeds, sources, stops);

  std::vector<size_t> of_carried;  // For each result of the backward loop, its input's position.
  std::vector<size_t> of_kept;
  for (size_t s = 0; s < sources.size(); ++s) {
    const size_t i = positions[s];
    if (i < loop.carried) {
      back.next.push_back(found[s] ? found[s] : zeros(graph, sources[s].type()));
      of_carried.push_back(i);
    } else if (found[s] && is_fixed(i)) {
      back.next.push_back(carry({}, sources[s].type()) + found[s]);
      of_carried.push_back(i);
    } else if (found[s]) {
      back.kept.push_back(found[s]);
      of_kept.push_back(i);
    }
  }
  Values parts(node.inputs.size());
  if (back.next.empty() && back.kept.empty()) return parts;
  const Values outputs = scan(back, course);
  auto next = outputs.begin();
  for (const size_t i : of_carried) parts[i] = *next++;
  for (const size_t i : of_kept) parts[i] = *next++;
  return parts;
}

}  // namespace tahr::graph
