#include <algorithm>
#include <numeric>

#include "core/fail.h"
#include "graph/image_ops.h"
#include "graph/lengths.h"
#include "graph/op_table.h"

namespace tahr::graph::shape_rules {
namespace {

using Types = std::vector<Type>;

void require(bool holds, const Node& node, std::string_view expectation) {
  if (holds) return;
  std::string got;
  for (const Value input : node.inputs) {
    if (!got.empty()) got += " and ";
    if (input.type().dtype != DType::Float32) got.append(to_string(input.type().dtype)) += ' ';
    got += tahr::to_string(input.shape());
  }
  reject("{} needs {}, got {}", to_string(node.op), expectation, got);
}

bool is_float(Value value) { return value.type().dtype == DType::Float32; }
bool all_float(const Node& node) { return std::ranges::all_of(node.inputs, is_float); }

void require_inner_axis(const Node& node, int64_t axis) {
  const Value x = node.inputs[0];
  require(axis >= (x.batched() ? 1 : 0) && axis < x.rank(), node,
          fmt::format("an axis {} that is not the batch's", axis));
}

Shape broadcast_shapes(const Node& node, Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  const size_t offset = a.size() - b.size();
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& length = a[offset + i];
    require(b[i] != kBatch || offset == 0, node, "batches of the same rank");
    require(length == 1 || b[i] == 1 || may_equal(length, b[i]), node, "shapes that broadcast");
    if (length == 1 || (length == kUnknown && b[i] != 1)) length = b[i];
  }
  return a;
}

Shape common_shape(const Node& node) {
  Shape shape;
  for (const Value input : node.inputs) shape = broadcast_shapes(node, shape, input.shape());
  return shape;
}

Shape slide(const Node& node, int64_t channels) {
  const auto& window = node.get<Window>();
  Shape shape = node.inputs[0].shape();
  const int axes = window_axes(shape);
  for (int axis = 0; axis < axes; ++axis) {
    require(window.size[axis] > 0 && window.strides[axis] > 0 && window.dilations[axis] > 0, node,
            "a positive window, stride and dilation");
    const bool takes_zeros = node.op == Op::Conv && window.padding == Padding::Valid;
    const auto [least, most] = std::minmax(window.before[axis], window.after[axis]);
    require(least >= 0 && most < (takes_zeros ? window.reach(axis) : 1), node,
            "less padding than its window spans");
    int64_t& length = shape[shape.size() - 1 - axes + axis];
    if (length == kUnknown) continue;
    length = window.output_length(axis, length);
    require(length > 0, node,
            fmt::format("an image that its {}x{} window fits in", window.size[0], window.size[1]));
  }
  require(axes == 2 || window.size[1] == 1, node, "images for a window with a width");
  shape.back() = channels;
  return shape;
}

void require_images(const Node& node) {
  require(all_float(node) && node.inputs[0].batched() && node.inputs[0].rank() >= 3, node,
          "a batch of sequences or images, with channels");
}

Types product(const Node& node, int contracted_axis) {
  const Value x = node.inputs[0];
  const Value w = node.inputs[1];
  require(all_float(node) && x.rank() >= 2 && w.rank() == 2 && !w.batched() &&
              x.shape().back() == w.shape()[contracted_axis],
          node, "rows as long as the matrix's side");
  Type type = x.type();
  type.shape.back() = w.shape()[1 - contracted_axis];
  return {type};
}

}  // namespace

Types stated(const Node& node, const Type& stated) {
  require(stated.dtype == DType::Float32 || stated.dtype == DType::Int32, node, "float32 or int32");
  for (size_t axis = 0; axis < stated.shape.size(); ++axis) {
    const int64_t length = stated.shape[axis];
    if (length <= 0 && length != kUnknown && (length != kBatch || axis > 0)) {
      reject("axis {} of the shape {} has length {}", axis, tahr::to_string(stated.shape), length);
    }
  }
  return {stated};
}

Types elementwise(const Node& node, const Type& /*stated*/) {
  require(all_float(node), node, "float32");
  return {{DType::Float32, common_shape(node)}};
}

Types arithmetic(const Node& node, const Type& /*stated*/) {
  const DType dtype = node.inputs[0].type().dtype;
  require(node.inputs.back().type().dtype == dtype, node, "operands of one type");
  return {{dtype, common_shape(node)}};
}

Types quotient(const Node& node, const Type& stated) {
  require(!is_float(node.inputs[0]), node, "int32");
  return arithmetic(node, stated);
}

Types comparison(const Node& node, const Type& stated) {
  return {{DType::Float32, arithmetic(node, stated)[0].shape}};
}

