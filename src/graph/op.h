#pragma once

#include <string_view>

namespace tahr::graph {

/// The closed set of operations; ops.h says what each computes. The comments name a node's
/// inputs and, after a semicolon, its attribute.
enum class Op {
  Input,     // ; int64_t position
  Variable,  // ; VariablePtr
  Constant,  // ; ConstantData
  RowCount,
  StandIn,  // operands...; StandIn

  // Elementwise, with NumPy's broadcasting.
  Neg,
  Abs,
  Sign,
  Exp,
  Log,
  Log1p,
  Sqrt,
  Tanh,
  Sigmoid,
  Relu,
  Relu6,
  Erf,
  Sin,
  Cos,
  Atan,
  Add,
  Sub,
  Mul,
  Div,
  Quotient,  // Of int32, rounded towards zero. No divisor may be 0 or -1.
  Pow,
  Maximum,
  Minimum,
  Greater,
  GreaterEqual,
  Equal,
  Select,  // condition, then, otherwise

  StopGradient,
  Cast,
  Reshape,
  Broadcast,
  Transpose,  // x; Axes
  Concat,     // parts...; int64_t axis
  Slice,      // x; Range
  Pad,        // x; Range
  Reverse,    // x; int64_t axis

  Sum,        // x; Axes, which stay with length 1
  Max,        // x; Axes, which stay with length 1
  Moments,    // x -> mean, variance
  AllReduce,  // x; int64_t PayloadKind
  ArgMax,
  TopK,  // x; int64_t k -> indices
  Softmax,
  LogSoftmax,

  OneHot,         // indices
  Gather,         // table, indices
  ScatterAdd,     // rows, indices
  TakeAlong,      // x, indices
  TakeAlongGrad,  // dy, indices
  RandomUniform,  // keys; int64_t stream

  MatMul,            // x, w
  MatMulInputGrad,   // dy, w
  MatMulWeightGrad,  // x, dy
  BatchMatMul,       // a, b; Transposes
  Conv,              // x, filter; Window
  ConvInputGrad,     // dy, filter; Window
  ConvFilterGrad,    // x, dy; Window
  MaxPool,           // x; Window -> maxima, argmax
  MaxPoolGrad,       // dy, argmax; Window
  Resize,            // x; Resampling
  ResizeGrad,        // dy; Resampling
  Warp,              // x, motions; Warping
  WarpGrad,          // dy, motions; Warping
  Recurrent,      // projected, recurrent kernel, extras...; Recurrence -> sequence, final states...
  RecurrentGrad,  // Recurrent's, gradients...; RecurrenceGrad -> those of all but mask and dropout
};

inline constexpr int kOpCount = static_cast<int>(Op::RecurrentGrad) + 1;

std::string_view to_string(Op op);

constexpr bool is_elementwise(Op op) { return op >= Op::Neg && op <= Op::Select; }

}  // namespace tahr::graph
