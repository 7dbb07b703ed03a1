// The elementwise functions and products that keep integers as integers, and the comparisons.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "graph/rewrites/patterns.h"
#include "nn/ops/function.h"

namespace tahr::nn::ops {
namespace {

using graph::is_integer;

// Raises to a power by squaring. As in JAX, only the low six bits of an exponent count, unless it
// is a constant.
Value integer_power(Value base, Value exponent) {
  const auto number = [&](int32_t n) {
    return base.graph().constant(Tensor::of<int32_t>({}, {n}));
  };
  Value result;
  const std::optional<float> fixed = constant_of(cast(exponent, DType::Float32));
  if (fixed && exponent.rank() == 0 && *fixed > 0) {
    for (auto bits = static_cast<int64_t>(*fixed); bits > 0; bits /= 2, base = square(base)) {
      if (bits % 2 == 1) result = result ? result * base : base;
    }
    return result;
  }
  if (fixed && *fixed < 0) reject("an integer cannot be raised to a negative integer power");
  result = number(1);
  for (int bit = 0; bit < 6; ++bit, base = square(base)) {
    const Value is_set =
        equal(floor_remainder(floor_quotient(exponent, number(1 << bit)), number(2)), 1);
    result = select(is_set, result * base, result);
  }
  return result;
}

Value power(Value base, Value exponent) {
  if (is_integer(base)) return integer_power(base, exponent);
  const bool squares = exponent == base.graph().scalar(2);
  return squares ? square(base) : pow(base, exponent);
}

template <auto kApply>
Values binary(const Given& given) {
  const Values x = given.alike({"x1", "x2"});
  return {kApply(x[0], x[1])};
}

template <auto kApply>
constexpr Function of_two(std::string_view class_name) {
  return {"ops.numpy", class_name, "x1 x2", "", binary<kApply>};
}

template <auto kHolds>
constexpr Function relation(std::string_view class_name) {
  return {"ops.numpy", class_name, "x1 x2", "",
          [](const Given& given) { return Values{as_bool(binary<kHolds>(given)[0])}; }};
}

template <Value (*kApply)(Value)>
constexpr Function of_one(std::string_view class_name, std::string_view module = "ops.numpy") {
  return {module, class_name, "x", "",
          [](const Given& given) { return Values{kApply(given.operand("x"))}; }};
}

Values convert(const Given& given) {
  return {converted(given.operand("x"), given.option("dtype"))};
}

template <int kValue>
Values filled_like(const Given& given) {
  const Value x = given.operand("x");
  const Value numbers = filled(x, x.rank(), kValue);
  const Config& dtype = given.option("dtype");
  return {dtype.is_null() ? cast(numbers, x.type().dtype) : converted(numbers, dtype)};
}

Values where(const Given& given) {
  const Values branches = given.alike({"x1", "x2"});
  return {select(given.floats("condition"), branches[0], branches[1])};
}

Values clip(const Given& given) {
  const bool has_least = given.has("x_min");
  const bool has_most = given.has("x_max");
  const Values x = given.alike({"x", has_least ? "x_min" : "x", has_most ? "x_max" : "x"});
  const Value raised = has_least ? maximum(x[0], x[1]) : x[0];
  return {has_most ? minimum(raised, x[2]) : raised};
}

// A tie goes to the even neighbour.
Values round(const Given& given) {
  const Value x = given.operand("x");
  const double scale = std::pow(10, given.number("decimals", 0));
  if (is_integer(x) && scale >= 1) return {x};
  const Value scaled = given.floats() * scale;
  const Value below = round_down(scaled);
  const Value is_odd = below - round_down(below * 0.5) * 2;
  const Value rest = scaled - below;
  const Value nearest = below + select(equal(rest, 0.5), is_odd, greater(rest, 0.5));
  return {cast(nearest / scale, x.type().dtype)};
}

Values digitize(const Given& given) {
  const Values both = given.alike({"x", "bins"});
  if (both[1].rank() != 1) reject("bins: expected one axis, got {}", both[1].rank());
  const Value reached = greater_equal(expand_dims(both[0], both[0].rank()), both[1]);
  return {cast(sum(reached, {-1}), DType::Int32)};
}

Values einsum(const Given& given) {
  return {
      nn::einsum(given.required("subscripts").as_string(), promoted(given.operands("operands")))};
}

Value matrix_product(Value a, Value b) {
  const std::string_view left = a.rank() == 1 ? "k" : "...mk";
  const std::string_view right = b.rank() == 1 ? "k" : "...kn";
  const int64_t depth = b.rank() > 1 ? b.shape()[b.rank() - 2] : b.type().size();
  if (a.rank() > 0 && (a.shape().back() == 1) != (depth == 1) &&
      std::min(a.shape().back(), depth) > 0) {
    reject("axes of lengths {} and {} cannot be multiplied", a.shape().back(), depth);
  }
  return nn::einsum(fmt::format("{},{}", left, right), {a, b});
}

Value tensordot(Value a, Value b, const std::vector<int64_t>& of_a,
                const std::vector<int64_t>& of_b) {
  if (of_a.size() != of_b.size()) reject("axes: expected as many of each operand");
  std::vector<Labelled> factors = {{a, std::vector<int>(a.rank())},
                                   {b, std::vector<int>(b.rank())}};
  std::iota(factors[0].labels.begin(), factors[0].labels.end(), 0);
  std::iota(factors[1].labels.begin(), factors[1].labels.end(), a.rank());
  std::vector<int> result(a.rank() + b.rank());
  std::iota(result.begin(), result.end(), 0);
  for (size_t i = 0; i < of_a.size(); ++i) {
    int& label = factors[1].labels[positive_axis(of_b[i], b.rank())];
    std::erase(result, label);
    label = positive_axis(of_a[i], a.rank());
    std::erase(result, label);
  }
  return contract(factors, result);
}

Values tensordot(const Given& given) {
  const Values factors = given.alike({"x1", "x2"});
  const Value a = factors[0];
  const Config axes = given.option("axes").is_null() ? Config(2) : given.option("axes");
  if (axes.is_list()) {
    if (axes.as_list().size() != 2) reject("axes: expected a number, or the axes of each operand");
    return {tensordot(a, factors[1], integers(axes.as_list()[0]), integers(axes.as_list()[1]))};
  }
  std::vector<int64_t> first(positive_axis(axes.as_int(), a.rank() + 1));
  std::iota(first.begin(), first.end(), 0);
  std::vector<int64_t> last = first;
  for (int64_t& axis : last) axis -= std::ssize(last);
  return {tensordot(a, factors[1], last, first)};
}

// a - q * b, without rounding the product: each factor is split into halves of 12 bits (Dekker).
Value exact_rest(Value a, Value q, Value b) {
  const auto upper_half = [](Value x) {
    const Value spread = x * 4096 + x;
    return stop_gradient(spread - (spread - x));
  };
  const Value q_high = upper_half(q);
  const Value b_high = upper_half(b);
  return a - q_high * b_high - q_high * (b - b_high) - (q - q_high) * b_high -
         (q - q_high) * (b - b_high);
}

struct Division {
  Value quotient;
  Value remainder;  // With the divisor's sign.
};

// 1 / 0.1 rounds up to 10, but 1 // 0.1 is 9. The second round is for quotients beyond 24 bits.
Division divide_floats(Value a, Value b) {
  Division result{a.graph().scalar(0), a};
  for (int turn = 0; turn < 2; ++turn) {
    const Value ratio = stop_gradient(result.remainder / b);
    const Value q = sign(ratio) * round_down(abs(ratio));
    result = {result.quotient + q, select(q, exact_rest(result.remainder, q, b), result.remainder)};
  }
  const Value overshot = greater(0, sign(result.remainder) * sign(b));
  return {select(b, result.quotient - overshot, stop_gradient(a / b)),
          select(overshot, result.remainder + b, result.remainder)};
}

Value add(Value a, Value b) { return a + b; }
Value subtract(Value a, Value b) { return a - b; }
Value multiply(Value a, Value b) { return a * b; }
Value floor_divide(Value a, Value b) {
  return is_integer(a) ? floor_quotient(a, b) : divide_floats(a, b).quotient;
}
Value mod(Value a, Value b) {
  return is_integer(a) ? floor_remainder(a, b) : divide_floats(a, b).remainder;
}
Value not_equal(Value a, Value b) { return 1 - equal(a, b); }
Value less(Value a, Value b) { return greater(b, a); }
Value less_equal(Value a, Value b) { return greater_equal(b, a); }
Value logical_and(Value a, Value b) { return minimum(truth(a), truth(b)); }
Value logical_or(Value a, Value b) { return maximum(truth(a), truth(b)); }
Value logical_xor(Value a, Value b) { return truth(truth(a) - truth(b)); }
Value dot(Value a, Value b) { return tensordot(a, b, {-1}, {b.rank() > 1 ? -2 : 0}); }
Value logical_not(Value x) { return as_bool(equal(cast(x, DType::Float32), 0)); }
Value negative(Value x) { return -x; }
Value trunc(Value x) { return is_integer(x) ? x : sign(x) * round_down(abs(x)); }

constexpr auto kFunctions = std::to_array<Function>({
    of_two<add>("Add"),
    of_two<subtract>("Subtract"),
    of_two<multiply>("Multiply"),
    of_two<floor_divide>("FloorDivide"),
    of_two<mod>("Mod"),
    of_two<power>("Power"),
    of_two<graph::maximum>("Maximum"),
    of_two<graph::minimum>("Minimum"),
    relation<graph::equal>("Equal"),
    relation<not_equal>("NotEqual"),
    relation<graph::greater>("Greater"),
    relation<graph::greater_equal>("GreaterEqual"),
    relation<less>("Less"),
    relation<less_equal>("LessEqual"),
    relation<logical_and>("LogicalAnd"),
    relation<logical_or>("LogicalOr"),
    relation<logical_xor>("LogicalXor"),
    of_two<matrix_product>("Matmul"),
    of_two<dot>("Dot"),
    of_one<logical_not>("LogicalNot"),
    of_one<negative>("Negative"),
    of_one<graph::abs>("Abs"),
    of_one<graph::abs>("Absolute"),
    of_one<graph::sign>("Sign"),
    of_one<trunc>("Trunc"),
    of_one<graph::square>("Square"),
    of_one<graph::stop_gradient>("StopGradient", "ops.core"),
    {"ops.core", "Cast", "x", "dtype", convert},
    {"ops.core", "ConvertToTensor", "x", "dtype", convert},
    {"ops.numpy", "OnesLike", "x", "dtype", filled_like<1>},
    {"ops.numpy", "ZerosLike", "x", "dtype", filled_like<0>},
    {"ops.numpy", "Where", "condition x1 x2", "", where},
    {"ops.numpy", "Clip", "x", "x_min x_max", clip},
    {"ops.numpy", "Round", "x", "decimals", round},
    {"ops.numpy", "Digitize", "x bins", "", digitize},
    {"ops.numpy", "Einsum", "operands", "subscripts", einsum},
    {"ops.numpy", "Tensordot", "x1 x2", "axes", tensordot},
});

}  // namespace

std::span<const Function> arithmetic_functions() { return kFunctions; }

}  // namespace tahr::nn::ops
