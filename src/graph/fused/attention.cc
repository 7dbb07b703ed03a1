// The Attention op: its function, shape rule, decomposition and gradient.

#include <algorithm>

#include "core/fail.h"
#include "graph/fused/decompose.h"
#include "graph/fused/fused_ops.h"
#include "graph/op_table.h"
#include "graph/ops.h"

namespace tahr::graph {
namespace {

AttentionExtras extras_among(const Values& inputs, const Attending& attending) {
  AttentionExtras extras;
  auto next = inputs.begin() + 3;
  if (attending.biased) extras.bias = *next++;
  if (attending.masked) extras.mask = *next++;
  if (attending.dropped) extras.keys = *next;
  return extras;
}

// The CPU back end gives the op its operands as lists of tokens, which come last.
bool takes_lists(const Node& node) { return node.inputs.back().op() == Op::ListTokens; }

Shape scores_shape(const Values& inputs) {
  return {kBatch, inputs[0].shape()[2], inputs[0].shape()[1], inputs[1].shape()[1]};
}

void check_operands(const Node& node) {
  const Shape& query = node.inputs[0].shape();
  const Shape& key = node.inputs[1].shape();
  const Shape& value = node.inputs[2].shape();
  const auto is_heads = [](const Shape& shape) { return shape.size() == 4 && shape[0] == kBatch; };
  if (!is_heads(query) || !is_heads(key) || !is_heads(value) || query[3] != key[3] ||
      query[2] % key[2] != 0 || key[1] != value[1] || key[2] != value[2]) {
    reject("Attention needs queries, keys and values whose heads fit, got {}, {} and {}",
           tahr::to_string(query), tahr::to_string(key), tahr::to_string(value));
  }
  const Shape scores = scores_shape(node.inputs);
  const AttentionExtras extras = attention_extras(node);
  const auto stretches = [](int64_t own, int64_t whole) { return own == 1 || own == whole; };
  for (const Value extra : {extras.bias, extras.mask}) {
    if (!extra || std::ranges::equal(extra.shape(), scores, stretches)) continue;
    reject("Attention needs a bias and a mask that broadcast to {}, got {}",
           tahr::to_string(scores), tahr::to_string(extra.shape()));
  }
}

Value attend(const Values& inputs, const Attending& attending) {
  constexpr double kFarBelow = -1e9;
  const AttentionExtras extras = extras_among(inputs, attending);
  const Shape shape = scores_shape(inputs);
  const int64_t groups = inputs[1].shape()[2];
  const auto by_head = [](Value x) { return transpose(x, {0, 2, 1, 3}); };
  const auto by_group = [&](Value x) {
    return reshape(x, {kBatch, groups, kUnknown, x.shape()[3]});
  };
  const Value products =
      batch_matmul(by_group(by_head(inputs[0])), by_head(inputs[1]), {.b = true});
  Value scores = reshape(products, shape) * attending.scale;
  if (attending.cap != 0) scores = tanh(scores) * attending.cap;
  if (extras.bias) scores = scores + extras.bias;
  Value shares = softmax(extras.mask ? select(extras.mask, scores, kFarBelow) : scores);
  if (extras.mask && attending.zeroes) shares = select(extras.mask, shares, 0);
  if (extras.keys) {
    const Value draws = random_uniform(extras.keys, shape, attending.stream);
    shares = select(greater_equal(draws, attending.dropout), shares * attending.boost, 0);
  }
  const Value mixed = batch_matmul(by_group(shares), by_head(inputs[2]));
  return by_head(reshape(mixed, {kBatch, shape[1], shape[2], kUnknown}));
}

}  // namespace

AttentionExtras attention_extras(const Node& node) {
  return extras_among(node.inputs, node.get<Attending>());
}

Value attention(Value query, Value key, Value value, Attending attending,
                const AttentionExtras& extras) {
  attending.biased = static_cast<bool>(extras.bias);
  attending.masked = static_cast<bool>(extras.mask);
  attending.dropped = static_cast<bool>(extras.keys);
  Values inputs = {query, key, value, extras.bias, extras.mask, extras.keys};
  std::erase(inputs, Value());
  return query.graph().add(Op::Attention, std::move(inputs), attending).output();
}

std::vector<Type> shape_rules::attention(const Node& node, const Type& /*stated*/) {
  if (!takes_lists(node)) check_operands(node);
  std::vector<Type> types(2, node.inputs[0].type());
  types[0].shape.back() = node.inputs[2].shape().back();
  types[1].shape.back() = 2;
  return types;
}

std::vector<Type> shape_rules::attention_grad(const Node& node, const Type& /*stated*/) {
  std::vector<Type> types = {node.inputs[0].type(), node.inputs[1].type(), node.inputs[2].type()};
  if (!node.get<Attending>().biased) return types;
  if (!takes_lists(node)) {
    types.push_back({DType::Float32, scores_shape(node.inputs)});
    return types;
  }
  const auto steps_of = [&](int list) { return node.inputs.end()[list].input(0).shape()[1]; };
  types.push_back({DType::Float32, {kBatch, types[0].shape[1], steps_of(-2), steps_of(-1)}});
  return types;
}

Values decompositions::attention(const Node& node, const Values& inputs) {
  return {attend(inputs, node.get<Attending>()),
          broadcast(inputs[0].graph().scalar(0), node.types[1].shape)};
}

Values decompositions::attention_grad(const Node& node, const Values& inputs) {
  const auto& attending = node.get<Attending>();
  Values operands(inputs.begin(), inputs.begin() + attending.inputs());
  if (attending.biased) operands[3] = broadcast(operands[3], node.types[3].shape);
  Values slopes = pull_back([&](const Values& own) { return Values{attend(own, attending)}; },
                            operands, {inputs.back()});
  slopes.resize(node.types.size());
  return slopes;
}

Value gradient_rules::attention(const Node& node, const Values& given, int position) {
  const auto& attending = node.get<Attending>();
  if (!given[0] || position >= (attending.biased ? 4 : 3)) return {};
  Values inputs = node.inputs;
  inputs.insert(inputs.end(), {node.output(0), node.output(1), given[0]});
  const Value slope =
      node.graph->add(Op::AttentionGrad, std::move(inputs), attending).output(position);
  Axes stretched;
  for (int axis = 0; axis < 4; ++axis) {
    if (node.inputs[position].shape()[axis] != slope.shape()[axis]) stretched.push_back(axis);
  }
  return graph::sum(slope, stretched, Keep::Dims);
}

}  // namespace tahr::graph
