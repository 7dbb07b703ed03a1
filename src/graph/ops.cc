#include "graph/ops.h"

#include <algorithm>
#include <numeric>

#include "core/dtype_dispatch.h"
#include "core/fail.h"
#include "graph/lengths.h"
#include "graph/rewrites/patterns.h"
#include "graph/stand_ins.h"

namespace tahr::graph {
namespace {

Value emit(Op op, Value x, Attributes attributes = {}, const Type& stated = {}) {
  return x.graph().add(op, {x}, std::move(attributes), stated).output();
}

Value combine(Op op, std::initializer_list<Operand> operands) {
  const auto* known = std::ranges::find_if(operands, [](Operand o) { return bool(o.value); });
  if (known == operands.end()) fail("{} got no value of a graph", to_string(op));
  Graph& graph = known->value.graph();
  const bool has_integers =
      std::ranges::any_of(operands, [](Operand o) { return o.value && is_integer(o.value); });
  std::vector<Value> inputs;
  for (const Operand& o : operands) {
    const auto whole = convert<int32_t>(o.number);
    if (!o.value && has_integers && whole == o.number) {
      inputs.push_back(graph.constant(Tensor::of<int32_t>({}, {whole})));
    } else {
      inputs.push_back(o.value ? o.value : graph.scalar(o.number));
    }
  }
  return graph.add(op, std::move(inputs)).output();
}

// Whether the ops that made `x` show that it holds only 0 and 1.
bool is_zero_or_one(Value x, int depth = 8) {
  const auto input_is = [&](int position) { return is_zero_or_one(x.input(position), depth - 1); };
  if (depth == 0) return false;
  if (x.op() == Op::Sub) return constant_of(x.input(0)) == 1.F && input_is(1);
  if (x.op() == Op::Maximum || x.op() == Op::Minimum) return input_is(0) && input_is(1);
  return x.op() == Op::Max || x.op() == Op::Reshape ? input_is(0) : is_comparison(x.op());
}

// The float32 truth values that `x` is a cast of, perhaps moved since. Empty if it is no such cast.
Value truth_behind(Value x) {
  if (x.op() == Op::Cast) return is_zero_or_one(x.input(0)) ? x.input(0) : Value();
  const bool moves = x.op() == Op::Reshape || x.op() == Op::Broadcast || x.op() == Op::Transpose ||
                     x.op() == Op::Slice;
  const Value source = moves ? truth_behind(x.input(0)) : Value();
  return source ? emit(x.op(), source, x.node().attributes, x.type()) : source;
}

bool is_positive_constant(Value x) {
  return x.op() == Op::Constant && is_integer(x) &&
         std::ranges::min(x.node().get<ConstantData>().tensor.values<int32_t>()) > 0;
}

struct Division {
  Value quotient;
  Value remainder;
};

Division floor_division(Value a, Value b) {
  if (!is_positive_constant(b)) {
    // Processors trap on a divisor of 0, and on the lowest integer over -1. For both, a * b serves.
    const Value traps = equal(b, 0) + equal(b, -1);
    a = select(traps, a * b, a);
    b = select(traps, 1, b);
  }
  const Value truncated = combine(Op::Quotient, {a, b});
  const Value rest = a - truncated * b;
  const Value went_up = greater(0, is_positive_constant(b) ? rest : rest * sign(b));
  return {select(went_up, truncated - 1, truncated), select(went_up, rest + b, rest)};
}

// `result`, or its operand if the other one is the op's neutral element.
Value unless_neutral(Value result, float neutral) {
  const bool commutes = result.op() == Op::Add || result.op() == Op::Mul;
  for (int kept = 0; kept < (commutes ? 2 : 1); ++kept) {
    if (constant_of(result.input(1 - kept)) == neutral &&
        result.input(kept).shape() == result.shape()) {
      return result.input(kept);
    }
  }
  return result;
}

int resolve_axis(Value x, int axis) {
  if (axis < -x.rank() || axis >= x.rank()) {
    reject("there is no axis {} in the shape {}", axis, tahr::to_string(x.shape()));
  }
  return axis < 0 ? axis + x.rank() : axis;
}

Axes resolve_axes(Value x, Axes axes) {
  for (int& axis : axes) axis = resolve_axis(x, axis);
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return axes;
}

Value reduce(Op op, Value x, Axes axes, Keep keep) {
  axes = resolve_axes(x, std::move(axes));
  Shape without;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) without.push_back(x.shape()[axis]);
  }
  std::erase_if(axes, [&](int axis) { return x.shape()[axis] == 1; });
  const Value kept = axes.empty() ? x : emit(op, x, axes);
  return keep == Keep::Dims ? kept : reshape(kept, without);
}

}  // namespace

