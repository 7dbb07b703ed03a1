#include "backend/xla/hlo/ops.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <span>

namespace tahr::backend::xla::hlo {
namespace {

std::string commas(const std::vector<int64_t>& values) {
  return fmt::format("{}", fmt::join(values, ", "));
}

Array emit(std::string_view op, const Arrays& operands, const Type& type,
           std::string_view attributes = {}, const std::vector<Region>& regions = {}) {
  return operands[0].code().emit(fmt::format("stablehlo.{}", op), operands, {type}, attributes,
                                 regions)[0];
}

Array literal(Code& code, const Type& type, std::string_view elements) {
  return code.emit("stablehlo.constant", {}, {type},
                   fmt::format("value = dense<{}> : {}", elements, to_string(type)))[0];
}

Array scalar_like(Array like, double value) {
  return filled(like.code(), {like.element(), {}}, value);
}

Shape common_shape(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  for (size_t back = 1; back <= b.size(); ++back) {
    a[a.size() - back] = std::max(a[a.size() - back], b[b.size() - back]);
  }
  return a;
}

// Both operands as arrays of one shape, to which `least` broadcasts too.
Arrays matched(Operand a, Operand b, const Shape& least = {}) {
  const Array left = a.array ? a.array : scalar_like(b.array, a.number);
  const Array right = b.array ? b.array : scalar_like(a.array, b.number);
  const Shape shape = common_shape(common_shape(left.shape(), right.shape()), least);
  return {broadcast(left, shape), broadcast(right, shape)};
}

Shape without(const Shape& shape, const Axes& axes) {
  Shape kept;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (std::ranges::count(axes, axis) == 0) kept.push_back(shape[axis]);
  }
  return kept;
}

Array reduce(Array x, const Axes& axes, std::string_view op, double identity) {
  if (axes.empty()) return x;
  return emit("reduce", {x, scalar_like(x, identity)}, {x.element(), without(x.shape(), axes)},
              "dimensions = " + array_attribute(axes), {combiner(op, x.element())});
}

Arrays step_origin(Array sequences, Array place) {
  Arrays origin(sequences.rank(), scalar_like(place, 0));
  origin[1] = place;
  return origin;
}

std::string precision_attribute(Arithmetic arithmetic) {
  constexpr std::array kNames = {"HIGHEST", "DEFAULT", "HIGH", "DEFAULT"};
  return fmt::format("precision_config = [#stablehlo<precision {0}>, #stablehlo<precision {0}>]",
                     kNames[static_cast<int>(arithmetic)]);
}

Element factor_element(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::BFloat16 ? Element::BFloat16 : Element::Float32;
}

}  // namespace

Axes axes_from(int64_t first, int64_t count) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

std::string array_attribute(const std::vector<int64_t>& values) {
  return fmt::format("array<i64{}{}>", values.empty() ? "" : ": ", commas(values));
}

Array constant(Code& code, const Tensor& tensor) {
  const std::span bytes(static_cast<const uint8_t*>(tensor.data()), tensor.byte_size());
  return literal(code, {element_of(tensor.dtype()), tensor.shape()},
                 fmt::format("\"0x{:02X}\"", fmt::join(bytes, "")));
}

Array filled(Code& code, const Type& type, double value) {
  const std::string text =
      type.element == Element::Float32
          ? fmt::format("0x{:08X}", std::bit_cast<uint32_t>(static_cast<float>(value)))
          : std::to_string(static_cast<int64_t>(value));
  return broadcast(literal(code, {type.element, {}}, text), type.shape);
}

Array filled_like(Array like, double value) { return filled(like.code(), like.type(), value); }

Array iota(Code& code, const Type& type, int axis) {
  return code.emit("stablehlo.iota", {}, {type}, fmt::format("iota_dimension = {} : i64", axis))[0];
}

Array unary(std::string_view op, Array x) { return emit(op, {x}, x.type()); }

Array binary(std::string_view op, Operand a, Operand b) {
  const Arrays operands = matched(a, b);
  return emit(op, operands, operands[0].type());
}

Array operator+(Operand a, Operand b) { return binary("add", a, b); }
Array operator-(Operand a, Operand b) { return binary("subtract", a, b); }
Array operator*(Operand a, Operand b) { return binary("multiply", a, b); }
Array operator/(Operand a, Operand b) { return binary("divide", a, b); }

Array compare(Operand a, std::string_view direction, Operand b) {
  const Arrays operands = matched(a, b);
  return emit("compare", operands, {Element::Bool, operands[0].shape()},
              fmt::format("comparison_direction = #stablehlo<comparison_direction {}>", direction));
}

