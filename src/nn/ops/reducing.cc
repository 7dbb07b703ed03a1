// The functions that work along axes.

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/rewrites/patterns.h"
#include "nn/ops/function.h"

namespace tahr::nn::ops {
namespace {

using graph::Axes;
constexpr graph::Keep kKeep = graph::Keep::Dims;

Value floats(Value x) { return cast(x, DType::Float32); }

// Reverses the order of numbers. The lowest integer has no negative.
Value mirrored(Value x) { return is_integer(x) ? -1 - x : -x; }

// The reductions below keep the axes, with length 1.

Value total(Value x, const Axes& axes) { return sum(x, axes, kKeep); }
Value average(Value x, const Axes& axes) { return mean(floats(x), axes, kKeep); }
Value largest(Value x, const Axes& axes) { return max(x, axes, kKeep); }
Value smallest(Value x, const Axes& axes) { return mirrored(largest(mirrored(x), axes)); }
Value any(Value x, const Axes& axes) { return as_bool(largest(truth(x), axes)); }
Value all(Value x, const Axes& axes) { return as_bool(1 - largest(equal(floats(x), 0), axes)); }
Value variance(Value x, const Axes& axes) {
  return average(square(floats(x) - average(x, axes)), axes);
}
Value deviation(Value x, const Axes& axes) { return sqrt(variance(x, axes)); }

Value log_sum_exp(Value x, const Axes& axes) {
  x = floats(x);
  const Value top = stop_gradient(largest(x, axes));
  const Value shift = select(equal(top - top, 0), top, 0);  // Never shifts by an infinity.
  return log(total(exp(x - shift), axes)) + shift;
}

Value product(Value x, const Axes& axes) {
  for (const int axis : axes) {
    if (x.shape()[axis] == kUnknown) {
      x = stand_in(graph::Intent::Product, {x}, total(x, {axis}).shape(), {axis});
    }
    for (int64_t count = x.shape()[axis]; count > 1; count = x.shape()[axis]) {
      const int64_t half = count / 2;
      const Value pairs = slice(x, axis, 0, half) * slice(x, axis, half, 2 * half);
      x = count % 2 == 0 ? pairs : graph::concat({pairs, slice(x, axis, count - 1, count)}, axis);
    }
  }
  return x;
}

Value first_largest(Value x, const Axes& axes) {
  if (axes.size() != 1) reject("axis: expected one");
  if (is_integer(x)) x = equal(x, largest(x, axes));
  const Axes order = swapped_axes(x.rank(), axes[0], x.rank() - 1);
  return transpose(expand_dims(argmax(transpose(x, order)), x.rank() - 1), order);
}

Value first_smallest(Value x, const Axes& axes) { return first_largest(mirrored(x), axes); }

Values as_asked(const Given& given, Value result, const Axes& axes) {
  for (auto axis = axes.rbegin(); axis != axes.rend() && !given.flag("keepdims"); ++axis) {
    result = drop_axis(result, *axis);
  }
  return {result};
}

template <Value (*kReduce)(Value, const Axes&)>
Values reduce(const Given& given) {
  const Value x = given.operand("x");
  const Axes axes = given.axes(x.rank());
  Value result = kReduce(x, axes);
  if (given.has("initial")) {
    const Value initial = cast(given.operand("initial"), x.type().dtype);
    result = (kReduce == largest ? graph::maximum : graph::minimum)(result, initial);
  }
  return as_asked(given, result, axes);
}

Values norm(const Given& given) {
  const Value x = given.floats();
  const Axes axes = given.axes(x.rank());
  const Config& order = given.option("ord");
  const bool is_vector = axes.size() == 1;
  if (order.is_null() || order == "fro" || (is_vector && order == 2)) {
    return as_asked(given, sqrt(total(square(x), axes)), axes);
  }
  if (!is_vector || !order.is_number() || !(order.as_number() > 0)) {
    reject("ord: {} is not supported, only a vector's positive orders and 'fro'", to_string(order));
  }
  const double p = order.as_number();
  if (std::isinf(p)) return as_asked(given, largest(abs(x), axes), axes);
  return as_asked(given, p == 1 ? total(abs(x), axes) : pow(total(pow(abs(x), p), axes), 1 / p),
                  axes);
}

Values top_k(const Given& given) {
  const Value x = given.operand("x");
  const Value places = graph::top_k(x, given.required("k").as_int());
  return {take_along(x, places), places};
}

Values normalize(const Given& given) {
  const Value x = given.floats();
  const Axes axes = given.settings.find("axis") == nullptr ? Axes{inner_axis(-1, x.rank())}
                                                           : given.axes(x.rank());
  const double epsilon = given.number("epsilon", 1e-7);
  const double order = given.number("order", 2);
  if (order == 2) return {unit_length(x, axes, epsilon)};
  if (order != 1) reject("order: {} is not supported, only 1 and 2", order);
  return {x / maximum(total(abs(x), axes), epsilon)};
}

// Adds shifted copies, twice as far each time.
Values cumulative_sum(const Given& given) {
  Value x = given.operand("x");
  const int axis = given.axis(x.rank(), 0);
  const int64_t count = x.shape()[axis];
  if (count == kUnknown) return {stand_in(graph::Intent::RunningSum, {x}, x.shape(), {axis})};
  for (int64_t shift = 1; shift < count; shift *= 2) {
    x = x + pad(slice(x, axis, 0, count - shift), axis, shift, 0);
  }
  return {x};
}

template <Value (*kReduce)(Value, const Axes&)>
constexpr Function reduction(std::string_view class_name,
                             std::string_view options = "axis keepdims",
                             std::string_view module = "ops.numpy") {
  return {module, class_name, "x", options, reduce<kReduce>};
}

constexpr auto kFunctions = std::to_array<Function>({
    reduction<total>("Sum"),
    reduction<average>("Mean"),
    reduction<average>("Average", "axis"),
    reduction<largest>("Max", "axis keepdims initial"),
    reduction<largest>("Amax"),
    reduction<smallest>("Min", "axis keepdims initial"),
    reduction<smallest>("Amin"),
    reduction<product>("Prod"),
    reduction<any>("Any"),
    reduction<all>("All"),
    reduction<variance>("Var"),
    reduction<deviation>("Std"),
    reduction<first_largest>("Argmax"),
    reduction<first_smallest>("Argmin"),
    reduction<log_sum_exp>("Logsumexp", "axis keepdims", "ops.math"),
    {"ops.linalg", "Norm", "x", "ord axis keepdims", norm},
    {"ops.math", "TopK", "x", "k sorted is_stable", top_k},
    {"ops.nn", "Normalize", "x", "axis order epsilon", normalize},
    {"ops.numpy", "Cumsum", "x", "axis", cumulative_sum},
});

}  // namespace

std::span<const Function> reducing_functions() { return kFunctions; }

}  // namespace tahr::nn::ops