Value operator-(Value x) { return x.op() == Op::Neg ? x.input(0) : emit(Op::Neg, x); }
Value operator+(Operand a, Operand b) { return unless_neutral(combine(Op::Add, {a, b}), 0); }
Value operator-(Operand a, Operand b) { return unless_neutral(combine(Op::Sub, {a, b}), 0); }
Value operator*(Operand a, Operand b) { return unless_neutral(combine(Op::Mul, {a, b}), 1); }
Value operator/(Operand a, Operand b) { return unless_neutral(combine(Op::Div, {a, b}), 1); }
Value abs(Value x) { return emit(Op::Abs, x); }
Value sign(Value x) { return emit(Op::Sign, x); }
Value exp(Value x) { return emit(Op::Exp, x); }
Value log(Value x) { return emit(Op::Log, x); }
Value log1p(Value x) { return emit(Op::Log1p, x); }
Value sqrt(Value x) { return emit(Op::Sqrt, x); }
Value square(Value x) { return x * x; }
Value tanh(Value x) { return emit(Op::Tanh, x); }
Value sigmoid(Value x) { return emit(Op::Sigmoid, x); }
Value relu(Value x) { return emit(Op::Relu, x); }
Value relu6(Value x) { return emit(Op::Relu6, x); }
Value erf(Value x) { return emit(Op::Erf, x); }
Value sin(Value x) { return emit(Op::Sin, x); }
Value cos(Value x) { return emit(Op::Cos, x); }
Value atan(Value x) { return emit(Op::Atan, x); }
Value pow(Operand base, Operand exponent) { return combine(Op::Pow, {base, exponent}); }
Value maximum(Operand a, Operand b) { return combine(Op::Maximum, {a, b}); }
Value minimum(Operand a, Operand b) { return combine(Op::Minimum, {a, b}); }
Value clip(Value x, Operand low, Operand high) { return minimum(maximum(x, low), high); }
Value greater(Operand a, Operand b) { return combine(Op::Greater, {a, b}); }
Value greater_equal(Operand a, Operand b) { return combine(Op::GreaterEqual, {a, b}); }
Value equal(Operand a, Operand b) { return combine(Op::Equal, {a, b}); }

Value select(Value condition, Operand then, Operand otherwise) {
  return combine(Op::Select, {condition, then, otherwise});
}

Value floor_quotient(Value a, Value b) { return floor_division(a, b).quotient; }
Value floor_remainder(Value a, Value b) { return floor_division(a, b).remainder; }

Value stop_gradient(Value x) { return emit(Op::StopGradient, x); }

Value cast(Value x, DType dtype) {
  if (dtype == x.type().dtype) return x;
  if (x.op() == Op::Constant && (dtype == DType::Float32 || dtype == DType::Int32)) {
    return x.graph().constant(x.node().get<ConstantData>().tensor.cast(dtype));
  }
  const Value truth = dtype == DType::Float32 ? truth_behind(x) : Value();
  return truth ? truth : emit(Op::Cast, x, {}, {dtype});
}

Value reshape(Value x, Shape shape) {
  if (std::ranges::count(shape, kUnknown) == 1 && is_known(x.shape())) {
    int64_t& unknown = *std::ranges::find(shape, kUnknown);
    unknown = 1;
    const int64_t others = Type{DType::Float32, shape}.size();
    if (others > 0 && x.type().size() % others == 0) unknown = x.type().size() / others;
  }
  if (shape == x.shape()) return x;
  const Value result = emit(Op::Reshape, x, {}, {x.type().dtype, shape});
  if (!tells_lengths(x.shape(), shape)) return stand_in(Intent::Unstated, {x}, shape);
  return x.op() == Op::Reshape ? reshape(x.input(0), std::move(shape)) : result;
}