Array select(Array condition, Operand then, Operand otherwise) {
  const Arrays sides = matched(then, otherwise, condition.shape());
  return emit("select", {broadcast(condition, sides[0].shape()), sides[0], sides[1]},
              sides[0].type());
}

Array indicator(Array condition) { return convert(condition, Element::Float32); }

Array clamp(Array x, double low, double high) {
  return binary("minimum", binary("maximum", x, low), high);
}

Array convert(Array x, Element element) {
  return x.element() == element ? x : emit("convert", {x}, {element, x.shape()});
}

Array bitcast(Array x, Element element) {
  return x.element() == element ? x : emit("bitcast_convert", {x}, {element, x.shape()});
}

Array reshape(Array x, const Shape& shape) {
  return x.shape() == shape ? x : emit("reshape", {x}, {x.element(), shape});
}

Array broadcast(Array x, const Shape& shape) {
  return broadcast(x, shape, axes_from(std::ssize(shape) - x.rank(), x.rank()));
}

Array broadcast(Array x, const Shape& shape, const Axes& axes) {
  if (x.shape() == shape) return x;
  return emit("broadcast_in_dim", {x}, {x.element(), shape},
              "broadcast_dimensions = " + array_attribute(axes));
}

Array transpose(Array x, const Axes& permutation) {
  Shape shape;
  for (const int64_t axis : permutation) shape.push_back(x.shape()[axis]);
  return emit("transpose", {x}, {x.element(), shape},
              "permutation = " + array_attribute(permutation));
}

Array concat(const Arrays& parts, int axis) {
  if (parts.size() == 1) return parts[0];
  Type type = parts[0].type();
  type.shape[axis] = 0;
  for (const Array part : parts) type.shape[axis] += part.shape()[axis];
  return emit("concatenate", parts, type, fmt::format("dimension = {} : i64", axis));
}

Array slice(Array x, int axis, int64_t begin, int64_t end, int64_t stride) {
  Type type = x.type();
  type.shape[axis] = (end - begin + stride - 1) / stride;
  if (type == x.type()) return x;
  Shape starts(x.rank(), 0);
  Shape limits = x.shape();
  Shape strides(x.rank(), 1);
  starts[axis] = begin;
  limits[axis] = end;
  strides[axis] = stride;
  return emit(
      "slice", {x}, type,
      fmt::format("start_indices = {}, limit_indices = {}, strides = {}", array_attribute(starts),
                  array_attribute(limits), array_attribute(strides)));
}

Array pad(Array x, int axis, int64_t before, int64_t after, double value) {
  if (before == 0 && after == 0) return x;
  Type type = x.type();
  type.shape[axis] += before + after;
  const auto only = [&](int64_t amount) {
    Shape amounts(x.rank(), 0);
    amounts[axis] = amount;
    return array_attribute(amounts);
  };
  return emit("pad", {x, scalar_like(x, value)}, type,
              fmt::format("edge_padding_low = {}, edge_padding_high = {}, interior_padding = {}",
                          only(before), only(after), only(0)));
}

Array reverse(Array x, const Axes& axes) {
  return emit("reverse", {x}, x.type(), "dimensions = " + array_attribute(axes));
}

Array read_steps(Array sequences, Array first, int64_t count) {
  Type type = sequences.type();
  type.shape[1] = count;
  Arrays operands = step_origin(sequences, first);
  operands.insert(operands.begin(), sequences);
  return emit("dynamic_slice", operands, type, "slice_sizes = " + array_attribute(type.shape));
}

Array write_steps(Array sequences, Array first, Array steps) {
  Arrays operands = step_origin(sequences, first);
  operands.insert(operands.begin(), {sequences, steps});
  return emit("dynamic_update_slice", operands, sequences.type());
}

Array read_step(Array sequences, Array place) {
  return reshape(read_steps(sequences, place, 1), without(sequences.shape(), {1}));
}

Array write_step(Array sequences, Array place, Array step) {
  Shape shape = sequences.shape();
  shape[1] = 1;
  return write_steps(sequences, place, reshape(step, shape));
}

Array gather(Array x, int axis, Array indices) {
  Shape sizes = x.shape();
  sizes[axis] = 1;
  Shape shape = without(x.shape(), {axis});
  shape.insert(shape.begin() + axis, indices.shape().begin(), indices.shape().end());
  const Axes offsets = without(axes_from(0, std::ssize(shape)), axes_from(axis, indices.rank()));
  return emit("gather", {x, indices}, {x.element(), shape},
              fmt::format("dimension_numbers = #stablehlo.gather<offset_dims = [{0}], "
                          "collapsed_slice_dims = [{1}], start_index_map = [{1}], "
                          "index_vector_dim = {2}>, slice_sizes = {3}",
                          commas(offsets), axis, indices.rank(), array_attribute(sizes)));
}

