// The Normalize op: its function, shape rule, decomposition and gradient.

#include "graph/fused/decompose.h"
#include "graph/fused/fused_ops.h"
#include "graph/op_table.h"
#include "graph/ops.h"

namespace tahr::graph {
namespace {

Value mean_of_run(Value x) { return mean(x, {-1}, Keep::Dims); }

Value centred_if_asked(const Node& node, Value x) {
  return node.get<Normalizing>().centred ? x - mean_of_run(x) : x;
}

}  // namespace

Value normalize(Value x, const Normalizing& normalizing) {
  return x.graph().add(Op::Normalize, {x}, normalizing).output();
}

std::vector<Type> shape_rules::normalize(const Node& node, const Type& stated) {
  std::vector<Type> types(2, shape_rules::softmax(node, stated)[0]);
  types[1].shape.back() = 1;
  return types;
}

Values decompositions::normalize(const Node& node, const Values& inputs) {
  const Value x = centred_if_asked(node, inputs[0]);
  const Value factor = 1 / sqrt(mean_of_run(square(x)) + node.get<Normalizing>().epsilon);
  return {x * factor, factor};
}

Values decompositions::normalize_grad(const Node& node, const Values& inputs) {
  const Value dy = inputs[0];
  const Value y = inputs[1];
  return {(centred_if_asked(node, dy) - y * mean_of_run(dy * y)) * inputs[2]};
}

Value gradient_rules::normalize(const Node& node, const Values& given, int position) {
  if (given[1]) return of_decomposition(node, given, position);
  return node.graph
      ->add(Op::NormalizeGrad, {given[0], node.output(0), node.output(1)}, node.attributes)
      .output();
}

}  // namespace tahr::graph