Value broadcast(Value x, const Shape& shape) {
  if (shape == x.shape()) return x;
  const Value result = emit(Op::Broadcast, x, {}, {x.type().dtype, shape});
  const bool stretches_to_unknown =
      std::ranges::count(shape, kUnknown) > std::ranges::count(x.shape(), kUnknown);
  return stretches_to_unknown ? stand_in(Intent::Unstated, {x}, shape) : result;
}

Value transpose(Value x, Axes permutation) {
  for (int& axis : permutation) axis = resolve_axis(x, axis);
  const Value result = emit(Op::Transpose, x, permutation);
  return std::ranges::is_sorted(permutation) ? x : result;
}

Value concat(const std::vector<Value>& parts, int axis) {
  if (parts.empty()) reject("Concat needs at least one part");
  const int64_t joined = resolve_axis(parts[0], axis);
  return parts.size() == 1 ? parts[0] : parts[0].graph().add(Op::Concat, parts, joined).output();
}

Value slice(Value x, int axis, int64_t begin, int64_t end) {
  axis = resolve_axis(x, axis);
  return begin == 0 && end == x.shape()[axis] ? x : emit(Op::Slice, x, Range{axis, begin, end});
}

Value pad(Value x, int axis, int64_t before, int64_t after) {
  axis = resolve_axis(x, axis);
  if (before == 0 && after == 0) return x;
  Type type = x.type();
  const int64_t length = type.shape[axis];
  if (length == kUnknown) return stand_in(Intent::Pad, {x}, type.shape, {axis, before, after});
  type.shape[axis] += before + after;
  return emit(Op::Pad, x, Range{axis, before, before + length}, type);
}

Value reverse(Value x, int axis) { return emit(Op::Reverse, x, int64_t{resolve_axis(x, axis)}); }

Value sum(Value x, Axes axes, Keep keep) { return reduce(Op::Sum, x, std::move(axes), keep); }

Value sum(Value x) {
  Axes axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return sum(x, axes);
}

Value mean(Value x, Axes axes, Keep keep) {
  axes = resolve_axes(x, std::move(axes));
  const Value total = sum(x, axes, keep);
  double count = 1;
  for (const int axis : axes) {
    const int64_t length = x.shape()[axis];
    if (length == kUnknown) return total / sum(equal(x, x), axes, keep);
    if (length != kBatch) count *= static_cast<double>(length);
  }
  return x.batched() && !total.batched() ? total / (x.graph().row_count() * count) : total / count;
}

Value max(Value x, Axes axes, Keep keep) { return reduce(Op::Max, x, std::move(axes), keep); }

Moments moments(Value x) {
  const Node& node = emit(Op::Moments, x).node();
  return {node.output(0), node.output(1)};
}

Value argmax(Value x) { return emit(Op::ArgMax, x); }
Value top_k(Value x, int64_t k) { return emit(Op::TopK, x, k); }
Value softmax(Value x) { return emit(Op::Softmax, x); }
Value log_softmax(Value x) { return emit(Op::LogSoftmax, x); }

Value one_hot(Value indices, int64_t depth) {
  Shape shape = indices.shape();
  shape.push_back(depth);
  return emit(Op::OneHot, indices, {}, {DType::Float32, shape});
}

Value gather(Value table, Value indices) {
  return table.graph().add(Op::Gather, {table, indices}).output();
}

Value take_along(Value x, Value indices) {
  return x.graph().add(Op::TakeAlong, {x, indices}).output();
}

Value random_uniform(Value keys, const Shape& shape, int64_t stream) {
  return emit(Op::RandomUniform, keys, stream, {DType::Float32, shape});
}

Value matmul(Value x, Value w) { return x.graph().add(Op::MatMul, {x, w}).output(); }

Value batch_matmul(Value a, Value b, Transposes transposes) {
  return a.graph().add(Op::BatchMatMul, {a, b}, transposes).output();
}

Value conv(Value x, Value filter, Window window) {
  if (filter.rank() == 3) window.size = {filter.shape()[0], 1};
  if (filter.rank() == 4) window.size = {filter.shape()[0], filter.shape()[1]};
  return x.graph().add(Op::Conv, {x, filter}, window).output();
}

Value max_pool(Value x, const Window& window) { return emit(Op::MaxPool, x, window); }

}  // namespace tahr::graph
