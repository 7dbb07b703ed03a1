// The Recurrent op: its function, shape rule and gradient.

#include <algorithm>

#include "core/fail.h"
#include "graph/lengths.h"
#include "graph/op_table.h"
#include "graph/ops.h"

namespace tahr::graph {
namespace {

const Recurrence& recurrence_of(const Node& node) {
  return node.op == Op::Recurrent ? node.get<Recurrence>() : node.get<RecurrenceGrad>().recurrence;
}

void expect(Value value, const Shape& shape, std::string_view what) {
  const bool is_float = value.type().dtype == DType::Float32;
  if (is_float && std::ranges::equal(value.shape(), shape, may_equal)) return;
  reject("Recurrent needs {} of float32 {}, got {} {}", what, tahr::to_string(shape),
         to_string(value.type().dtype), tahr::to_string(value.shape()));
}

}  // namespace

RecurrentExtras extras_of(const Node& node) {
  const Recurrence& recurrence = recurrence_of(node);
  RecurrentExtras extras;
  auto next = node.inputs.begin() + 2;
  if (recurrence.cell == Cell::Gru) extras.bias = *next++;
  for (int i = 0; recurrence.initialized && i < recurrence.states(); ++i) {
    extras.initial_states.push_back(*next++);
  }
  if (recurrence.masked) extras.mask = *next++;
  if (recurrence.dropped) extras.dropout = *next;
  return extras;
}

RecurrentOutputs recurrent(Value projected, Value recurrent_kernel, Recurrence recurrence,
                           const RecurrentExtras& extras) {
  recurrence.initialized = !extras.initial_states.empty();
  recurrence.masked = static_cast<bool>(extras.mask);
  recurrence.dropped = static_cast<bool>(extras.dropout);
  std::vector<Value> inputs = {projected, recurrent_kernel, extras.bias};
  inputs.insert(inputs.end(), extras.initial_states.begin(), extras.initial_states.end());
  inputs.insert(inputs.end(), {extras.mask, extras.dropout});
  std::erase(inputs, Value());

  const Node& node = projected.graph().add(Op::Recurrent, std::move(inputs), recurrence);
  RecurrentOutputs outputs = {.sequence = node.output(0)};
  for (int i = 0; i < recurrence.states(); ++i) outputs.states.push_back(node.output(1 + i));
  return outputs;
}

std::vector<Type> shape_rules::recurrent(const Node& node, const Type& /*stated*/) {
  const auto& recurrence = node.get<Recurrence>();
  if (std::ssize(node.inputs) != recurrence.inputs()) {
    reject("Recurrent needs {} inputs, got {}", recurrence.inputs(), node.inputs.size());
  }
  const Value projected = node.inputs[0];
  const Value kernel = node.inputs[1];
  const int64_t units = kernel.rank() > 0 ? kernel.shape()[0] : 1;
  const int64_t columns = units * recurrence.gates();
  expect(kernel, {units, columns}, "a kernel, with a column for each gate of each unit,");
  expect(projected, {kBatch, kUnknown, columns}, "sequences");
  const int64_t steps = projected.shape()[1];
  const RecurrentExtras extras = extras_of(node);
  if (extras.bias) expect(extras.bias, {units}, "a bias");
  for (const Value state : extras.initial_states) expect(state, {kBatch, units}, "initial states");
  if (extras.mask) expect(extras.mask, {kBatch, steps}, "a mask");
  if (extras.dropout) expect(extras.dropout, {kBatch, columns}, "dropout factors");

  std::vector<Type> types(1 + recurrence.states(), {DType::Float32, {kBatch, units}});
  types[0].shape = {kBatch, steps, units};
  return types;
}

std::vector<Type> shape_rules::recurrent_grad(const Node& node, const Type& /*stated*/) {
  std::vector<Type> types(recurrence_of(node).differentiable());
  for (size_t i = 0; i < types.size(); ++i) types[i] = node.inputs[i].type();
  return types;
}

Value gradient_rules::recurrent(const Node& node, const std::vector<Value>& given, int position) {
  RecurrenceGrad attributes = {.recurrence = node.get<Recurrence>()};
  if (position >= attributes.recurrence.differentiable()) return {};
  std::vector<Value> inputs = node.inputs;
  for (int output = 0; output < std::ssize(given); ++output) {
    if (!given[output]) continue;
    attributes.given.push_back(output);
    inputs.push_back(given[output]);
  }
  return node.graph->add(Op::RecurrentGrad, std::move(inputs), attributes).output(position);
}

}  // namespace tahr::graph
