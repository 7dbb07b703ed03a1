#include <algorithm>

#include "backend/cpu/kernels/product.h"
#include "backend/cpu/recurrent/recurrent.h"

namespace tahr::backend::cpu {

RecurrentLayout::RecurrentLayout(const graph::Recurrence& given, int64_t step_count,
                                 int64_t unit_count)
    : recurrence(given),
      steps(step_count),
      units(unit_count),
      padded(round_up(units, current_isa().lanes)),
      record(record_vectors(recurrence.cell) * padded),
      depth(std::clamp<int64_t>(units, 48, 256)) {}

int64_t RecurrentLayout::packed_size(bool transposed) const {
  return transposed ? cpu::packed_size(gates(), units) : cpu::packed_size(units, gates());
}

void RecurrentLayout::pack(const float* kernel, bool transposed, float* packed,
                           float* scratch) const {
  for (int64_t run = 0; run < units * recurrence.gates(); ++run) {
    float* to = scratch + run * padded;
    std::fill(std::copy_n(kernel + run * units, units, to), to + padded, 0.F);
  }
  const MatrixView matrix = {scratch, gates()};
  if (transposed) return cpu::pack(matrix.transposed(), gates(), units, panel_width(units), packed);
  cpu::pack(matrix, units, gates(), panel_width(gates()), packed);
}

void RecurrentLayout::unpack_gradient(const float* sums, float* gradient) const {
  for (int64_t run = 0; run < units * recurrence.gates(); ++run) {
    std::copy_n(sums + run * padded, units, gradient + run * units);
  }
}

int64_t count_padding(const RecurrentLayout& layout, const int32_t* row_of_tokens) {
  int64_t turn = 0;
  while (turn < layout.steps && row_of_tokens[layout.step_at(turn)] == 0) ++turn;
  return turn;
}

}  // namespace tahr::backend::cpu
