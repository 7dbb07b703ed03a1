// The rules for Recurrent and its gradient, which choose between loops and kernels of our own.

#include <algorithm>

#include "backend/xla/lower/recurrent.h"
#include "backend/xla/lower/rules.h"
#include "core/switches.h"
#include "graph/ops.h"

namespace tahr::backend::xla {
namespace {

using graph::Node;
using graph::Op;
using graph::Recurrence;
using hlo::Array;
using hlo::Arrays;

bool is_gradient_of(const Node& gradient, const Node& forward) {
  return gradient.op == Op::RecurrentGrad && forward.op == Op::Recurrent &&
         gradient.get<graph::RecurrenceGrad>().recurrence == forward.get<Recurrence>() &&
         std::equal(forward.inputs.begin(), forward.inputs.end(), gradient.inputs.begin());
}

// Behind a folded Embedding the layer reads the table by token, and sums its gradient by token.
bool looks_up(const Node& node) {
  return node.inputs[0].op() == Op::Gather && enabled("recurrent-lookup");
}

// Whether `node` turns the gradient of looked-up sequences into that of their table.
bool sums_by_token(const Node& node, const Node& gradient) {
  const graph::Value projected = gradient.inputs[0];
  return looks_up(gradient) && node.op == Op::ScatterAdd && node.inputs[0] == gradient.output(0) &&
         node.inputs[1] == projected.input(1) && node.types[0] == projected.input(0).type();
}

std::unique_ptr<RecurrentLowering> choose_lowering(const Site& site, const Recurrence& recurrence) {
  const auto optional = [&](graph::Value value) { return value ? site.replica[value] : Array(); };
  const graph::RecurrentExtras extras = graph::extras_of(site.node);
  RecurrentInputs inputs = {.recurrence = recurrence,
                            .projected = site.input(0),
                            .kernel = site.input(1),
                            .bias = optional(extras.bias),
                            .mask = optional(extras.mask),
                            .dropout = optional(extras.dropout)};
  std::ranges::transform(extras.initial_states, std::back_inserter(inputs.initial_states),
                         optional);
  if (looks_up(site.node)) {
    inputs.table = site.replica[site.node.inputs[0].input(0)];
    inputs.tokens = site.replica[site.node.inputs[0].input(1)];
  }
  if (site.target.runs_ptx && fits_ptx_kernels(inputs)) {
    return lower_as_ptx_kernels(std::move(inputs), site.arithmetic);
  }
  return lower_as_loops(std::move(inputs), site.arithmetic, site.target);
}

}  // namespace

Arrays lower_recurrent(const Site& site) {
  const Node& node = site.node;
  const bool remembers = std::ranges::any_of(
      node.graph->nodes(), [&](const Node& other) { return is_gradient_of(other, node); });
  auto [outputs, history] = choose_lowering(site, node.get<Recurrence>())->forward(remembers);
  site.replica.history(node) = std::move(history);
  return outputs;
}

Arrays lower_recurrent_grad(const Site& site) {
  const Node& node = site.node;
  const auto& nodes = node.graph->nodes();
  const auto& [recurrence, positions] = node.get<graph::RecurrenceGrad>();
  const std::unique_ptr<RecurrentLowering> layer = choose_lowering(site, recurrence);
  const auto forward =
      std::ranges::find_if(nodes, [&](const Node& other) { return is_gradient_of(node, other); });
  Arrays history = site.replica.history(forward != nodes.end() ? *forward : node);
  // Only the gradient needs this forward pass.
  if (history.empty()) history = layer->forward(true).history;
  Arrays given(1 + recurrence.states());
  for (int i = 0; i < std::ssize(positions); ++i) {
    given[positions[i]] = site.replica.real_rows(site.input(recurrence.inputs() + i));
  }
  const auto sum =
      std::ranges::find_if(nodes, [&](const Node& other) { return sums_by_token(other, node); });
  const auto [outputs, table] = layer->backward(history, given, sum != nodes.end());
  if (table) site.replica[sum->output()] = table;
  return outputs;
}

}  // namespace tahr::backend::xla
