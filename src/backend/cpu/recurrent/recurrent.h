#pragma once

#include <array>

#include "backend/cpu/kernels/row_sums.h"
#include "graph/attributes.h"

namespace tahr::backend::cpu {

inline constexpr int kMostStates = 2;
inline constexpr int kMostGates = 4;

/// How many values a cell keeps of each unit at each turn.
constexpr int record_vectors(graph::Cell cell) {
  switch (cell) {
    case graph::Cell::Lstm: return 6;
    case graph::Cell::Gru: return 5;
    case graph::Cell::GruResetFirst: return 4;
    case graph::Cell::Simple: return 1;
  }
  return 0;
}

/// Gates whose columns of the recurrent kernel meet the same left factor, and so are one product.
/// Usually that is all of them, and the factor is h. Dropout gives each gate a factor of its own,
/// and a GRU that resets first gives one to its candidate.
struct GateGroup {
  int first = 0;
  int64_t column = 0;  ///< The group's first column among the padded gates.
  int64_t width = 0;   ///< The group's number of columns.
  int64_t packed = 0;  ///< Where the group's columns start in the packed kernel.
  int64_t packed_transposed = 0;
};

/// The sizes of a recurrent layer, and of its kernels' buffers. A "turn" counts steps in the order
/// that they are visited. Inside the kernels, every gate and state is padded to whole vectors.
struct RecurrentLayout {
  RecurrentLayout(const graph::Recurrence& given, int64_t step_count, int64_t unit_count);

  graph::Recurrence recurrence;
  int64_t steps;
  int64_t units;
  int64_t padded;  ///< The units, padded to whole vectors.
  int64_t record;  ///< What one turn of one row keeps for the backward pass.
  int64_t depth;   ///< Turns of rows gathered before they are added to the kernel's gradient.
  int group_count = 0;
  std::array<GateGroup, kMostGates + 1> groups;  ///< The one after the last marks their end.

  bool resets_first() const { return recurrence.cell == graph::Cell::GruResetFirst; }

  /// The number of groups whose product can be taken before any gate is computed.
  int early_groups() const { return group_count - (resets_first() ? 1 : 0); }
  int64_t factors() const { return group_count * padded; }

  int64_t projected() const { return recurrence.gates() * units; }
  int64_t gates() const { return recurrence.gates() * padded; }
  int64_t states() const { return recurrence.states() * padded; }
  int64_t step_at(int64_t turn) const { return recurrence.reverse ? steps - 1 - turn : turn; }

  int64_t packed_size(bool transposed) const;
  int64_t kernel_size() const { return units * gates(); }
  int64_t sums_size() const { return kernel_size() + padded; }  ///< The kernel's, then the bias's.
  int64_t scratch() const { return record + depth * (gates() + factors()); }
  int64_t scratch_per_row() const {
    return 3 * gates() + 2 * (states() + kMostLanes) + record + factors() +
           (recurrence.masked ? steps : 0);
  }

  /// Needs kernel_size() of scratch.
  void pack(const float* kernel, bool transposed, float* packed, float* scratch) const;

  /// Either gradient may be null.
  void unpack_gradients(const float* sums, float* d_kernel, float* d_bias) const;
};

/// Where the projected inputs come from: [rows, steps, projected], or the rows of a table.
struct RecurrentInput {
  const float* values = nullptr;
  const int32_t* tokens = nullptr;  ///< [rows, steps]
  RowSums table;

  /// If set, the records of a row that is all token 0. Rows that start with that token share them,
  /// and join in at their first other token.
  const float* prefix = nullptr;

  /// If not 0, the input is the all-zero row itself, with this many turns.
  int64_t prefix_turns = 0;

  // See graph::RecurrentExtras. Only the bias may be combined with a prefix.
  const float* bias = nullptr;
  const float* mask = nullptr;
  const float* dropout = nullptr;
  std::array<const float*, kMostStates> initial_states = {};
};

/// How many turns start with token 0.
int64_t count_padding(const RecurrentLayout& layout, const int32_t* row_of_tokens);

struct RecurrentForward {
  int64_t rows = 0;
  RecurrentInput input;
  const float* packed = nullptr;
  float* history = nullptr;  ///< [rows, steps, record]. This and the outputs may be null.
  float* sequence = nullptr;
  std::array<float*, kMostStates> states = {};
  float* scratch = nullptr;
};

struct RecurrentBackward {
  int64_t rows = 0;
  RecurrentInput input;
  const float* packed = nullptr;  ///< Transposed.
  const float* history = nullptr;
  const float* d_sequence = nullptr;  ///< Any of the gradients may be null.
  std::array<const float*, kMostStates> d_states = {};
  float* d_projected = nullptr;

  /// If set, the transposed and packed kernel that projected rows of `input_width` values.
  /// `d_projected` then takes the gradient of those rows instead.
  const float* input_kernel = nullptr;
  int64_t input_width = 0;

  std::array<float*, kMostStates> d_initial_states = {};
  float* row_sums = nullptr;  ///< Takes d_projected by token. For the prefix, just token 0's sum.
  float* sums = nullptr;      ///< The sums of the recurrent kernel's gradient, and of the bias's.

  /// [steps, states]: the gradients of the prefix's states after each turn. Rows add to them, and
  /// the prefix's own pass reads them.
  float* prefix_sums = nullptr;
  float* scratch = nullptr;
};

void run_recurrent(const RecurrentLayout& layout, const RecurrentForward& work);
void run_recurrent(const RecurrentLayout& layout, const RecurrentBackward& work);

}  // namespace tahr::backend::cpu
