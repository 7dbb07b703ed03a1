#pragma once

#include <array>
#include <string_view>

#include "backend/xla/hlo/code.h"

// StableHLO's ops, with their result types worked out. Operands are trusted to fit.

namespace tahr::backend::xla::hlo {

using Axes = std::vector<int64_t>;

/// For the graph's two types, float32 and int32.
constexpr Element element_of(DType dtype) {
  return dtype == DType::Int32 ? Element::Int32 : Element::Float32;
}

/// `count` axes from `first` on.
Axes axes_from(int64_t first, int64_t count);

/// "array<i64: 1, 2>"
std::string array_attribute(const std::vector<int64_t>& values);

Array constant(Code& code, const Tensor& tensor);
Array filled(Code& code, const Type& type, double value);
Array filled_like(Array like, double value);
Array iota(Code& code, const Type& type, int axis);

/// An Array, or a number that takes the other operand's type.
struct Operand {
  Operand(Array given) : array(given) {}
  Operand(double given) : number(given) {}

  Array array;
  double number = 0;
};

// Elementwise, with NumPy's broadcasting. `op` lacks its "stablehlo.".
Array unary(std::string_view op, Array x);
Array binary(std::string_view op, Operand a, Operand b);
Array operator+(Operand a, Operand b);
Array operator-(Operand a, Operand b);
Array operator*(Operand a, Operand b);
Array operator/(Operand a, Operand b);
Array compare(Operand a, std::string_view direction, Operand b);  ///< "EQ", "LT", "GE", ...
Array select(Array condition, Operand then, Operand otherwise);
Array indicator(Array condition);  ///< 1 or 0, in float32.
Array clamp(Array x, double low, double high);
Array convert(Array x, Element element);
Array bitcast(Array x, Element element);  ///< To a type of the same width.

Array reshape(Array x, const Shape& shape);
Array broadcast(Array x, const Shape& shape);

/// The axes of x become `axes` of the result.
Array broadcast(Array x, const Shape& shape, const Axes& axes);
Array transpose(Array x, const Axes& permutation);
Array concat(const Arrays& parts, int axis);
Array slice(Array x, int axis, int64_t begin, int64_t end, int64_t stride = 1);
/// Negative padding crops.
Array pad(Array x, int axis, int64_t before, int64_t after, double value = 0);
Array reverse(Array x, const Axes& axes);

/// These read or write steps along axis 1, from the Int32 scalar `first` on.
Array read_steps(Array sequences, Array first, int64_t count);
Array write_steps(Array sequences, Array first, Array steps);

/// These read or write one step, without the axis of the steps.
Array read_step(Array sequences, Array place);
Array write_step(Array sequences, Array place, Array step);

/// What `axis` of x holds at Int32 `indices`, whose axes take its place. Indices are clamped.
Array gather(Array x, int axis, Array indices);

/// The adjoint of gather() along axis 0 of a matrix with `count` rows. Indices must be in range.
Array scatter_add(Array rows, Array indices, int64_t count);

/// As above, added to the matrix `sums`.
Array scatter_add(Array sums, Array rows, Array indices);

/// A reduction's op, on two scalars.
Region combiner(std::string_view op, Element element);

/// These reductions drop the reduced axes.
Array sum(Array x, const Axes& axes);
Array max(Array x, const Axes& axes);
Array min(Array x, const Axes& axes);

/// The sum over all the devices that run the program.
Array all_reduce(Array x, int64_t devices);

/// Calls body(turn, state) for turns 0 to count - 1, each time with the last one's result.
Arrays repeat(int64_t count, const Arrays& state,
              const std::function<Arrays(Array turn, const Arrays& state)>& body);

/// How a product of float32 arrays is computed. All add in float32.
enum class Arithmetic {
  Float32,
  Fastest,      ///< TF32 on a GPU that has it.
  ThreePasses,  ///< Three passes in bfloat16, on a TPU.
  BFloat16,     ///< The operands are rounded.
};

struct Contraction {
  Axes left;
  Axes right;
  int64_t stacked = 0;  ///< The leading axes that both share.
};

/// The result has the stacked axes, then a's other axes, then b's.
Array dot(Array a, Array b, const Contraction& contraction, Arithmetic arithmetic);

struct Convolution {
  using Pair = std::array<int64_t, 2>;

  std::string_view axes;  ///< Such as "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]".
  Pair strides = {1, 1};
  Pair before = {0, 0};
  Pair after = {0, 0};
  Pair input_dilations = {1, 1};
  Pair filter_dilations = {1, 1};
  int64_t feature_groups = 1;
  int64_t batch_groups = 1;
};

Array convolve(Array x, Array filter, const Convolution& how, const Shape& result,
               Arithmetic arithmetic);

}  // namespace tahr::backend::xla::hlo
