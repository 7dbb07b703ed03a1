// The walk through a graph, with the elementwise ops, the reductions and the products.

#include "formats/serving/translate.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "formats/serving/patterns.h"
#include "formats/serving/translation.h"
#include "graph/ops.h"

namespace tahr::formats::serving {
namespace {

using graph::Axes;
using graph::Node;
using graph::Op;
using graph::Value;

// In the order of the ops.
constexpr std::array kElementwise = {
    kNeg,  kAbs,      kSign, kExp,     kLog,     kLog1p,   kSqrt,         kTanh,  kSigmoid,
    kRelu, kRelu6,    kErf,  kSin,     kCos,     kAtan,    kAdd,          kSub,   kMul,
    kDiv,  kWholeDiv, kPow,  kMaximum, kMinimum, kGreater, kGreaterEqual, kEqual, kSelect};
static_assert(kElementwise.size() == static_cast<int>(Op::Select) - static_cast<int>(Op::Neg) + 1);

void translate_elementwise(Translation& translation, const Node& node) {
  const Value result = node.output();
  const Axes order = translation.common_order(node.inputs, result.shape());
  Refs operands;
  for (Value x : node.inputs) {
    if (x.rank() > 0 && !std::ranges::is_sorted(order)) {
      Shape shape = x.shape();
      shape.insert(shape.begin(), result.rank() - x.rank(), 1);
      x = reshape(x, shape);
    }
    const Axes own = x.rank() == result.rank() ? order : natural_order(x.rank());
    const bool chooses = node.op == Op::Select && operands.empty();
    operands.push_back(chooses ? translation.condition(x, own) : translation.arranged(x, own));
  }
  Target& target = translation.target();
  const Function& function = kElementwise[static_cast<int>(node.op) - static_cast<int>(Op::Neg)];
  const bool lacks_log1p = function == kLog1p && !target.has(kLog1p);
  translation.set(result,
                  lacks_log1p ? call(kLog, operands[0] + 1) : target.apply(function, operands, {}),
                  order);
}

Placed reduced(Translation& translation, const Node& node, const Function& function) {
  const Placed x = translation.placed(node.inputs[0]);
  Axes axes = node.get<Axes>();
  for (int& axis : axes) axis = x.place_of(axis);
  std::ranges::sort(axes);
  const Value result = node.output();
  return {translation.target().reduce(function, x.ref, result.rank(), axes), x.order,
          result.shape()};
}

void translate_reduction(Translation& translation, const Node& node) {
  const Placed y = reduced(translation, node, node.op == Op::Sum ? kSumOver : kMaximumOver);
  translation.set(node.output(), y.ref, y.order);
}

void translate_softmax(Translation& translation, const Node& node) {
  const Axes order = translation.order_keeping_last(node.inputs[0]);
  const Ref x = translation.arranged(node.inputs[0], order);
  translation.set(node.output(), call(node.op == Op::Softmax ? kSoftmax : kLogSoftmax, x), order);
}

void translate_argmax(Translation& translation, const Node& node) {
  const Value x = node.inputs[0];
  const Ref rows = translation.arranged(x, natural_order(x.rank()));
  translation.set(node.output(), translation.target().argmax(rows, x.rank() - 1));
}

void translate_top_k(Translation& translation, const Node& node) {
  const Axes order = translation.order_keeping_last(node.inputs[0]);
  const Ref x = translation.arranged(node.inputs[0], order);
  translation.set(node.output(), translation.target().top_k(x, node.get<int64_t>()), order);
}

void translate_take_along(Translation& translation, const Node& node) {
  Target& target = translation.target();
  const Axes order = natural_order(node.output().rank());
  const Placed x = translation.placed(node.inputs[0]);
  const Ref length = target.cast(target.lengths({x.length(order.back())}), kInt32);
  const Ref given = translation.arranged(node.inputs[1], order);
  const Ref wrapped = where(call(kGreater, 0, given), given + length, given);
  const Ref indices = call(kMinimum, call(kMaximum, wrapped, 0), length - 1);
  translation.set(node.output(), target.take_along(x.arranged(order), indices, order.back()));
}

void translate_cast(Translation& translation, const Node& node) {
  const Placed x = translation.placed(node.inputs[0]);
  const Element element = node.types[0].dtype == DType::Int32 ? kInt32 : kFloat32;
  translation.set(node.output(), translation.target().cast(x.ref, element), x.order);
}

void translate_one_hot(Translation& translation, const Node& node) {
  Target& target = translation.target();
  Shape shape = node.types[0].shape;
  const int64_t depth = std::exchange(shape.back(), 1);
  const Ref indices = translation.placed(node.inputs[0]).reshaped(shape).ref;
  translation.set(node.output(), call(kEqual, indices, target.cast(target.range(depth), kInt32)));
}

/// Whether the indices are a request's own numbers, which Tahr refuses if they are out of range.
bool are_tokens(Value indices) {
  const Op op = indices.op();
  const bool moves = op == Op::Cast || op == Op::Reshape || op == Op::Transpose || op == Op::Concat;
  return op == Op::Input || (moves && std::ranges::all_of(indices.node().inputs, are_tokens));
}

void translate_gather(Translation& translation, const Node& node) {
  const Value table = node.inputs[0];
  Placed indices = translation.placed(node.inputs[1]);
  if (!are_tokens(node.inputs[1])) {
    const auto last = static_cast<double>(table.shape()[0] - 1);
    indices.ref = call(kMinimum, call(kMaximum, indices.ref, 0), last);
  }
  indices.order.push_back(node.inputs[1].rank());
  const Ref rows = translation.target().gather(translation.arranged(table, {0, 1}), indices.ref, 0);
  translation.set(node.output(), rows, indices.order);
}

void translate_batch_matmul(Translation& translation, const Node& node) {
  const auto factor = [&](Value value, bool swapped) {
    Axes order = natural_order(value.rank());
    if (swapped) std::swap(order.back(), order[value.rank() - 2]);
    return translation.arranged(value, order);
  };
  const auto [a, b] = node.get<graph::Transposes>();
  translation.set(node.output(),
                  call(kStackedProduct, factor(node.inputs[0], a), factor(node.inputs[1], b)));
}

void translate_product(Translation& translation, const Node& node, const Epilogue& epilogue,
                       Value result) {
  const Placed x = translation.placed(node.inputs[0]);
  const Axes order = translation.order_keeping_last(node.inputs[0]);
  Lengths shape;
  for (const int axis : order) shape.push_back(x.length(axis));
  shape.back() = result.shape().back();
  const Ref matrix = translation.arranged(node.inputs[1], {0, 1});
  translation.set(
      result,
      translation.target().product(x.arranged(order), x.shape.back(), matrix, shape, epilogue),
      order);
}

/// A product or a convolution, with as much of a bias and a ReLU as `result` has put after it.
bool translate_linear(Translation& translation, Value result) {
  const auto is_alone = [&](Value value) { return translation.uses().at(value) == 1; };
  Epilogue epilogue;
  Value linear = result;
  if (const std::optional<Activation> last = as_activation(result);
      last && (last->function == kRelu || last->function == kRelu6)) {
    if (!is_alone(last->x)) return false;
    epilogue.activation = last->function;
    linear = last->x;
  }
  const Value bias = bias_of(linear);
  if (bias) linear = linear.input(0);
  const Op op = linear.op();
  if (op != Op::MatMul && op != Op::Conv && op != Op::ConvInputGrad) return false;
  if (linear != result && (!is_alone(linear) || sums_behind_pooling(linear))) return false;
  if (bias && !translation.is_fixed(bias)) return false;
  if (bias) epilogue.bias = translation.target().fixed(bias);
  if (op == Op::MatMul) {
    translate_product(translation, linear.node(), epilogue, result);
  } else {
    translate_convolution(translation, linear.node(), epilogue, result);
  }
  return true;
}

bool translate_normalization(Translation& translation, Value result) {
  const std::optional<LayerNormalization> found = as_layer_normalization(result);
  if (!found) return false;
  const auto [x, scale, shift, epsilon] = *found;
  if (!translation.is_fixed(scale) || (shift && !translation.is_fixed(shift))) return false;
  Target& target = translation.target();
  const Axes order = translation.order_keeping_last(x);
  const Ref y = target.normalize(translation.arranged(x, order), target.fixed(scale),
                                 shift ? target.fixed(shift) : Ref(), epsilon);
  if (y) translation.set(result, y, order);
  return static_cast<bool>(y);
}

/// The ops inside a pattern have been translated already. Those that nothing else reads are left
/// out of the file.
bool translate_pattern(Translation& translation, Value result) {
  if (const Value sums = sums_behind_pooling(result);
      sums && translate_pooling(translation, sums.node(), kMeanOver, result)) {
    return true;
  }
  if (translate_linear(translation, result) || translate_normalization(translation, result)) {
    return true;
  }
  if (const Value total = sum_behind_mean(result)) {
    const Placed y = reduced(translation, total.node(), kMeanOver).reshaped(result.shape());
    translation.set(result, y.ref, y.order);
    return true;
  }
  const std::optional<Activation> activation = as_activation(result);
  Target& target = translation.target();
  if (!activation || !target.has(activation->function)) return false;
  const Placed x = translation.placed(activation->x);
  if (!target.is_safe(activation->function, x.ref)) return false;
  translation.set(result, target.apply(activation->function, {x.ref}, activation->alpha), x.order);
  return true;
}

void translate_max_pool(Translation& translation, const Node& node) {
  translate_pooling(translation, node, kMaximumOver, node.output());
}

using Rule = void(Translation&, const Node&);

/// The op's rule. Null for the ops that need none, or have none.
Rule* rule_for(Op op) {
  switch (op) {
    case Op::StandIn: return translate_stand_in;
    case Op::Cast: return translate_cast;
    case Op::StopGradient:
    case Op::Mark:
    case Op::Reshape:
    case Op::Broadcast:
    case Op::Transpose:
    case Op::Concat:
    case Op::Slice:
    case Op::Pad:
    case Op::Reverse: return translate_move;
    case Op::Sum:
    case Op::Max: return translate_reduction;
    case Op::ArgMax: return translate_argmax;
    case Op::TopK: return translate_top_k;
    case Op::TakeAlong: return translate_take_along;
    case Op::Softmax:
    case Op::LogSoftmax: return translate_softmax;
    case Op::OneHot: return translate_one_hot;
    case Op::Gather: return translate_gather;
    case Op::BatchMatMul: return translate_batch_matmul;
    case Op::MaxPool: return translate_max_pool;
    case Op::Resize: return translate_resize;
    case Op::Recurrent: return translate_recurrent;
    default: return is_elementwise(op) ? translate_elementwise : nullptr;
  }
}

}  // namespace

bool has_translation(Op op) {
  constexpr std::array kWithoutRule = {Op::Input,  Op::Variable, Op::Constant,
                                       Op::MatMul, Op::Conv,     Op::ConvInputGrad};
  return rule_for(op) != nullptr || std::ranges::count(kWithoutRule, op) > 0;
}

std::map<Value, int> count_uses(const std::vector<Value>& results) {
  std::map<Value, int> uses;
  for (const Value result : results) ++uses[result];
  const Node* visited = nullptr;
  for (auto entry = uses.end(); entry != uses.begin();) {
    const Node& node = (--entry)->first.node();
    if (std::exchange(visited, &node) == &node) continue;
    for (const Value input : node.inputs) ++uses[input];
  }
  return uses;
}

Refs translate(const ServedModel& model, const Refs& inputs, Target& target) {
  std::vector<Value> results(model.outputs.size());
  std::ranges::transform(model.outputs, results.begin(), &Port::value);
  Translation translation(target, count_uses(results));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value input = model.inputs[i].value;
    translation.set(input,
                    target.cast(inputs[i], input.type().dtype == DType::Int32 ? kInt32 : kFloat32));
  }
  for (const auto& [value, count] : translation.uses()) {
    if (translation.is_ready(value)) continue;
    target.set_layer(value.node().origin.layer);
    if (!translate_pattern(translation, value)) rule_for(value.op())(translation, value.node());
  }
  target.set_layer({});
  Refs outputs;
  for (const Value y : results) outputs.push_back(translation.arranged(y, natural_order(y.rank())));
  return outputs;
}

}  // namespace tahr::formats::serving
