// The gradients of the ops that are gradients themselves. Each is linear, so its rule is the op
// that it is the adjoint of.

#include "graph/image_ops.h"
#include "graph/op_table.h"
#include "graph/ops.h"

namespace tahr::graph::gradient_rules {
namespace {

using Given = const std::vector<Value>&;

// For each element that a pool gives, where its window starts in the flattened `image`.
Tensor window_corners(const Window& window, const Shape& image, const Shape& pooled) {
  const int axes = window_axes(image);
  const int64_t channels = image.back();
  const auto side = [&](const Shape& shape, int axis) {
    return axis < axes ? shape[shape.size() - 1 - axes + axis] : 1;
  };
  const auto start = [&](int axis, int64_t place) {
    return place * window.strides[axis] - window.padding_before(axis, side(image, axis));
  };
  Tensor corners(DType::Int32, {side(pooled, 0) * side(pooled, 1) * channels});
  auto next = corners.values<int32_t>().begin();
  for (int64_t row = 0; row < side(pooled, 0); ++row) {
    for (int64_t column = 0; column < side(pooled, 1); ++column) {
      const int64_t pixel = start(0, row) * side(image, 1) + start(1, column);
      for (int64_t c = 0; c < channels; ++c) *next++ = static_cast<int32_t>(pixel * channels + c);
    }
  }
  return corners;
}

}  // namespace

Value scatter_add(const Node& node, Given g, int /*position*/) {
  return graph::gather(g[0], node.inputs[1]);
}

Value take_along_grad(const Node& node, Given g, int /*position*/) {
  return graph::take_along(g[0], node.inputs[1]);
}

Value matmul_input_grad(const Node& node, Given g, int position) {
  return position == 0 ? graph::matmul(g[0], node.inputs[1])
                       : node.graph->add(Op::MatMulWeightGrad, {g[0], node.inputs[0]}).output();
}

Value matmul_weight_grad(const Node& node, Given g, int position) {
  return position == 0 ? node.graph->add(Op::MatMulInputGrad, {node.inputs[1], g[0]}).output()
                       : graph::matmul(node.inputs[0], g[0]);
}

Value conv_filter_grad(const Node& node, Given g, int position) {
  const Op op = position == 0 ? Op::ConvInputGrad : Op::Conv;
  return node.graph
      ->add(op, {node.inputs[1 - position], g[0]}, node.attributes, node.inputs[position].type())
      .output();
}

Value max_pool_grad(const Node& node, Given g, int /*position*/) {
  const auto& window = node.get<Window>();
  const Shape& image = g[0].shape();
  const Shape& pooled = node.inputs[0].shape();
  const int axes = window_axes(image);
  const auto flattened = [&](Value x) {
    Shape shape(x.shape().begin(), x.shape().end() - axes);
    shape.back() = kUnknown;
    return graph::reshape(x, shape);
  };
  const auto channels = static_cast<double>(image.back());
  const auto width = static_cast<double>(axes == 2 ? image[image.size() - 2] : 1);
  const Value taps = flattened(node.inputs[1]);
  const Value across =
      node.graph->constant(Tensor::of<int32_t>({}, {static_cast<int32_t>(window.size[1])}));
  const Value pixels = floor_quotient(taps, across) * width + floor_remainder(taps, across);
  const Value corners = node.graph->constant(window_corners(window, image, pooled));
  return graph::reshape(graph::take_along(flattened(g[0]), pixels * channels + corners), pooled);
}

Value resize_grad(const Node& node, Given g, int /*position*/) {
  return node.graph->add(Op::Resize, {g[0]}, node.attributes).output();
}

Value warp_grad(const Node& node, Given g, int position) {
  if (position == 1) return {};
  Warping warping = node.get<Warping>();
  warping.fill_value = 0;
  return graph::warp(g[0], node.inputs[1], warping);
}

}  // namespace tahr::graph::gradient_rules
