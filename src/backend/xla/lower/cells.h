#pragma once

#include <vector>

#include "graph/attributes.h"

// The maths of recurrent cells, for StableHLO's arrays and for a GPU thread's registers alike.

namespace tahr::backend::xla {

template <typename Array>
struct Activated {
  Array value;
  Array slope;
};

template <typename Array>
Activated<Array> hard_sigmoid(const Array& x, double reach) {
  return {clamp(x / (2 * reach) + 0.5, 0, 1),
          indicator(compare(unary("abs", x), "LT", reach)) / (2 * reach)};
}

template <typename Array>
Activated<Array> elu(const Array& x, double alpha, double scale) {
  const Array is_positive = compare(x, "GT", 0);
  return {select(is_positive, x * scale, unary("exponential_minus_one", x) * (scale * alpha)),
          select(is_positive, scale, unary("exponential", x) * (scale * alpha))};
}

// The compiler drops the half that is not used.
template <typename Array>
Activated<Array> activate(graph::CellActivation activation, const Array& x) {
  using graph::CellActivation;
  switch (activation) {
    case CellActivation::Tanh: {
      const Array y = unary("tanh", x);
      return {y, 1 - y * y};
    }
    case CellActivation::Sigmoid: {
      const Array y = unary("logistic", x);
      return {y, y * (1 - y)};
    }
    case CellActivation::HardSigmoid: return hard_sigmoid(x, 3);
    case CellActivation::OldHardSigmoid: return hard_sigmoid(x, 2.5);
    case CellActivation::Relu: return {binary("maximum", x, 0), indicator(compare(x, "GT", 0))};
    case CellActivation::Softsign: {
      const Array divisor = 1 + unary("abs", x);
      return {x / divisor, 1 / (divisor * divisor)};
    }
    case CellActivation::Softplus: {
      const Array tail = unary("exponential", unary("negate", unary("abs", x)));
      return {binary("maximum", x, 0) + unary("log_plus_one", tail), unary("logistic", x)};
    }
    case CellActivation::Elu: return elu(x, 1, 1);
    case CellActivation::Selu: return elu(x, 1.6732632423543772, 1.0507009873554805);
    case CellActivation::Linear: break;
  }
  return {x, filled_like(x, 1)};
}

/// One turn of a recurrent cell, forward and back. An array has a block of units, or one such block
/// for each gate. `Weights` cuts and joins them, and multiplies them by the recurrent kernel.
template <typename Weights>
class Cell {
 public:
  using Array = typename Weights::Array;
  using Arrays = std::vector<Array>;

  Cell(const graph::Recurrence& recurrence, const Weights& weights)
      : recurrence_(recurrence), weights_(weights) {}

  struct Turn {
    Arrays states;

    /// For the backward pass: the gates before their activations, the states before the turn, and
    /// for a Cell::Gru the candidate's product with its bias.
    Arrays memory;
  };

  Turn forward(const Array& projected, const Arrays& states) const {
    const auto squash = [&](const Array& x) { return activate(recurrence_.activation, x).value; };
    const Array& h = states[0];
    if (recurrence_.cell == Kind::Simple) {
      const Array sums = projected + weights_.feed(h, 0, 1);
      return {{squash(sums)}, {sums, h}};
    }
    if (recurrence_.cell == Kind::Lstm) {
      const Array sums = projected + weights_.feed(h, 0, 4);
      const Array c = gate(sums, 1) * states[1] + gate(sums, 0) * squash(block(sums, 2));
      return {{gate(sums, 3) * squash(c), c}, {sums, h, states[1]}};
    }
    const bool resets_first = recurrence_.cell == Kind::GruResetFirst;
    const Array fed = weights_.feed(h, 0, resets_first ? 2 : 3);
    const Array gates = block(projected, 0, 2) + block(fed, 0, 2);
    const Array reset = gate(gates, 1);
    const Array product =
        resets_first ? weights_.feed(reset * h, 2, 1) : block(fed, 2) + weights_.bias();
    const Array sum = block(projected, 2) + (resets_first ? product : reset * product);
    const Array candidate = squash(sum);
    Turn turn = {{candidate + gate(gates, 0) * (h - candidate)}, {weights_.join({gates, sum}), h}};
    if (!resets_first) turn.memory.push_back(product);
    return turn;
  }

  struct Slopes {
    Array projected;
    Arrays states;  ///< The gradients of the states before the turn.
  };

  /// `slopes` are the gradients of the states after the turn.
  Slopes backward(const Arrays& memory, const Arrays& slopes) const {
    if (recurrence_.cell == Kind::Lstm) return lstm_backward(memory, slopes);
    if (recurrence_.cell != Kind::Simple) return gru_backward(memory, slopes[0]);
    const Array d_sums = slopes[0] * activate(recurrence_.activation, memory[0]).slope;
    return {d_sums, {weights_.feed_back(d_sums, 0, 1)}};
  }

 private:
  using Kind = graph::Cell;

  Array block(const Array& x, int first, int count = 1) const {
    return weights_.block(x, first, count);
  }

  Array gate(const Array& sums, int which) const {
    return activate(recurrence_.gate_activation, block(sums, which)).value;
  }

  Slopes lstm_backward(const Arrays& memory, const Arrays& slopes) const {
    const Array& sums = memory[0];
    const Array& c_before = memory[2];
    const auto input = activate(recurrence_.gate_activation, block(sums, 0));
    const auto forget = activate(recurrence_.gate_activation, block(sums, 1));
    const auto candidate = activate(recurrence_.activation, block(sums, 2));
    const auto output = activate(recurrence_.gate_activation, block(sums, 3));
    const auto c =
        activate(recurrence_.activation, forget.value * c_before + input.value * candidate.value);
    const Array dc = slopes[1] + slopes[0] * output.value * c.slope;
    const Array d_sums =
        weights_.join({dc * candidate.value * input.slope, dc * c_before * forget.slope,
                       dc * input.value * candidate.slope, slopes[0] * c.value * output.slope});
    return {d_sums, {weights_.feed_back(d_sums, 0, 4), dc * forget.value}};
  }

  Slopes gru_backward(const Arrays& memory, const Array& dh) const {
    const Array& sums = memory[0];
    const Array& h = memory[1];
    const auto update = activate(recurrence_.gate_activation, block(sums, 0));
    const auto reset = activate(recurrence_.gate_activation, block(sums, 1));
    const auto candidate = activate(recurrence_.activation, block(sums, 2));
    const Array d_update = dh * (h - candidate.value) * update.slope;
    const Array d_candidate = dh * (1 - update.value) * candidate.slope;
    const Array kept = dh * update.value;
    if (recurrence_.cell == Kind::Gru) {
      const Array d_reset = d_candidate * memory[2] * reset.slope;
      const Array d_fed = weights_.join({d_update, d_reset, d_candidate * reset.value});
      return {weights_.join({d_update, d_reset, d_candidate}),
              {kept + weights_.feed_back(d_fed, 0, 3)}};
    }
    const Array d_reset_h = weights_.feed_back(d_candidate, 2, 1);
    const Array d_gates = weights_.join({d_update, d_reset_h * h * reset.slope});
    return {weights_.join({d_gates, d_candidate}),
            {kept + d_reset_h * reset.value + weights_.feed_back(d_gates, 0, 2)}};
  }

  graph::Recurrence recurrence_;
  const Weights& weights_;
};

}  // namespace tahr::backend::xla
