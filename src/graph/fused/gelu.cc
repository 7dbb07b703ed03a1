// The Gelu op: its function, decomposition and gradient.

#include <cmath>
#include <numbers>

#include "graph/fused/decompose.h"
#include "graph/fused/fused_ops.h"
#include "graph/op_table.h"
#include "graph/ops.h"

namespace tahr::graph {

Value gelu(Value x, bool approximate) {
  return x.graph().add(Op::Gelu, {x}, int64_t{approximate ? 1 : 0}).output();
}

Value plain_gelu(Value x, bool approximate) {
  const Value step = approximate
                         ? tanh((x + x * square(x) * 0.044715) * std::sqrt(2 / std::numbers::pi))
                         : erf(x * (1 / std::numbers::sqrt2));
  return x * 0.5 * (step + 1);
}

Values decompositions::gelu(const Node& node, const Values& inputs) {
  return {plain_gelu(inputs[0], node.get<int64_t>() != 0)};
}

Values decompositions::gelu_grad(const Node& node, const Values& inputs) {
  return pull_back([&](const Values& x) { return decompositions::gelu(node, x); }, {inputs[1]},
                   {inputs[0]});
}

Value gradient_rules::gelu(const Node& node, const Values& given, int /*position*/) {
  return node.graph->add(Op::GeluGrad, {given[0], node.inputs[0]}, node.attributes).output();
}

}  // namespace tahr::graph
