// The SoftmaxCrossEntropy op: its function, shape rule, decomposition and gradient.

#include <utility>

#include "core/fail.h"
#include "graph/fused/decompose.h"
#include "graph/fused/fused_ops.h"
#include "graph/op_table.h"
#include "graph/ops.h"

namespace tahr::graph {

Classified softmax_cross_entropy(Value x, Value labels, Value w, Value bias, bool transposed) {
  Values inputs = {x, labels, w};
  if (bias) inputs.push_back(bias);
  const Classifying classifying = {transposed, static_cast<bool>(bias)};
  const Node& node = x.graph().add(Op::SoftmaxCrossEntropy, std::move(inputs), classifying);
  return {node.output(0), node.output(1)};
}

std::vector<Type> shape_rules::cross_entropy(const Node& node, const Type& /*stated*/) {
  const auto [transposed, biased] = node.get<Classifying>();
  const Value x = node.inputs[0];
  const Type& labels = node.inputs[1].type();
  const Shape& w = node.inputs[2].shape();
  Shape expected = labels.shape;
  expected.push_back(w.size() == 2 ? w[transposed ? 1 : 0] : 0);
  if (!x.batched() || x.shape() != expected || labels.dtype != DType::Int32 ||
      (biased && node.inputs[3].shape() != Shape{w[transposed ? 0 : 1]})) {
    reject(
        "SoftmaxCrossEntropy needs a batch, its int32 labels and weights that fit, got {}, {} and "
        "{}",
        tahr::to_string(x.shape()), tahr::to_string(labels.shape), tahr::to_string(w));
  }
  return {{DType::Float32, labels.shape}, labels};
}

std::vector<Type> shape_rules::cross_entropy_grad(const Node& node, const Type& stated) {
  std::vector<Type> types = cross_entropy(node, stated);
  types.insert(types.end(), {node.inputs[0].type(), node.inputs[2].type()});
  if (node.get<Classifying>().biased) types.push_back(node.inputs[3].type());
  return types;
}

Values decompositions::cross_entropy(const Node& node, const Values& inputs) {
  const auto [transposed, biased] = node.get<Classifying>();
  Value logits = matmul(inputs[0], transposed ? transpose(inputs[2], {1, 0}) : inputs[2]);
  if (biased) logits = logits + inputs[3];
  const Value expected = one_hot(inputs[1], logits.shape().back());
  return {-sum(expected * log_softmax(logits), {-1}), argmax(logits)};
}

Values decompositions::cross_entropy_grad(const Node& node, const Values& inputs) {
  const auto forward = [&](const Values& operands) { return cross_entropy(node, operands); };
  const Values operands(inputs.begin(), inputs.end() - 1);
  Values slopes = pull_back(forward, operands, {inputs.back()});
  slopes.erase(slopes.begin() + 1);  // The labels have none.
  Values results = forward(operands);
  results.insert(results.end(), slopes.begin(), slopes.end());
  return results;
}

Value gradient_rules::cross_entropy(const Node& node, const Values& given, int position) {
  Values inputs = node.inputs;
  inputs.push_back(given[0]);
  return node.graph->add(Op::SoftmaxCrossEntropyGrad, std::move(inputs), node.attributes)
      .output(position == 0 ? 2 : position + 1);
}

}  // namespace tahr::graph
