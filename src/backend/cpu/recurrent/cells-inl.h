// The recurrent cells, each on one vector of units. Compiled once for each instruction set.
//
// A cell has kGates gates and kStates states, the first of which is its output. Each turn leaves a
// record of kRecord vectors, from which state() and backward() can work: open() gives the first
// kOpened, and forward() the rest and the new states. The projected input and the product with the
// recurrent kernel come apart, as a GRU needs. The loops and products are common to all cells.

#if defined(TAHR_CELLS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAHR_CELLS_INL_H
#undef TAHR_CELLS_INL_H
#else
#define TAHR_CELLS_INL_H
#endif

#include "backend/cpu/kernels/math-inl.h"
#include "backend/cpu/recurrent/recurrent.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {

using graph::CellActivation;

HWY_INLINE Vec activate(CellActivation activation, Vec x) {
  const Vec half = splat(0.5F);
  switch (activation) {
    case CellActivation::Tanh: return tanh(x);
    case CellActivation::Sigmoid: return hn::MulAdd(tanh(x * half), half, half);
    case CellActivation::HardSigmoid: return clamp(hn::MulAdd(x, splat(1.F / 6), half), 0, 1);
    case CellActivation::Relu: return at_least(x, zero());
    case CellActivation::Linear: break;
  }
  return x;
}

/// The gradient of the activation's input, from its output `y` and that output's gradient.
HWY_INLINE Vec pull_back(CellActivation activation, Vec y, Vec gradient) {
  switch (activation) {
    case CellActivation::Tanh: return gradient * hn::NegMulAdd(y, y, splat(1));
    case CellActivation::Sigmoid: return gradient * hn::NegMulAdd(y, y, y);
    case CellActivation::HardSigmoid:
      return hn::IfThenZeroElse(hn::Or(hn::Le(y, zero()), hn::Ge(y, splat(1))),
                                gradient * splat(1.F / 6));
    case CellActivation::Relu: return hn::IfThenElseZero(is_nonzero(y), gradient);
    case CellActivation::Linear: break;
  }
  return gradient;
}

/// The usual activations, known when compiling.
struct UsualActivations {
  static constexpr CellActivation main = CellActivation::Tanh;
  static constexpr CellActivation gate = CellActivation::Sigmoid;
};

struct AnyActivations {
  CellActivation main;
  CellActivation gate;
};

template <typename Activations>
struct LstmCell {
  static constexpr int kGates = 4;
  static constexpr int kStates = 2;
  static constexpr int kOpened = 4;
  static constexpr int kRecord = record_vectors(graph::Cell::Lstm);
  static constexpr bool kReadsOutput = false;  ///< The last one, other than through the kernel.
  enum { kInput, kForget, kCandidate, kOutput, kMemory, kShownMemory };

  Activations activations;

  HWY_INLINE void open(const Vec* projected, const Vec* recurrent, Vec* gates) const {
    TAHR_UNROLL
    for (int g = 0; g < kGates; ++g) gates[g] = projected[g] + recurrent[g];
    if constexpr (std::is_same_v<Activations, UsualActivations>) {
      const Vec half = splat(0.5F);
      TAHR_UNROLL
      for (int g = 0; g < kGates; ++g) gates[g] = g == kCandidate ? gates[g] : gates[g] * half;
      tanh_each<kGates>(gates);
      TAHR_UNROLL
      for (int g = 0; g < kGates; ++g) {
        gates[g] = g == kCandidate ? gates[g] : hn::MulAdd(gates[g], half, half);
      }
    } else {
      for (int g = 0; g < kGates; ++g) {
        gates[g] = activate(g == kCandidate ? activations.main : activations.gate, gates[g]);
      }
    }
  }

  HWY_INLINE void forward(Vec* record, Vec* states) const {
    states[1] = hn::MulAdd(record[kForget], states[1], record[kInput] * record[kCandidate]);
    record[kMemory] = states[1];
    record[kShownMemory] = activate(activations.main, states[1]);
    states[0] = record[kOutput] * record[kShownMemory];
  }

  /// A state after the turn that `record`, whose vectors are `stride` apart, is of.
  static HWY_INLINE Vec state(int which, const float* record, int64_t stride) {
    return which == 0 ? load(record + kOutput * stride) * load(record + kShownMemory * stride)
                      : load(record + kMemory * stride);
  }

  /// Gives the gradients of what open() took, and takes the states' gradients back one turn, but
  /// for what flows through the recurrent kernel.
  HWY_INLINE void backward(const Vec* record, const Vec* before, Vec* d_states, Vec* d_projected,
                           Vec* d_recurrent) const {
    const Vec d_memory = d_states[1] + pull_back(activations.main, record[kShownMemory],
                                                 d_states[0] * record[kOutput]);
    d_projected[kInput] =
        pull_back(activations.gate, record[kInput], d_memory * record[kCandidate]);
    d_projected[kForget] = pull_back(activations.gate, record[kForget], d_memory * before[1]);
    d_projected[kCandidate] =
        pull_back(activations.main, record[kCandidate], d_memory * record[kInput]);
    d_projected[kOutput] =
        pull_back(activations.gate, record[kOutput], d_states[0] * record[kShownMemory]);
    d_states[1] = d_memory * record[kForget];
    TAHR_UNROLL
    for (int g = 0; g < kGates; ++g) d_recurrent[g] = d_projected[g];
  }
};

/// Calls `function` with the cell that `recurrence` describes.
template <typename Function>
HWY_INLINE void with_cell(const graph::Recurrence& recurrence, const Function& function) {
  if (recurrence.activation == UsualActivations::main &&
      recurrence.gate_activation == UsualActivations::gate) {
    return function(LstmCell<UsualActivations>());
  }
  function(LstmCell<AnyActivations>{{recurrence.activation, recurrence.gate_activation}});
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
