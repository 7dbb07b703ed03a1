#include "formats/serving/onnx/onnx_target.h"

#include <limits>

#include "graph/ops.h"

namespace tahr::formats::serving {
namespace {

// The fields of onnx.proto.
namespace attribute {
enum { kName = 1, kF, kI, kS, kG = 6, kFloats, kInts, kStrings, kType = 20 };
enum { kIsFloat = 1, kIsInt, kIsString, kIsGraph = 5, kIsFloats, kIsInts, kIsStrings };
}  // namespace attribute
namespace node {
enum { kInput = 1, kOutput, kName, kOpType, kAttribute };
}
namespace tensor {
enum { kDims = 1, kDataType, kName = 8, kRawData };
}
constexpr int kGraphNode = 1;
constexpr int kGraphInitializer = 5;

/// The part of a window's pair that is in use.
std::vector<int64_t> for_axes(const Sliding& sliding, const std::array<int64_t, 2>& pair) {
  return {pair.begin(), pair.begin() + sliding.axes()};
}

/// Optional inputs at the end of a list are left out.
Refs given(Refs inputs) {
  while (!inputs.back()) inputs.pop_back();
  return inputs;
}

Ref activated(const Ref& x, const Epilogue& epilogue) {
  return epilogue.activation ? call(*epilogue.activation, x) : x;
}

}  // namespace

OnnxTarget::Attributes& OnnxTarget::Attributes::put(std::string_view name, int type,
                                                    const Message& value) {
  fields_.message(
      node::kAttribute,
      Message().text(attribute::kName, name).merge(value).integer(attribute::kType, type));
  return *this;
}

auto OnnxTarget::Attributes::integer(std::string_view name, int64_t value) -> Attributes& {
  return put(name, attribute::kIsInt, Message().integer(attribute::kI, value));
}

auto OnnxTarget::Attributes::integers(std::string_view name, const std::vector<int64_t>& values)
    -> Attributes& {
  Message all;
  for (const int64_t value : values) all.integer(attribute::kInts, value);
  return put(name, attribute::kIsInts, all);
}

auto OnnxTarget::Attributes::real(std::string_view name, float value) -> Attributes& {
  return put(name, attribute::kIsFloat, Message().real(attribute::kF, value));
}

auto OnnxTarget::Attributes::reals(std::string_view name, const std::vector<float>& values)
    -> Attributes& {
  Message all;
  for (const float value : values) all.real(attribute::kFloats, value);
  return put(name, attribute::kIsFloats, all);
}

auto OnnxTarget::Attributes::text(std::string_view name, std::string_view value) -> Attributes& {
  return put(name, attribute::kIsString, Message().text(attribute::kS, value));
}

auto OnnxTarget::Attributes::texts(std::string_view name,
                                   const std::vector<std::string_view>& values) -> Attributes& {
  Message all;
  for (const std::string_view value : values) all.text(attribute::kStrings, value);
  return put(name, attribute::kIsStrings, all);
}

auto OnnxTarget::Attributes::graph(std::string_view name, const Message& value) -> Attributes& {
  return put(name, attribute::kIsGraph, Message().message(attribute::kG, value));
}

Message OnnxTarget::graph_of(const std::vector<const Operation*>& operations,
                             const PutElements& put) {
  Message graph;
  for (const Operation* operation : operations) {
    Message entry;
    if (const Tensor& value = operation->value) {
      for (const int64_t length : value.shape()) entry.integer(tensor::kDims, length);
      entry.integer(tensor::kDataType, element_of(value.dtype()).onnx);
      entry.text(tensor::kName, operation->name);
      // Shapes must be inside the graph, for readers to infer other shapes.
      constexpr size_t kLargestInside = 1024;
      if (put && value.byte_size() > kLargestInside) {
        put(value, entry);
      } else {
        entry.text(tensor::kRawData, bytes_of(value));
      }
      graph.message(kGraphInitializer, entry);
      continue;
    }
    for (const std::string& input : operation->inputs) entry.text(node::kInput, input);
    for (int i = 0; i < operation->outputs; ++i) entry.text(node::kOutput, operation->output(i));
    entry.text(node::kName, operation->name).text(node::kOpType, operation->op);
    graph.message(kGraphNode, entry.merge(operation->attributes));
  }
  return graph;
}

Message OnnxTarget::renaming(const Ref& x, const std::string& name) {
  const Operation identity = {.op = "Identity", .inputs = {x.name}, .name = name};
  return graph_of({&identity});
}

Ref OnnxTarget::store(const Tensor& tensor, const std::string& weight_name) {
  return {this, add({.op = "constant", .value = tensor}, weight_name).name,
          element_of(tensor.dtype())};
}

Ref OnnxTarget::count(const Ref& start, const Ref& limit, const Ref& step) {
  return add("Range", {start, limit, step}, start.element);
}

Ref OnnxTarget::apply(const Function& function, const Refs& operands, std::optional<float> alpha) {
  Refs inputs = operands;
  if (function == kRelu6) inputs.insert(inputs.end(), {scalar(0, kFloat32), scalar(6, kFloat32)});
  Attributes attributes;
  if (alpha) attributes.real("alpha", *alpha);
  return add(function.onnx, inputs, result_of(function, operands), attributes);
}

Ref OnnxTarget::cast(const Ref& x, Element element) {
  if (x.element == element) return x;
  return add("Cast", {x}, element, Attributes().integer("to", element.onnx));
}

Length OnnxTarget::length(const Ref& x, int axis) {
  return Length(
      add("Shape", {x}, kInt64, Attributes().integer("start", axis).integer("end", axis + 1)));
}

Ref OnnxTarget::transpose(const Ref& x, const graph::Axes& permutation) {
  return add("Transpose", {x}, x.element,
             Attributes().integers("perm", {permutation.begin(), permutation.end()}));
}

Ref OnnxTarget::concat(const Refs& parts, int axis) {
  return add("Concat", parts, parts[0].element, Attributes().integer("axis", axis));
}

Ref OnnxTarget::gather(const Ref& x, const Ref& indices, int axis) {
  return add("Gather", {x, indices}, x.element, Attributes().integer("axis", axis));
}

Ref OnnxTarget::slice(const Ref& x, int axis, const Length& start, const Length& stop,
                      int64_t step) {
  return add("Slice", {x, lengths({start}), lengths({stop}), lengths({axis}), lengths({step})},
             x.element);
}

Ref OnnxTarget::pad(const Ref& x, const std::vector<Margins>& margins, const Ref& filling) {
  Lengths sides;
  for (const Margins& pair : margins) sides.push_back(pair.before);
  for (const Margins& pair : margins) sides.push_back(pair.after);
  return add("Pad", given({x, lengths(sides), filling}), x.element);
}

Ref OnnxTarget::reduce(const Function& function, const Ref& x, int rank, const graph::Axes& axes) {
  // ONNX Runtime's sum of int32 saturates, where Keras's wraps around.
  if (function == kSumOver && x.element == kInt32) {
    return cast(reduce(function, cast(x, kInt64), rank, axes), kInt32);
  }
  // Runtimes have global pooling kernels for their own layouts of images.
  if (x.element == kFloat32 && rank > 2 && axes[0] == 2 && std::ssize(axes) == rank - 2) {
    if (function == kMeanOver) return add("GlobalAveragePool", {x}, kFloat32);
    if (function == kMaximumOver) return add("GlobalMaxPool", {x}, kFloat32);
  }
  return add(function.onnx, {x, lengths({axes.begin(), axes.end()})}, x.element);
}

Ref OnnxTarget::running_sum(const Ref& x, int axis) {
  return add("CumSum", {x, index(axis)}, x.element);
}

Ref OnnxTarget::argmax(const Ref& x, int axis) {
  return cast(add("ArgMax", {x}, kInt64, Attributes().integer("axis", axis).integer("keepdims", 0)),
              kInt32);
}

Ref OnnxTarget::top_k(const Ref& x, int64_t k) {
  const Operation& both = add({.op = "TopK", .inputs = names_of({x, lengths({k})}), .outputs = 2});
  return cast({this, both.output(1), kInt64}, kInt32);
}

Ref OnnxTarget::take_along(const Ref& x, const Ref& indices, int last_axis) {
  return add("GatherElements", {x, indices}, x.element, Attributes().integer("axis", last_axis));
}

Ref OnnxTarget::normalize(const Ref& x, const Ref& scale, const Ref& shift, float epsilon) {
  return add("LayerNormalization", given({x, scale, shift}), kFloat32,
             Attributes().real("epsilon", epsilon));
}

Ref OnnxTarget::product(const Ref& x, int64_t /*depth*/, const Ref& matrix, const Lengths& shape,
                        const Epilogue& epilogue) {
  const Ref& bias = epilogue.bias;
  if (shape.size() == 2 && bias)
    return activated(add("Gemm", {x, matrix, bias}, kFloat32), epilogue);
  const Ref y = add("MatMul", {x, matrix}, kFloat32);
  return activated(bias ? y + bias : y, epilogue);
}

auto OnnxTarget::window_attributes(Ref& x, const Sliding& sliding, float filling) -> Attributes {
  const int axes = sliding.axes();
  Attributes attributes;
  attributes.integers("kernel_shape", for_axes(sliding, sliding.window.size));
  attributes.integers("strides", for_axes(sliding, sliding.window.strides));
  if (sliding.window.dilations != graph::Window().dilations) {
    attributes.integers("dilations", for_axes(sliding, sliding.window.dilations));
  }
  std::vector<Margins> margins(2);
  for (int axis = 0; axis < axes; ++axis) margins.push_back(sliding.margins(axis));
  if (sliding.has_known_margins()) {
    std::vector<int64_t> pads(2 * axes);
    for (int axis = 0; axis < axes; ++axis) {
      pads[axis] = *margins[2 + axis].before.number;
      pads[axes + axis] = *margins[2 + axis].after.number;
    }
    attributes.integers("pads", pads);
  } else if (sliding.needs_padding_first()) {
    x = pad(x, margins, scalar(filling, kFloat32));
  } else {
    attributes.text("auto_pad", "SAME_UPPER");
  }
  return attributes;
}

Ref OnnxTarget::filter_of(graph::Value filter) {
  return fixed(graph::transpose(
      filter, filter.rank() == 3 ? graph::Axes{2, 1, 0} : graph::Axes{3, 2, 0, 1}));
}

Ref OnnxTarget::convolve(const Ref& x, const Sliding& sliding, graph::Value filter,
                         const Epilogue& epilogue) {
  Ref input = x;
  Attributes attributes = window_attributes(input, sliding, 0);
  attributes.integer("group", sliding.channels / filter.shape()[sliding.axes()]);
  return activated(
      add("Conv", given({input, filter_of(filter), epilogue.bias}), kFloat32, attributes),
      epilogue);
}

Ref OnnxTarget::convolve_transposed(const Ref& x, const Sliding& sliding, graph::Value filter,
                                    int64_t channels, std::array<int64_t, 2> tails,
                                    const Epilogue& epilogue) {
  Ref input = x;
  Attributes attributes = window_attributes(input, sliding, 0);
  attributes.integer("group", channels / filter.shape()[sliding.axes()]);
  attributes.integers("output_padding", for_axes(sliding, tails));
  const Refs inputs = given({input, filter_of(filter), epilogue.bias});
  return activated(add("ConvTranspose", inputs, kFloat32, attributes), epilogue);
}

Ref OnnxTarget::pool(const Function& function, const Ref& x, const Sliding& sliding) {
  Ref input = x;
  const Attributes attributes =
      window_attributes(input, sliding, -std::numeric_limits<float>::infinity());
  return add(function == kMeanOver ? "AveragePool" : "MaxPool", {input}, kFloat32, attributes);
}

Ref OnnxTarget::resize(const Ref& x, graph::Interpolation interpolation, const Lengths& extent,
                       std::array<int64_t, 2> factors) {
  Attributes attributes;
  if (interpolation == graph::Interpolation::Linear) {
    attributes.text("mode", "linear");
  } else {
    // For whole factors this equals sampling at the centres, and is the form that runtimes speed
    // up.
    attributes.text("coordinate_transformation_mode", "asymmetric").text("nearest_mode", "floor");
  }
  if (factors[0] > 0 && factors[1] > 0) {
    const Tensor scales = Tensor::of<int64_t>({4}, {1, 1, factors[0], factors[1]});
    return add("Resize", {x, {}, constant(scales.cast(DType::Float32))}, kFloat32, attributes);
  }
  return add("Resize", {x, {}, {}, lengths(extent)}, kFloat32, attributes.integers("axes", {2, 3}));
}

}  // namespace tahr::formats::serving
