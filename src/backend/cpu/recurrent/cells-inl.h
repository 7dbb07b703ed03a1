// The recurrent cells, each on one vector of units. Compiled once for each instruction set.
//
// A cell has kGates gates and kStates states, the first of which is its output. Each turn leaves a
// record of kRecord vectors, from which state() and backward() can work: open() gives the first
// kOpened, and forward() those from kSettled on, and the new states. The projected input and the
// product with the recurrent kernel come apart, as a GRU needs. A cell that resets first takes its
// last gate's product `late`, between the two. The loops and products are common to all cells.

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

inline constexpr float kSeluScale = 1.0507009873554805F;
inline constexpr float kSeluDepth = kSeluScale * 1.6732632423543772F;

// Out of line, so that the loops of the common activations stay small.
HWY_NOINLINE inline Vec activate_rare(CellActivation activation, Vec x) {
  if (activation == CellActivation::Softsign) return x / (hn::Abs(x) + splat(1));
  const Vec decayed = exp(hn::Neg(hn::Abs(x)));
  if (activation == CellActivation::Softplus) return at_least(x, zero()) + log1p(decayed);
  const bool scaled = activation == CellActivation::Selu;
  return hn::IfThenElse(hn::Gt(x, zero()), x * splat(scaled ? kSeluScale : 1),
                        (decayed - splat(1)) * splat(scaled ? kSeluDepth : 1));
}

HWY_NOINLINE inline Vec slope_of_rare(CellActivation activation, Vec y) {
  const Vec rest = splat(1) - hn::Abs(y);
  if (activation == CellActivation::Softsign) return rest * rest;
  if (activation == CellActivation::Softplus) return splat(1) - exp(hn::Neg(y));
  const bool scaled = activation == CellActivation::Selu;
  return hn::IfThenElse(hn::Gt(y, zero()), splat(scaled ? kSeluScale : 1),
                        y + splat(scaled ? kSeluDepth : 1));
}

HWY_INLINE Vec hard_slope(CellActivation activation) {
  return splat(activation == CellActivation::HardSigmoid ? 1.F / 6 : 0.2F);
}

HWY_INLINE Vec activate(CellActivation activation, Vec x) {
  const Vec half = splat(0.5F);
  switch (activation) {
    case CellActivation::Tanh: return tanh(x);
    case CellActivation::Sigmoid: return hn::MulAdd(tanh(x * half), half, half);
    case CellActivation::HardSigmoid:
    case CellActivation::OldHardSigmoid:
      return clamp(hn::MulAdd(x, hard_slope(activation), half), 0, 1);
    case CellActivation::Relu: return at_least(x, zero());
    case CellActivation::Linear: return x;
    default: return activate_rare(activation, x);
  }
}

