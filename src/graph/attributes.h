#pragma once

#include <tahr/core/tensor.h>

#include <array>
#include <memory>
#include <variant>

#include "graph/variable.h"

namespace tahr::graph {

/// Non-negative axis numbers: sorted for a reduction, a permutation for Transpose.
using Axes = std::vector<int>;

enum class Padding { Valid, Same };

/// How a convolution or a pool slides over an image's height and width. A sequence is an image one
/// pixel wide.
struct Window {
  std::array<int64_t, 2> size = {1, 1};
  std::array<int64_t, 2> strides = {1, 1};
  std::array<int64_t, 2> dilations = {1, 1};
  Padding padding = Padding::Valid;

  /// Zeros around the input of a Valid convolution, fewer than reach().
  std::array<int64_t, 2> before = {0, 0};
  std::array<int64_t, 2> after = {0, 0};

  int64_t reach(int axis) const { return (size[axis] - 1) * dilations[axis] + 1; }

  /// How many windows fit along `axis` (0 or 1) of that length: zero or less if none does.
  int64_t output_length(int axis, int64_t length) const;
  int64_t padding_before(int axis, int64_t length) const;

  bool operator==(const Window&) const = default;
};

enum class Interpolation { Nearest, Linear, Cubic, Lanczos3, Lanczos5 };

/// How Resize changes one axis: to `length` or, if that is 0, to `factor` times its own.
struct Resampling {
  int axis = 1;
  int64_t length = 0;
  int64_t factor = 1;
  Interpolation interpolation = Interpolation::Nearest;
  bool antialias = false;  ///< When shrinking, widens the kernel to match.

  bool operator==(const Resampling&) const = default;
};

/// What Warp finds outside an image: `fill_value`, or the image continued.
enum class Fill { Constant, Nearest, Reflect, Wrap };

struct Warping {
  Interpolation interpolation = Interpolation::Linear;  ///< Or Nearest.
  Fill fill = Fill::Reflect;
  float fill_value = 0;

  bool operator==(const Warping&) const = default;
};

/// A stretch of one axis: what Slice keeps, or where Pad puts its input.
struct Range {
  int axis = 0;
  int64_t begin = 0;
  int64_t end = 0;

  bool operator==(const Range&) const = default;
};

/// Which factors of a BatchMatMul have their last two axes swapped first.
struct Transposes {
  bool a = false;
  bool b = false;

  bool operator==(const Transposes&) const = default;
};

/// Gru applies its reset gate after the product with the recurrent kernel, and GruResetFirst
/// before.
enum class Cell { Lstm, Gru, GruResetFirst, Simple };

/// HardSigmoid is Keras 3's, clip(x / 6 + 0.5, 0, 1), and OldHardSigmoid clip(x / 5 + 0.5, 0, 1).
enum class CellActivation {
  Tanh,
  Sigmoid,
  HardSigmoid,
  Relu,
  Linear,
  OldHardSigmoid,
  Softsign,
  Softplus,
  Elu,
  Selu,
};

struct Recurrence {
  Cell cell = Cell::Lstm;
  CellActivation activation = CellActivation::Tanh;
  CellActivation gate_activation = CellActivation::Sigmoid;
  bool reverse = false;  ///< Visit the steps last to first. Outputs stay in the input's order.

  // Which RecurrentExtras the node has. recurrent() sets these.
  bool initialized = false;
  bool masked = false;
  bool dropped = false;

  /// Column blocks of the kernels: an LSTM's i, f, c, o, or a GRU's z, r, h.
  int gates() const { return cell == Cell::Lstm ? 4 : cell == Cell::Simple ? 1 : 3; }
  int states() const { return cell == Cell::Lstm ? 2 : 1; }  ///< h, and an LSTM's c.

  /// A Recurrent node's inputs, and how many of them have gradients: those come first.
  int differentiable() const {
    return 2 + (cell == Cell::Gru ? 1 : 0) + (initialized ? states() : 0);
  }
  int inputs() const { return differentiable() + (masked ? 1 : 0) + (dropped ? 1 : 0); }

  bool operator==(const Recurrence&) const = default;
};

struct RecurrenceGrad {
  Recurrence recurrence;
  Axes given;  ///< For each input after Recurrent's, the forward output it is the gradient of.

  bool operator==(const RecurrenceGrad&) const = default;
};

/// How Attention turns the products of queries and keys into shares.
struct Attending {
  float scale = 1;
  float cap = 0;        ///< If not 0, a scaled product s becomes cap * tanh(s).
  bool zeroes = false;  ///< A query that may see no key gives zeros, not equal shares.
  float dropout = 0;    ///< A share is dropped where its draw from `stream` is below this.
  float boost = 1;      ///< The factor of the shares that are kept.
  int64_t stream = 0;
  // Which AttentionExtras the node has. attention() sets these.
  bool biased = false;
  bool masked = false;
  bool dropped = false;

  int inputs() const { return 3 + (biased ? 1 : 0) + (masked ? 1 : 0) + (dropped ? 1 : 0); }

  bool operator==(const Attending&) const = default;
};

struct Normalizing {
  float epsilon = 0;
  bool centred = true;  ///< If false, divides by the root of the mean square.

  bool operator==(const Normalizing&) const = default;
};

/// How SoftmaxCrossEntropy gets its logits.
struct Classifying {
  bool transposed = false;  ///< The weights have a row for each class, as a tied embedding has.
  bool biased = false;

  bool operator==(const Classifying&) const = default;
};

struct Loop;  // See loops.h.
using LoopPtr = std::shared_ptr<const Loop>;

enum class Intent;

/// An operation that the other ops cannot express, because a length is unknown: see stand_ins.h.
struct StandIn {
  Intent intent;
  std::vector<int64_t> numbers;

  bool operator==(const StandIn&) const = default;
};

struct ConstantData {
  Tensor tensor;

  bool operator==(const ConstantData& other) const;
};

using Attributes = std::variant<std::monostate, int64_t, Axes, Window, Resampling, Warping, Range,
                                Transposes, Recurrence, RecurrenceGrad, Attending, Normalizing,
                                Classifying, StandIn, ConstantData, VariablePtr, LoopPtr>;

}  // namespace tahr::graph
