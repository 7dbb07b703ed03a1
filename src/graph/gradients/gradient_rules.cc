#include <numbers>

#include "graph/all_reduce.h"
#include "graph/op_table.h"
#include "graph/ops.h"
#include "graph/rewrites/patterns.h"

namespace tahr::graph::gradient_rules {
namespace {

using Given = const std::vector<Value>&;

Value emit(Op op, std::vector<Value> inputs, Attributes attributes = {}, const Type& stated = {}) {
  Graph& graph = inputs[0].graph();
  return graph.add(op, std::move(inputs), std::move(attributes), stated).output();
}

bool varies_along(Value value, const Axes& axes, int rank) {
  for (const int axis : axes) {
    const int own = axis - (rank - value.rank());
    if (own >= 0 && value.shape()[own] != 1) return true;
  }
  return false;
}

// A factor that is the same along the axes is taken out of the sum, which can then be shared: the
// gradients of BatchNormalization's mean and beta need the same sum.
Value sum_along(Value g, const Axes& axes) {
  if (g.op() == Op::Mul && g.input(0).shape() == g.shape() &&
      !varies_along(g.input(1), axes, g.rank())) {
    return sum_along(g.input(0), axes) * g.input(1);
  }
  return graph::sum(g, axes, Keep::Dims);
}

// Sums a gradient over the axes along which `input` was broadcast.
Value sum_like(Value g, Value input) {
  const int added = g.rank() - input.rank();
  Axes axes;
  for (int axis = 0; axis < g.rank(); ++axis) {
    const int64_t length = axis < added ? 1 : input.shape()[axis - added];
    if (length == 1 && g.shape()[axis] != 1) axes.push_back(axis);
  }
  return graph::reshape(axes.empty() ? g : sum_along(g, axes), input.shape());
}

}  // namespace

Value zero(const Node& /*node*/, Given /*g*/, int /*position*/) { return {}; }

Value neg(const Node& /*node*/, Given g, int /*position*/) { return -g[0]; }

Value abs(const Node& node, Given g, int /*position*/) { return g[0] * sign(node.inputs[0]); }

Value exp(const Node& node, Given g, int /*position*/) { return g[0] * node.output(); }

Value log(const Node& node, Given g, int /*position*/) { return g[0] / node.inputs[0]; }

Value log1p(const Node& node, Given g, int /*position*/) { return g[0] / (node.inputs[0] + 1); }

Value sqrt(const Node& node, Given g, int /*position*/) { return g[0] * 0.5 / node.output(); }

Value tanh(const Node& node, Given g, int /*position*/) {
  return g[0] * (1 - square(node.output()));
}

Value sigmoid(const Node& node, Given g, int /*position*/) {
  return g[0] * (node.output() * (1 - node.output()));
}

// Computed from the output, so that the input need not be kept.
Value relu(const Node& node, Given g, int /*position*/) {
  return graph::select(node.output(), g[0], 0);
}

Value relu6(const Node& node, Given g, int /*position*/) {
  return graph::select(node.output(), graph::select(greater(6, node.output()), g[0], 0), 0);
}

Value sin(const Node& node, Given g, int /*position*/) { return g[0] * graph::cos(node.inputs[0]); }

Value cos(const Node& node, Given g, int /*position*/) {
  return g[0] * -graph::sin(node.inputs[0]);
}

Value atan(const Node& node, Given g, int /*position*/) {
  return g[0] / (square(node.inputs[0]) + 1);
}

Value erf(const Node& node, Given g, int /*position*/) {
  return g[0] * (graph::exp(-square(node.inputs[0])) * (2 * std::numbers::inv_sqrtpi));
}

Value add(const Node& node, Given g, int position) { return sum_like(g[0], node.inputs[position]); }

Value sub(const Node& node, Given g, int position) {
  const Value total = sum_like(g[0], node.inputs[position]);
  return position == 0 ? total : -total;
}

Value mul(const Node& node, Given g, int position) {
  return sum_like(g[0] * node.inputs[1 - position], node.inputs[position]);
}

Value div(const Node& node, Given g, int position) {
  const Value share = g[0] / node.inputs[1];
  return position == 0 ? sum_like(share, node.inputs[0])
                       : -sum_like(share * node.output(), node.inputs[1]);
}

Value pow(const Node& node, Given g, int position) {
  const Value base = node.inputs[0];
  const Value exponent = node.inputs[1];
  const Value slope = position == 0 ? exponent * graph::pow(base, exponent - 1)
                                    : node.output() * graph::log(graph::select(base, base, 1));
  return sum_like(g[0] * slope, node.inputs[position]);
}

Value extremum(const Node& node, Given g, int position) {
  const Value own = node.inputs[position];
  const Value other = node.inputs[1 - position];
  const Value wins = node.op == Op::Maximum ? greater(own, other) : greater(other, own);
  return sum_like(graph::select(wins, g[0], graph::select(equal(own, other), g[0] * 0.5, 0)), own);
}

Value select(const Node& node, Given g, int position) {
  if (position == 0) return {};
  const Value input = node.inputs[position];
  if (position == 2) return sum_like(graph::select(node.inputs[0], 0, g[0]), input);
  // A ReLU of this mask's output has already zeroed what the mask would, so no mask is kept.
  const bool masked = is_mask(node.output()) && is_mask(g[0]) && g[0].input(0).op() == Op::Relu &&
                      g[0].input(0).input(0) == node.output();
  return sum_like(masked ? g[0] : graph::select(node.inputs[0], g[0], 0), input);
}

Value reshape(const Node& node, Given g, int /*position*/) {
  return graph::reshape(g[0], node.inputs[0].shape());
}

Value transpose(const Node& node, Given g, int /*position*/) {
  return graph::transpose(g[0], inverse(node.get<Axes>()));
}

Value concat(const Node& node, Given g, int position) {
  const auto axis = static_cast<int>(node.get<int64_t>());
  int64_t begin = 0;
  for (int i = 0; i < position; ++i) begin += node.inputs[i].shape()[axis];
  return graph::slice(g[0], axis, begin, begin + node.inputs[position].shape()[axis]);
}

Value slice(const Node& node, Given g, int /*position*/) {
  const auto& [axis, begin, end] = node.get<Range>();
  return graph::pad(g[0], axis, begin, node.inputs[0].shape()[axis] - end);
}

Value pad(const Node& node, Given g, int /*position*/) {
  const auto& [axis, begin, end] = node.get<Range>();
  return graph::slice(g[0], axis, begin, end);
}

Value reverse(const Node& node, Given g, int /*position*/) {
  return emit(Op::Reverse, {g[0]}, node.attributes);
}

Value sum(const Node& node, Given g, int /*position*/) {
  return broadcast(g[0], node.inputs[0].shape());
}

Value max(const Node& node, Given g, int /*position*/) {
  const Value wins = equal(node.inputs[0], node.output());
  return wins * (g[0] / graph::sum(wins, node.get<Axes>(), Keep::Dims));
}

Value moments(const Node& node, Given g, int /*position*/) {
  const Value x = node.inputs[0];
  const int64_t places = x.type().size() / x.shape().back();
  const Value count = node.graph->row_count() * static_cast<double>(places);
  if (!g[1]) return broadcast(g[0] / count, x.shape());
  const Value spread = (x - node.output(0)) * (g[1] * 2 / count);
  return g[0] ? spread + g[0] / count : spread;
}

// The objective is the sum of the replicas' own, and each of those depends on the result.
Value all_reduce(const Node& /*node*/, Given g, int /*position*/) {
  return graph::all_reduce(g[0]);
}

Value softmax(const Node& node, Given g, int /*position*/) {
  const Value y = node.output();
  return y * (g[0] - graph::sum(g[0] * y, {-1}, Keep::Dims));
}

Value log_softmax(const Node& node, Given g, int /*position*/) {
  return g[0] - graph::exp(node.output()) * graph::sum(g[0], {-1}, Keep::Dims);
}

Value gather(const Node& node, Given g, int /*position*/) {
  return emit(Op::ScatterAdd, {g[0], node.inputs[1]}, {}, node.inputs[0].type());
}

Value take_along(const Node& node, Given g, int /*position*/) {
  return emit(Op::TakeAlongGrad, {g[0], node.inputs[1]}, {}, node.inputs[0].type());
}

Value matmul(const Node& node, Given g, int position) {
  return position == 0 ? emit(Op::MatMulInputGrad, {g[0], node.inputs[1]})
                       : emit(Op::MatMulWeightGrad, {node.inputs[0], g[0]});
}

Value batch_matmul(const Node& node, Given g, int position) {
  const auto [a_swapped, b_swapped] = node.get<Transposes>();
  const Value a = node.inputs[0];
  const Value b = node.inputs[1];
  if (position == 0) {
    return a_swapped ? graph::batch_matmul(b, g[0], {b_swapped, true})
                     : graph::batch_matmul(g[0], b, {false, !b_swapped});
  }
  return b_swapped ? graph::batch_matmul(g[0], a, {true, a_swapped})
                   : graph::batch_matmul(a, g[0], {!a_swapped, false});
}

Value conv(const Node& node, Given g, int position) {
  const Type& type = node.inputs[position].type();
  return position == 0 ? emit(Op::ConvInputGrad, {g[0], node.inputs[1]}, node.attributes, type)
                       : emit(Op::ConvFilterGrad, {node.inputs[0], g[0]}, node.attributes, type);
}

// ConvInputGrad is also a transposed convolution's forward pass.
Value conv_input_grad(const Node& node, Given g, int position) {
  return position == 0 ? emit(Op::Conv, {g[0], node.inputs[1]}, node.attributes)
                       : emit(Op::ConvFilterGrad, {g[0], node.inputs[0]}, node.attributes,
                              node.inputs[1].type());
}

Value resize(const Node& node, Given g, int /*position*/) {
  return emit(Op::ResizeGrad, {g[0]}, node.attributes, node.inputs[0].type());
}

Value warp(const Node& node, Given g, int position) {
  if (position == 1) return {};
  return emit(Op::WarpGrad, {g[0], node.inputs[1]}, node.attributes, node.inputs[0].type());
}

Value max_pool(const Node& node, Given g, int /*position*/) {
  return emit(Op::MaxPoolGrad, {g[0], node.output(1)}, node.attributes, node.inputs[0].type());
}

}  // namespace tahr::graph::gradient_rules
