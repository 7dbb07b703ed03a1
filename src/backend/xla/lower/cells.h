#pragma once

#include "backend/xla/hlo/ops.h"
#include "graph/attributes.h"

namespace tahr::backend::xla {

/// One turn of a recurrent cell, forward and back. Arrays are [rows, units], or [rows, gates *
/// units] with a block for each gate.
class Cell {
 public:
  struct Weights {
    hlo::Array kernel;
    hlo::Array bias;     ///< Only a Cell::Gru has one.
    hlo::Array dropout;  ///< May be empty.
  };

  Cell(const graph::Recurrence& recurrence, const Weights& weights, hlo::Arithmetic arithmetic);

  struct Turn {
    hlo::Arrays states;

    /// For the way back: the gates before their activations, the states before the turn, and for a
    /// Cell::Gru the candidate's product with its bias.
    hlo::Arrays memory;
  };

  /// Also takes many turns at once, from [rows, steps, width], if their states are known.
  Turn forward(hlo::Array projected, const hlo::Arrays& states) const;

  struct Slopes {
    hlo::Array projected;
    hlo::Arrays states;  ///< Of those before the turn.
  };

  /// `slopes` are the gradients of the states after the turn.
  Slopes backward(const hlo::Arrays& memory, const hlo::Arrays& slopes) const;

  /// The gradients of the kernel and of any bias, from the memory and the gradient of `projected`
  /// at some steps, each [rows, steps, width].
  hlo::Arrays weight_gradients(const hlo::Arrays& memory, hlo::Array projected) const;

 private:
  hlo::Array block(hlo::Array x, int first, int count = 1) const;
  hlo::Array gate(hlo::Array sums, int which) const;
  hlo::Array dropped(hlo::Array h, int which) const;

  // The product with `count` blocks of the kernel, and its two gradients.
  hlo::Array feed(hlo::Array h, int first, int count) const;
  hlo::Array feed_back(hlo::Array slopes, int first, int count) const;
  hlo::Array kernel_gradient(hlo::Array h, hlo::Array slopes, int first, int count) const;

  Slopes lstm_backward(const hlo::Arrays& memory, const hlo::Arrays& slopes) const;
  Slopes gru_backward(const hlo::Arrays& memory, hlo::Array dh) const;

  graph::Recurrence recurrence_;
  Weights weights_;
  hlo::Arithmetic arithmetic_;
  int64_t units_;
};

}  // namespace tahr::backend::xla
