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
  Mark,  // x, others...; int64_t label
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

  // Fused ops, which only rewrites make. Each can be written with the others: see
  // fused/fused_ops.h.
  Attention,      // query, key, value, extras...; Attending -> mixture, statistics
  AttentionGrad,  // Attention's, its outputs, dy; Attending -> those of query, key, value, bias
  Normalize,      // x; Normalizing -> y, the factor of each run
  NormalizeGrad,  // dy, Normalize's outputs; Normalizing
  Gelu,           // x; int64_t, 1 for the approximation by tanh
  GeluGrad,       // dy, x; the same
  SoftmaxCrossEntropy,      // x, labels, w, bias; Classifying -> losses, top classes
  SoftmaxCrossEntropyGrad,  // those, dy; Classifying -> the same, then those of x, w and bias

  // Only in the CPU back end's own graphs: see backend/cpu/tokens/token_list.h.
  ListTokens,  // mask
  MoveTokens,  // x, lists...; int64_t TokenMove

  Scan,           // carried..., sliced..., fixed...; LoopPtr -> see loops.h
  Recurrent,      // projected, recurrent kernel, extras...; Recurrence -> sequence, final states...
  RecurrentGrad,  // Recurrent's, gradients...; RecurrenceGrad -> those of all but mask and dropout
};

inline constexpr int kOpCount = static_cast<int>(Op::RecurrentGrad) + 1;

std::string_view to_string(Op op);

constexpr bool is_elementwise(Op op) { return op >= Op::Neg && op <= Op::Select; }
constexpr bool is_fused(Op op) { return op >= Op::Attention && op <= Op::SoftmaxCrossEntropyGrad; }

}  // namespace tahr::graph
