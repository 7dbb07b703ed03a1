#pragma once

#include <vector>

#include "graph/graph.h"

// The functions that layers, losses, metrics and optimizers are written with. Each throws
// InputError if the shapes do not fit. Axes count the batch axis, and may be negative.

namespace tahr::graph {

/// A Value or a number, which is Int32 if it is whole and stands beside an Int32. At least one
/// operand of an op must be a Value.
struct Operand {
  Operand(Value given) : value(given) {}
  Operand(double given) : number(given) {}

  Value value;
  double number = 0;
};

// Elementwise, with NumPy's broadcasting. NaN goes through all but the comparisons, which give
// float32 1 or 0, and the branch that select() does not take. Operands are float32. Those of
// + - *, abs, sign, square, maximum, minimum, clip and the comparisons, and select()'s branches,
// may instead all be Int32, whose arithmetic is exact and wraps around.
Value operator-(Value x);
Value operator+(Operand a, Operand b);
Value operator-(Operand a, Operand b);
Value operator*(Operand a, Operand b);
Value operator/(Operand a, Operand b);
Value abs(Value x);
Value sign(Value x);
Value exp(Value x);
Value log(Value x);
Value log1p(Value x);
Value sqrt(Value x);
Value square(Value x);
Value tanh(Value x);
Value sigmoid(Value x);
Value relu(Value x);   ///< The gradient at 0 is 0.
Value relu6(Value x);  ///< The gradient at 0 and at 6 is 0.
Value erf(Value x);
Value sin(Value x);
Value cos(Value x);
Value atan(Value x);
Value pow(Operand base, Operand exponent);
Value maximum(Operand a, Operand b);  ///< A tie halves the gradient, as in JAX.
Value minimum(Operand a, Operand b);
Value clip(Value x, Operand low, Operand high);
Value greater(Operand a, Operand b);
Value greater_equal(Operand a, Operand b);
Value equal(Operand a, Operand b);
Value select(Value condition, Operand then, Operand otherwise);  ///< `then` where not zero.

// Division of Int32, as in NumPy: the remainder has the divisor's sign, and a divisor of 0 gives 0.
Value floor_quotient(Value a, Value b);
Value floor_remainder(Value a, Value b);

Value stop_gradient(Value x);

/// Float32 to Int32 truncates, saturates, and makes NaN zero.
Value cast(Value x, DType dtype);

// Moving elements, of either type. None of these moves, cuts or removes the batch axis.

/// `shape` starts with kBatch if x's does. One kUnknown in it is worked out where it can be.
Value reshape(Value x, Shape shape);
Value broadcast(Value x, const Shape& shape);
Value transpose(Value x, Axes permutation);
Value concat(const std::vector<Value>& parts, int axis);
Value slice(Value x, int axis, int64_t begin, int64_t end);
Value pad(Value x, int axis, int64_t before, int64_t after);  ///< With zeros.
Value reverse(Value x, int axis);

// Reductions. A sum or mean over axis 0 of a batch is no longer batched. Within a row, sum()
// and max() also take Int32.

enum class Keep { No, Dims };

Value sum(Value x, Axes axes, Keep keep = Keep::No);
Value sum(Value x);  ///< Of all elements.
Value mean(Value x, Axes axes, Keep keep = Keep::No);
Value max(Value x, Axes axes,
          Keep keep = Keep::No);  ///< Not over the batch. Ties share a gradient.

/// The mean and biased variance of each channel (the last axis) of a batch, without cancellation.
struct Moments {
  Value mean;
  Value variance;
};
Moments moments(Value x);

// The four functions below work over the last axis.
Value argmax(Value x);            ///< Int32: the first maximum, or the first NaN.
Value top_k(Value x, int64_t k);  ///< Int32: the places of the k largest, of either type. NaN
                                  ///< leads, and ties keep their order.
Value softmax(Value x);
Value log_softmax(Value x);

/// Int32 [...] to float32 [..., depth]. An index out of range gives zeros.
Value one_hot(Value indices, int64_t depth);

/// table [V, D], of either type, and Int32 indices [batch, ...] to [batch, ..., D]. Indices are
/// clamped.
Value gather(Value table, Value indices);

/// x [..., N], of either type, and Int32 indices [..., K] to [..., K]. Their leading axes are the
/// same. A negative index counts from the end, and one that is still out of range is clamped.
Value take_along(Value x, Value indices);

/// Uniform in [0, 1), of `shape` [kBatch, ...]. `keys` is Int32 [kBatch, 2], the halves of each
/// row's key; `stream` tells apart the draws of one row. See random_uniform in core/random.h.
Value random_uniform(Value keys, const Shape& shape, int64_t stream);

/// x [..., K] times w [K, N].
Value matmul(Value x, Value w);

/// a [..., M, K] times b [..., K, N], matrix by matrix. Their leading axes are the same.
Value batch_matmul(Value a, Value b, Transposes transposes = {});

/// Images x [batch, ..., H, W, C] correlated with filter [KH, KW, C / groups, N], or sequences
/// [batch, T, C] with [K, C / groups, N]. window.size and the groups are taken from the filter.
Value conv(Value x, Value filter, Window window);

/// Max-pools images or sequences. Padding never wins, NaN always does, and the first of equal
/// maxima takes the gradient. The node's second output is the winner's tap, row * window.size[1] +
/// column.
Value max_pool(Value x, const Window& window);

struct RecurrentOutputs {
  Value sequence;             ///< [batch, T, H], in the order of the input's steps.
  std::vector<Value> states;  ///< After the last step visited, each [batch, H]. The first is h.
};

/// Recurrent's extra operands, in the order of a node's inputs. All are optional, except that a
/// Cell::Gru must have its bias.
struct RecurrentExtras {
  Value bias;                         ///< [H], added to the candidate's product before the reset.
  std::vector<Value> initial_states;  ///< Each [batch, H]. Otherwise zeros.
  Value mask;     ///< [batch, T]. A step where it is 0 leaves the states alone, and outputs h.
  Value dropout;  ///< [batch, gates * H]: for each gate, factors of h in its product.
};

/// The extras of a Recurrent or RecurrentGrad node.
RecurrentExtras extras_of(const Node& node);

/// Runs a cell over the steps. `projected` [batch, T, gates * H] is the input times the kernel
/// plus the bias; `recurrent_kernel` is [H, gates * H]. Outputs that nothing uses cost nothing.
RecurrentOutputs recurrent(Value projected, Value recurrent_kernel, Recurrence recurrence,
                           const RecurrentExtras& extras = {});

}  // namespace tahr::graph
