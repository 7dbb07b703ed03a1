// The elementwise functions of real numbers, which turn integers into floats first.

#include <array>
#include <limits>
#include <numbers>

#include "nn/ops/function.h"

namespace tahr::nn::ops {
namespace {

using std::numbers::ln10;
using std::numbers::ln2;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Value divide(Value a, Value b) { return a / b; }
Value divide_no_nan(Value a, Value b) { return select(b, a / select(b, b, 1), 0); }
Value reciprocal(Value x) { return 1 / x; }
Value ceil(Value x) { return -round_down(-x); }
Value rsqrt(Value x) { return 1 / sqrt(x); }

// Where the usual formula cancels near 0 or 1, these functions use another.
Value exp2(Value x) { return exp(x * ln2); }
Value expm1(Value x) {
  return select(greater(abs(x), 1), exp(x) - 1, tanh(x * 0.5) * (exp(x) + 1));
}
Value log2(Value x) { return log(x) / ln2; }
Value log10(Value x) { return log(x) / ln10; }
Value tan(Value x) { return sin(x) / cos(x); }
Value cosh(Value x) { return (exp(x) + exp(-x)) * 0.5; }
Value sinh(Value x) { return (expm1(x) - expm1(-x)) * 0.5; }
Value arcsin(Value x) { return atan(x / (sqrt((1 - x) * (1 + x)) + 1)) * 2; }
Value arccos(Value x) { return atan(sqrt((1 - x) / (1 + x))) * 2; }
Value arctanh(Value x) { return (log1p(x) - log1p(-x)) * 0.5; }

Value logaddexp(Value a, Value b) {
  const Value gap = select(equal(a, b), 0, a - b);  // Equal infinities have no difference.
  return maximum(a, b) + log1p(exp(-abs(gap)));
}

Value isnan(Value x) { return as_bool(1 - equal(x, x)); }
Value isinf(Value x) { return as_bool(equal(abs(x), kInfinity)); }
Value isfinite(Value x) { return as_bool(greater(kInfinity, abs(x))); }

Values nan_to_num(const Given& given) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  Value x = given.operand("x");
  if (x.type().dtype == DType::Int32) return {x};
  x = select(equal(x, x), x, given.number("nan", 0));
  x = select(equal(x, kInfinity), given.number("posinf", kLargest), x);
  return {select(equal(x, -kInfinity), given.number("neginf", -kLargest), x)};
}

template <Value (*kApply)(Value, Value)>
constexpr Function of_two(std::string_view class_name) {
  return {"ops.numpy", class_name, "x1 x2", "", [](const Given& given) {
            return Values{kApply(given.floats("x1"), given.floats("x2"))};
          }};
}

template <Value (*kApply)(Value)>
constexpr Function of_one(std::string_view class_name, std::string_view module = "ops.numpy") {
  return {module, class_name, "x", "",
          [](const Given& given) { return Values{kApply(given.floats())}; }};
}

constexpr auto kFunctions = std::to_array<Function>({
    of_two<divide>("Divide"),
    of_two<divide>("TrueDivide"),
    of_two<divide_no_nan>("DivideNoNan"),
    of_two<logaddexp>("Logaddexp"),
    of_one<reciprocal>("Reciprocal"),
    of_one<round_down>("Floor"),
    of_one<ceil>("Ceil"),
    of_one<graph::sqrt>("Sqrt"),
    of_one<rsqrt>("Rsqrt", "ops.math"),
    of_one<graph::exp>("Exp"),
    of_one<exp2>("Exp2"),
    of_one<expm1>("Expm1"),
    of_one<graph::log>("Log"),
    of_one<graph::log1p>("Log1p"),
    of_one<log2>("Log2"),
    of_one<log10>("Log10"),
    of_one<graph::sin>("Sin"),
    of_one<graph::cos>("Cos"),
    of_one<tan>("Tan"),
    of_one<arcsin>("Arcsin"),
    of_one<arccos>("Arccos"),
    of_one<graph::atan>("Arctan"),
    of_one<sinh>("Sinh"),
    of_one<cosh>("Cosh"),
    of_one<graph::tanh>("Tanh"),
    of_one<arctanh>("Arctanh"),
    of_one<graph::erf>("Erf", "ops.math"),
    of_one<isnan>("Isnan"),
    of_one<isinf>("Isinf"),
    of_one<isfinite>("Isfinite"),
    {"ops.numpy", "NanToNum", "x", "nan posinf neginf", nan_to_num},
});

}  // namespace

std::span<const Function> real_functions() { return kFunctions; }

}  // namespace tahr::nn::ops