Types select(const Node& node, const Type& /*stated*/) {
  const DType dtype = node.inputs[1].type().dtype;
  require(is_float(node.inputs[0]) && node.inputs[2].type().dtype == dtype, node,
          "a float32 condition, and branches of one type");
  return {{dtype, common_shape(node)}};
}

Types same(const Node& node, const Type& /*stated*/) { return {node.inputs[0].type()}; }

Types cast(const Node& node, const Type& to) {
  return stated(node, {to.dtype, node.inputs[0].shape()});
}

Types reshape(const Node& node, const Type& to) {
  const Value x = node.inputs[0];
  Types types = stated(node, {x.type().dtype, to.shape});
  require(x.batched() == to.batched() &&
              (!is_known(x.shape()) || !is_known(to.shape) || x.type().size() == to.size()),
          node, "as many elements as " + tahr::to_string(to.shape));
  return types;
}

Types broadcast(const Node& node, const Type& to) {
  const Value x = node.inputs[0];
  require(broadcast_shapes(node, x.shape(), to.shape) == to.shape, node,
          "a shape that broadcasts to " + tahr::to_string(to.shape));
  return stated(node, {x.type().dtype, to.shape});
}

Types transpose(const Node& node, const Type& /*stated*/) {
  const Value x = node.inputs[0];
  const auto& permutation = node.get<Axes>();
  Axes identity(x.rank());
  std::iota(identity.begin(), identity.end(), 0);
  require(
      std::ranges::is_permutation(permutation, identity) && (!x.batched() || permutation[0] == 0),
      node, "a permutation of the axes that leaves the batch first");
  Type type = x.type();
  for (int axis = 0; axis < x.rank(); ++axis) type.shape[axis] = x.shape()[permutation[axis]];
  return {type};
}

Types concat(const Node& node, const Type& /*stated*/) {
  const int64_t joined = node.get<int64_t>();
  require_inner_axis(node, joined);
  Type type = node.inputs[0].type();
  type.shape[joined] = 0;
  for (const Value part : node.inputs) {
    require(part.shape().size() == type.shape.size() && part.type().dtype == type.dtype, node,
            "parts of one rank and type");
    for (int axis = 0; axis < part.rank(); ++axis) {
      int64_t& length = type.shape[axis];
      const int64_t other = part.shape()[axis];
      if (axis == joined) {
        require(other != kBatch, node, "parts that are all batches or none");
        length = length == kUnknown || other == kUnknown ? kUnknown : length + other;
      } else {
        require(may_equal(length, other), node, fmt::format("parts alike but for axis {}", joined));
        length = std::max(length, other);
      }
    }
  }
  return {type};
}

Types slice(const Node& node, const Type& /*stated*/) {
  const auto& [axis, begin, end] = node.get<Range>();
  require_inner_axis(node, axis);
  Type type = node.inputs[0].type();
  require(begin >= 0 && begin < end && (end <= type.shape[axis] || type.shape[axis] == kUnknown),
          node, fmt::format("elements {} to {} on axis {}", begin, end, axis));
  type.shape[axis] = end - begin;
  return {type};
}

Types pad(const Node& node, const Type& to) {
  const auto& [axis, begin, end] = node.get<Range>();
  require_inner_axis(node, axis);
  require(begin >= 0 && end <= to.shape[axis], node, "padding that is not negative");
  return {to};
}

Types reverse(const Node& node, const Type& /*stated*/) {
  require_inner_axis(node, node.get<int64_t>());
  return {node.inputs[0].type()};
}

Types reduce(const Node& node, const Type& /*stated*/) {
  Type type = node.inputs[0].type();
  for (const int axis : node.get<Axes>()) {
    if (node.op == Op::Max || !all_float(node) || axis > 0) require_inner_axis(node, axis);
    type.shape[axis] = 1;
  }
  return {type};
}

Types moments(const Node& node, const Type& /*stated*/) {
  const Value x = node.inputs[0];
  require(is_float(x) && x.batched() && x.rank() >= 2, node, "a batch with a channel axis");
  const Type channels = {DType::Float32, {x.shape().back()}};
  return {channels, channels};
}

Types all_reduce(const Node& node, const Type& /*stated*/) {
  require(all_float(node) && !node.inputs[0].batched(), node, "float32 that is not a batch");
  return {node.inputs[0].type()};
}

Types softmax(const Node& node, const Type& /*stated*/) {
  require(all_float(node), node, "float32");
  require_inner_axis(node, node.inputs[0].rank() - 1);
  return {node.inputs[0].type()};
}

Types argmax(const Node& node, const Type& stated) {
  Shape shape = softmax(node, stated)[0].shape;
  shape.pop_back();
  return {{DType::Int32, shape}};
}