Array scatter_add(Array rows, Array indices, int64_t count) {
  return scatter_add(filled(rows.code(), {rows.element(), {count, rows.shape().back()}}, 0), rows,
                     indices);
}

Array scatter_add(Array sums, Array rows, Array indices) {
  return emit("scatter", {sums, indices, rows}, sums.type(),
              fmt::format("scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = "
                          "[{0}], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], "
                          "index_vector_dim = {0}>",
                          indices.rank()),
              {combiner("add", rows.element())});
}

Region combiner(std::string_view op, Element element) {
  return {{{element, {}}, {element, {}}},
          [op](const Arrays& pair) { return Arrays{binary(op, pair[0], pair[1])}; }};
}

Array sum(Array x, const Axes& axes) { return reduce(x, axes, "add", 0); }

Array max(Array x, const Axes& axes) {
  return reduce(x, axes, "maximum", x.element() == Element::Int32 ? double{INT32_MIN} : -INFINITY);
}

Array min(Array x, const Axes& axes) {
  return reduce(x, axes, "minimum", x.element() == Element::Int32 ? double{INT32_MAX} : INFINITY);
}

Array all_reduce(Array x, int64_t devices) {
  if (devices == 1) return x;
  return emit("all_reduce", {x}, x.type(),
              fmt::format("replica_groups = dense<[[{}]]> : tensor<1x{}xi64>",
                          commas(axes_from(0, devices)), devices),
              {combiner("add", x.element())});
}

Arrays repeat(int64_t count, const Arrays& state,
              const std::function<Arrays(Array turn, const Arrays& state)>& body) {
  Code& code = state[0].code();
  Arrays operands = state;
  operands.push_back(filled(code, {Element::Int32, {}}, 0));
  std::vector<Type> types;
  for (const Array operand : operands) types.push_back(operand.type());
  const auto goes_on = [&](const Arrays& now) {
    return Arrays{compare(now.back(), "LT", static_cast<double>(count))};
  };
  const auto take_turn = [&](const Arrays& now) {
    Arrays next = body(now.back(), {now.begin(), now.end() - 1});
    next.push_back(now.back() + 1);
    return next;
  };
  Arrays last =
      code.emit("stablehlo.while", operands, types, {}, {{types, goes_on}, {types, take_turn}});
  last.pop_back();
  return last;
}

Array dot(Array a, Array b, const Contraction& contraction, Arithmetic arithmetic) {
  Shape shape = without(a.shape(), contraction.left);
  const Shape rest = without(b.shape(), contraction.right);
  shape.insert(shape.end(), rest.begin() + contraction.stacked, rest.end());
  const Element factors = factor_element(arithmetic);
  return emit("dot_general", {convert(a, factors), convert(b, factors)}, {Element::Float32, shape},
              fmt::format("dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [{0}], "
                          "rhs_batching_dimensions = [{0}], lhs_contracting_dimensions = [{1}], "
                          "rhs_contracting_dimensions = [{2}]>, {3}",
                          commas(axes_from(0, contraction.stacked)), commas(contraction.left),
                          commas(contraction.right), precision_attribute(arithmetic)));
}

Array convolve(Array x, Array filter, const Convolution& how, const Shape& result,
               Arithmetic arithmetic) {
  const auto both = [](const Convolution::Pair& pair) {
    return array_attribute({pair[0], pair[1]});
  };
  const std::string attributes = fmt::format(
      "dimension_numbers = #stablehlo.conv<{}>, window_strides = {}, padding = dense<[[{}, {}], "
      "[{}, {}]]> : tensor<2x2xi64>, lhs_dilation = {}, rhs_dilation = {}, feature_group_count = "
      "{} : i64, batch_group_count = {} : i64, {}",
      how.axes, both(how.strides), how.before[0], how.after[0], how.before[1], how.after[1],
      both(how.input_dilations), both(how.filter_dilations), how.feature_groups, how.batch_groups,
      precision_attribute(arithmetic));
  // cuDNN's result has its operands' type.
  const Element factors = factor_element(arithmetic);
  return convert(emit("convolution", {convert(x, factors), convert(filter, factors)},
                      {factors, result}, attributes),
                 Element::Float32);
}

}  // namespace tahr::backend::xla::hlo
