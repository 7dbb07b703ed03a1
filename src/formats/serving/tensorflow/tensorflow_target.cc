#include "formats/serving/tensorflow/tensorflow_target.h"

#include <algorithm>

namespace tahr::formats::serving {
namespace {

NodeAttributes gather_types(const Ref& x, const Ref& indices) {
  return NodeAttributes()
      .type("Tparams", x.element)
      .type("Tindices", indices.element)
      .type("Taxis", kInt32);
}

}  // namespace

Ref TensorFlowTarget::placeholder(const std::string& name, Element element, const Shape& shape) {
  const Message attributes = NodeAttributes().type("dtype", element).shape("shape", shape);
  return {this, add({"Placeholder", {}, attributes}, name).name, element};
}

Ref TensorFlowTarget::named(const Ref& x, const std::string& name) {
  const Message attributes = NodeAttributes().type("T", x.element);
  return {this, add({"Identity", {x.name}, attributes}, name).name, x.element};
}

Ref TensorFlowTarget::store(const Tensor& tensor, const std::string& weight_name) {
  const Element element = element_of(tensor.dtype());
  if (weight_name.empty() || !has_variables_) {
    return add("Const", {}, element, NodeAttributes().numbers(element, tensor));
  }
  // Variables with one shared name are one variable.
  const std::string shared_name = claim(plain_name(weight_name) + "/variable");
  const Message attributes = NodeAttributes()
                                 .type("dtype", element)
                                 .shape("shape", tensor.shape())
                                 .text("shared_name", shared_name);
  const Operation& handle =
      add({.op = "VarHandleOp", .attributes = attributes, .value = tensor}, weight_name);
  const Message type = NodeAttributes().type("dtype", element);
  return {this, add({"ReadVariableOp", {handle.name}, type}, handle.name + "/read").name, element};
}

Ref TensorFlowTarget::add_like_first(std::string_view op, const Refs& inputs,
                                     NodeAttributes attributes) {
  return add(op, inputs, inputs[0].element, attributes.type("T", inputs[0].element));
}

Ref TensorFlowTarget::count(const Ref& start, const Ref& limit, const Ref& step) {
  return add("Range", {start, limit, step}, kInt32, NodeAttributes().type("Tidx", kInt32));
}

// With oneDNN, TensorFlow 2.22 fuses a convolution, its bias, a residual sum and an activation. It
// then loses LeakyRelu's slope, and has no kernel for Mish, which it finds by its Softplus.
bool TensorFlowTarget::is_safe(const Function& function, const Ref& x) const {
  if (function != kLeakyRelu && function != kSoftplus) return true;
  const Operation* source = listing().producer_of(x.name);
  return source != nullptr && source->op == "BiasAdd";
}

Ref TensorFlowTarget::apply(const Function& function, const Refs& operands,
                            std::optional<float> alpha) {
  // With oneDNN, TensorFlow also takes maximum(x, x * a) for a LeakyRelu, which it is not if a > 1.
  const auto is_made_from = [&](const Ref& result, const Ref& x) {
    const Operation* source = listing().producer_of(result.name);
    return source != nullptr && std::ranges::count(source->inputs, x.name) > 0;
  };
  if (function == kMaximum &&
      (is_made_from(operands[0], operands[1]) || is_made_from(operands[1], operands[0]))) {
    return where(call(kGreater, operands[0], operands[1]), operands[0], operands[1]);
  }
  NodeAttributes attributes;
  attributes.type("T", operands[function == kSelect ? 1 : 0].element);
  if (alpha) attributes.real("alpha", *alpha);
  return add(function.tensorflow, operands, result_of(function, operands), attributes);
}

Ref TensorFlowTarget::cast(const Ref& x, Element element) {
  if (x.element == element) return x;
  return add("Cast", {x}, element, NodeAttributes().type("SrcT", x.element).type("DstT", element));
}

Length TensorFlowTarget::length(const Ref& x, int axis) {
  const Ref shape = add("Shape", {x}, kInt32, NodeAttributes().type("T", x.element));
  return Length(slice(shape, 0, axis, axis + 1, 1));
}

Ref TensorFlowTarget::transpose(const Ref& x, const graph::Axes& permutation) {
  return add_like_first("Transpose", {x, lengths({permutation.begin(), permutation.end()})});
}

Ref TensorFlowTarget::concat(const Refs& parts, int axis) {
  Refs inputs = parts;
  inputs.push_back(index(axis));
  return add_like_first("ConcatV2", inputs, NodeAttributes().integer("N", std::ssize(parts)));
}

Ref TensorFlowTarget::gather(const Ref& x, const Ref& indices, int axis) {
  return add("GatherV2", {x, indices, index(axis)}, x.element, gather_types(x, indices));
}

Ref TensorFlowTarget::slice(const Ref& x, int axis, const Length& start, const Length& stop,
                            int64_t step) {
  const auto after = [&](int64_t of_earlier_axes, const Length& own) {
    Lengths all(axis, of_earlier_axes);
    all.push_back(own);
    return lengths(all);
  };
  const int64_t earlier_axes = (int64_t{1} << axis) - 1;
  return add_like_first("StridedSlice", {x, after(0, start), after(0, stop), after(1, step)},
                        NodeAttributes()
                            .type("Index", kInt32)
                            .integer("begin_mask", earlier_axes)
                            .integer("end_mask", earlier_axes));
}

Ref TensorFlowTarget::pad(const Ref& x, const std::vector<Margins>& margins, const Ref& filling) {
  Lengths sides;
  for (const auto& [before, after] : margins) sides.insert(sides.end(), {before, after});
  const Ref pairs = reshape(lengths(sides), {std::ssize(margins), 2});
  return filling ? add_like_first("PadV2", {x, pairs, filling}) : add_like_first("Pad", {x, pairs});
}

Ref TensorFlowTarget::reduce(const Function& function, const Ref& x, int /*rank*/,
                             const graph::Axes& axes) {
  return add_like_first(function.tensorflow, {x, lengths({axes.begin(), axes.end()})},
                        NodeAttributes().flag("keep_dims", true));
}

Ref TensorFlowTarget::running_sum(const Ref& x, int axis) {
  return add_like_first("Cumsum", {x, index(axis)});
}

Ref TensorFlowTarget::argmax(const Ref& x, int axis) {
  return add("ArgMax", {x, index(axis)}, kInt32,
             NodeAttributes().type("T", x.element).type("output_type", kInt32));
}

Ref TensorFlowTarget::top_k(const Ref& x, int64_t k) {
  const Message attributes = NodeAttributes().type("T", x.element);
  return {this, add({"TopKV2", names_of({x, index(k)}), attributes, 2}).output(1), kInt32};
}

Ref TensorFlowTarget::take_along(const Ref& x, const Ref& indices, int last_axis) {
  return add("GatherV2", {x, indices, index(last_axis)}, x.element,
             gather_types(x, indices).integer("batch_dims", last_axis));
}

Ref TensorFlowTarget::finish(const Ref& x, const Epilogue& epilogue) {
  const Ref y = epilogue.bias ? add_like_first("BiasAdd", {x, epilogue.bias}) : x;
  return epilogue.activation ? call(*epilogue.activation, y) : y;
}

Ref TensorFlowTarget::product(const Ref& x, int64_t depth, const Ref& matrix, const Lengths& shape,
                              const Epilogue& epilogue) {
  const bool is_flat = shape.size() == 2;
  const Ref rows = is_flat ? x : reshape(x, {kWhatIsLeft, depth});
  const Ref y = finish(add_like_first("MatMul", {rows, matrix}), epilogue);
  return is_flat ? y : reshape(y, shape);
}

Ref TensorFlowTarget::resize(const Ref& x, graph::Interpolation interpolation,
                             const Lengths& extent, std::array<int64_t, 2> /*factors*/) {
  const bool is_linear = interpolation == graph::Interpolation::Linear;
  return add_like_first(is_linear ? "ResizeBilinear" : "ResizeNearestNeighbor",
                        {x, lengths(extent)}, NodeAttributes().flag("half_pixel_centers", true));
}

}  // namespace tahr::formats::serving