/// The gradient of the activation's input, from its output `y` and that output's gradient.
HWY_INLINE Vec pull_back(CellActivation activation, Vec y, Vec gradient) {
  switch (activation) {
    case CellActivation::Tanh: return gradient * hn::NegMulAdd(y, y, splat(1));
    case CellActivation::Sigmoid: return gradient * hn::NegMulAdd(y, y, y);
    case CellActivation::HardSigmoid:
    case CellActivation::OldHardSigmoid:
      return hn::IfThenZeroElse(hn::Or(hn::Le(y, zero()), hn::Ge(y, splat(1))),
                                gradient * hard_slope(activation));
    case CellActivation::Relu: return hn::IfThenElseZero(is_nonzero(y), gradient);
    case CellActivation::Linear: return gradient;
    default: return gradient * slope_of_rare(activation, y);
  }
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
  static constexpr int kSettled = 4;
  static constexpr int kRecord = record_vectors(graph::Cell::Lstm);
  static constexpr bool kResetsFirst = false;
  static constexpr bool kHasBias = false;
  /// Whether the last output is read other than through the kernel.
  static constexpr bool kReadsOutput = false;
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

  HWY_INLINE void forward(Vec* record, Vec* states, Vec /*late*/) const {
    states[1] = hn::MulAdd(record[kForget], states[1], record[kInput] * record[kCandidate]);
    record[kMemory] = states[1];
    record[kShownMemory] = activate(activations.main, states[1]);
    states[0] = record[kOutput] * record[kShownMemory];
  }

  /// One state after the turn that `record` describes. The record's vectors are `stride` apart.
  static HWY_INLINE Vec state(int which, const float* record, int64_t stride) {
    return which == 0 ? load(record + kOutput * stride) * load(record + kShownMemory * stride)
                      : load(record + kMemory * stride);
  }

  /// Writes what state() needs to give `states` back.
  static HWY_INLINE void put_states(const Vec* states, float* record, int64_t stride) {
    store(states[0], record + kOutput * stride);
    store(splat(1), record + kShownMemory * stride);
    store(states[1], record + kMemory * stride);
  }

  /// Gives the gradients of what open() took, and takes the states' gradients back one turn, but
  /// for what flows through the recurrent kernel.
  HWY_INLINE void backward(const Vec* record, const Vec* before, Vec /*late*/, Vec* d_states,
                           Vec* d_projected, Vec* d_recurrent) const {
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

inline constexpr int kResetGate = 1;  ///< The reset gate's index in a GRU's record.

/// The base of the cells that have one state, which is the last vector of their record.
template <graph::Cell kCell>
struct OneState {
  static constexpr int kStates = 1;
  static constexpr int kRecord = record_vectors(kCell);
  static constexpr bool kResetsFirst = kCell == graph::Cell::GruResetFirst;
  static constexpr bool kHasBias = kCell == graph::Cell::Gru;

  static HWY_INLINE Vec state(int /*which*/, const float* record, int64_t stride) {
    return load(record + (kRecord - 1) * stride);
  }

  static HWY_INLINE void put_states(const Vec* states, float* record, int64_t stride) {
    store(states[0], record + (kRecord - 1) * stride);
  }
};

template <graph::Cell kCell, typename Activations>
struct GruCell : OneState<kCell> {
  using OneState<kCell>::kRecord;
  using OneState<kCell>::kResetsFirst;
  static constexpr int kGates = 3;
  static constexpr int kOpened = kRecord - 1;
  static constexpr int kSettled = kRecord - 2;
  static constexpr bool kReadsOutput = true;

  // Only a cell that resets after the product keeps that product. The candidate opens as its input
  // alone.
  enum { kUpdate, kReset = kResetGate, kProduct, kCandidate = kRecord - 2, kState };

  Activations activations;

  HWY_INLINE void open(const Vec* projected, const Vec* recurrent, Vec* gates) const {
    gates[kUpdate] = projected[0] + recurrent[0];
    gates[kReset] = projected[1] + recurrent[1];
    if constexpr (std::is_same_v<Activations, UsualActivations>) {
      const Vec half = splat(0.5F);
      for (int g = 0; g < 2; ++g) gates[g] = gates[g] * half;
      tanh_each<2>(gates);
      for (int g = 0; g < 2; ++g) gates[g] = hn::MulAdd(gates[g], half, half);
    } else {
      gates[kUpdate] = activate(activations.gate, gates[kUpdate]);
      gates[kReset] = activate(activations.gate, gates[kReset]);
    }
    if constexpr (!kResetsFirst) gates[kProduct] = recurrent[2];
    gates[kCandidate] = projected[2];
  }

  HWY_INLINE void forward(Vec* record, Vec* states, Vec late) const {
    const Vec sum = kResetsFirst ? record[kCandidate] + late
                                 : hn::MulAdd(record[kReset], record[kProduct], record[kCandidate]);
    const Vec candidate = record[kCandidate] = activate(activations.main, sum);
    states[0] = record[kState] = hn::MulAdd(record[kUpdate], states[0] - candidate, candidate);
  }

  /// The gradient of the candidate's sum.
  HWY_INLINE Vec pull_candidate(Vec update, Vec candidate, Vec d_state) const {
    return pull_back(activations.main, candidate, hn::NegMulAdd(d_state, update, d_state));
  }

  /// `late` is the gradient of the reset state, if the cell resets first.
  HWY_INLINE void backward(const Vec* record, const Vec* before, Vec late, Vec* d_states,
                           Vec* d_projected, Vec* d_recurrent) const {
    const Vec d_candidate = pull_candidate(record[kUpdate], record[kCandidate], d_states[0]);
    const Vec d_reset = kResetsFirst ? late * before[0] : d_candidate * record[kProduct];
    d_recurrent[0] = d_projected[0] = pull_back(activations.gate, record[kUpdate],
                                                d_states[0] * (before[0] - record[kCandidate]));
    d_recurrent[1] = d_projected[1] = pull_back(activations.gate, record[kReset], d_reset);
    d_projected[2] = d_candidate;
    d_recurrent[2] = kResetsFirst ? d_candidate : d_candidate * record[kReset];
    d_states[0] = d_states[0] * record[kUpdate];
    if constexpr (kResetsFirst) d_states[0] = hn::MulAdd(late, record[kReset], d_states[0]);
  }
};

struct SimpleCell : OneState<graph::Cell::Simple> {
  static constexpr int kGates = 1;
  static constexpr int kOpened = 1;
  static constexpr int kSettled = 1;
  static constexpr bool kReadsOutput = false;

  CellActivation activation;

  HWY_INLINE void open(const Vec* projected, const Vec* recurrent, Vec* gates) const {
    gates[0] = activate(activation, projected[0] + recurrent[0]);
  }

  static HWY_INLINE void forward(Vec* record, Vec* states, Vec /*late*/) { states[0] = record[0]; }

  HWY_INLINE void backward(const Vec* record, const Vec* /*before*/, Vec /*late*/, Vec* d_states,
                           Vec* d_projected, Vec* d_recurrent) const {
    d_recurrent[0] = d_projected[0] = pull_back(activation, record[0], d_states[0]);
  }
};

/// Calls `function` with the cell that `recurrence` describes.
template <typename Function>
HWY_INLINE void with_cell(const graph::Recurrence& recurrence, const Function& function) {
  using enum graph::Cell;
  const AnyActivations any = {recurrence.activation, recurrence.gate_activation};
  const bool usual = any.main == UsualActivations::main && any.gate == UsualActivations::gate;
  switch (recurrence.cell) {
    case Lstm:
      return usual ? function(LstmCell<UsualActivations>())
                   : function(LstmCell<AnyActivations>{any});
    case Gru:
      return usual ? function(GruCell<Gru, UsualActivations>())
                   : function(GruCell<Gru, AnyActivations>{{}, any});
    case GruResetFirst: return function(GruCell<GruResetFirst, AnyActivations>{{}, any});
    case Simple: return function(SimpleCell{{}, any.main});
  }
}

/// to = a * b over `units`, and zero in the rest of the last vector. `b` may be null for ones.
HWY_INLINE void multiply_units(const float* a, const float* b, int64_t units, float* to) {
  for (int64_t u = 0; u < units; u += kLanes) {
    store(b != nullptr ? load(a + u, units - u) * load(b + u, units - u) : load(a + u, units - u),
          to + u);
  }
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