Types top_k(const Node& node, const Type& /*stated*/) {
  require_inner_axis(node, node.inputs[0].rank() - 1);
  const int64_t k = node.get<int64_t>();
  Shape shape = node.inputs[0].shape();
  require(k > 0 && (k <= shape.back() || shape.back() == kUnknown), node,
          fmt::format("k = {} to be from 1 to the length of the last axis", k));
  shape.back() = k;
  return {{DType::Int32, shape}};
}

Types one_hot(const Node& node, const Type& to) {
  require(!is_float(node.inputs[0]), node, "int32 indices");
  return stated(node, to);
}

Types gather(const Node& node, const Type& /*stated*/) {
  const Value table = node.inputs[0];
  const Value indices = node.inputs[1];
  require(table.rank() == 2 && !table.batched() && !is_float(indices), node,
          "a matrix and int32 indices");
  Shape shape = indices.shape();
  shape.push_back(table.shape()[1]);
  return {{table.type().dtype, shape}};
}

Types take_along(const Node& node, const Type& /*stated*/) {
  const Value x = node.inputs[0];
  const Value indices = node.inputs[1];
  require_inner_axis(node, x.rank() - 1);
  require(
      !is_float(indices) && indices.rank() == x.rank() &&
          std::equal(x.shape().begin(), x.shape().end() - 1, indices.shape().begin(), may_equal),
      node, "int32 indices with the same leading axes");
  return {{x.type().dtype, indices.shape()}};
}

Types random_uniform(const Node& node, const Type& to) {
  require(node.inputs[0].type() == Type{DType::Int32, {kBatch, 2}} && to.batched(), node,
          "two int32 keys for each row of a batch");
  return stated(node, to);
}

Types matmul(const Node& node, const Type& /*stated*/) { return product(node, 0); }

Types matmul_input_grad(const Node& node, const Type& /*stated*/) { return product(node, 1); }

Types matmul_weight_grad(const Node& node, const Type& /*stated*/) {
  return {{DType::Float32, {node.inputs[0].shape().back(), node.inputs[1].shape().back()}}};
}

Types batch_matmul(const Node& node, const Type& /*stated*/) {
  constexpr std::string_view kExpectation = "two equal stacks of float32 matrices that fit";
  const auto common = [&](int64_t a, int64_t b) {
    require(may_equal(a, b), node, kExpectation);
    return std::max(a, b);
  };
  Shape a = node.inputs[0].shape();
  Shape b = node.inputs[1].shape();
  const size_t rank = a.size();
  require(all_float(node) && b.size() == rank && rank >= 3, node, kExpectation);
  if (node.get<Transposes>().a) std::swap(a[rank - 2], a[rank - 1]);
  if (node.get<Transposes>().b) std::swap(b[rank - 2], b[rank - 1]);
  common(a[rank - 1], b[rank - 2]);
  for (size_t axis = 0; axis + 2 < rank; ++axis) a[axis] = common(a[axis], b[axis]);
  a.back() = b.back();
  return {{DType::Float32, a}};
}

Types conv(const Node& node, const Type& /*stated*/) {
  require_images(node);
  const Value filter = node.inputs[1];
  const Shape& input = node.inputs[0].shape();
  require(filter.rank() == window_axes(input) + 2 && !filter.batched(), node,
          "a filter with as many axes as the image");
  const int64_t depth = filter.shape()[filter.rank() - 2];
  const int64_t filters = filter.shape().back();
  require(input.back() > 0 && input.back() % depth == 0 && filters % (input.back() / depth) == 0,
          node, "a filter with the image's channels, or an equal group of them");
  return {{DType::Float32, slide(node, filters)}};
}

Types max_pool(const Node& node, const Type& /*stated*/) {
  require_images(node);
  require(node.get<Window>().dilations == Window().dilations, node, "a window with no dilation");
  const Shape shape = slide(node, node.inputs[0].shape().back());
  return {{DType::Float32, shape}, {DType::Int32, shape}};
}

Types resize(const Node& node, const Type& /*stated*/) {
  const auto& resampling = node.get<Resampling>();
  require(all_float(node) && node.inputs[0].batched(), node, "a batch of float32");
  require_inner_axis(node, resampling.axis);
  require(resampling.length >= 0 && resampling.factor > 0, node, "a positive size");
  Type type = node.inputs[0].type();
  int64_t& length = type.shape[resampling.axis];
  if (length != kUnknown) length *= resampling.factor;
  if (resampling.length > 0) length = resampling.length;
  return {type};
}

Types warp(const Node& node, const Type& /*stated*/) {
  require(all_float(node) && node.inputs[0].batched() && node.inputs[0].rank() == 4 &&
              node.inputs[1].shape() == Shape{kBatch, kMotionSize},
          node, "a batch of images, and a motion for each");
  return {node.inputs[0].type()};
}

}  // namespace tahr::graph::shape_rules
