#include "backend/cpu/kernels/product.h"
#include "backend/cpu/recurrent/roster.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/recurrent/forward.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/recurrent/cells-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

/// All of the forward pass that does not depend on the cell's maths.
class ForwardRows {
 protected:
  HWY_NOINLINE ForwardRows(const RecurrentLayout& layout, const RecurrentForward& work)
      : layout_(layout),
        work_(work),
        states_(work.scratch),
        sums_(states_ + work.rows * layout.states()),
        records_(sums_ + work.rows * layout.gates()),
        factors_(records_ + work.rows * layout.record),
        roster_(layout, work.input, work.rows, factors_ + work.rows * layout.padded) {
    for (int g = 0; g < layout.group_count; ++g) {
      const GateGroup& group = layout.groups[g];
      const bool takes_states = work.input.dropout == nullptr && g == 0;
      products_[g] = {.n = group.width,
                      .k = layout.units,
                      .a = takes_states ? MatrixView{states_, layout.states()}
                                        : MatrixView{factors_, layout.padded},
                      .b = packed_panels(layout.units, group.width, work.packed + group.packed),
                      .c = sums_ + group.column,
                      .c_row = layout.gates()};
    }
    std::fill(states_, sums_, 0.F);
    for (int s = 0; s < kMostStates && work.input.initial_states[s] != nullptr; ++s) {
      for (int64_t place = 0; place < work.rows; ++place) {
        copy(work.input.initial_states[s] + roster_[place].row * layout.units, layout.units,
             state_at(place, s));
      }
    }
  }

  float* state_at(int64_t place, int which) const {
    return states_ + place * layout_.states() + which * layout_.padded;
  }

  float* record_at(int64_t place, int64_t turn) const {
    return work_.history != nullptr ? work_.history + roster_.record_of(place, turn)
                                    : records_ + place * layout_.record;
  }

  HWY_INLINE void multiply_group(int g, int64_t rows, int64_t turn) {
    if (products_[g].a.data == factors_) make_factors(g, rows, turn);
    products_[g].m = rows;
    multiply(products_[g]);
  }

  HWY_NOINLINE void finish() const {
    for (int64_t place = 0; place < work_.rows; ++place) {
      for (int s = 0; s < kMostStates; ++s) {
        if (work_.states[s] == nullptr) continue;
        copy(state_at(place, s), layout_.units,
             work_.states[s] + roster_[place].row * layout_.units);
      }
      if (work_.input.mask != nullptr && work_.sequence != nullptr) repeat_outputs(place);
    }
  }

  const RecurrentLayout& layout_;
  const RecurrentForward& work_;
  float* states_;   // This array and the next three go by place in the roster.
  float* sums_;     // The states times the recurrent kernel.
  float* records_;  // The records, when no history is kept.
  float* factors_;  // A product's left factor, where that is not h itself.
  Roster roster_;

 private:
  HWY_NOINLINE void make_factors(int g, int64_t rows, int64_t turn) const {
    for (int64_t place = 0; place < rows; ++place) {
      float* factor = factors_ + place * layout_.padded;
      multiply_units(state_at(place, 0), roster_.dropout(place, layout_.groups[g].first),
                     layout_.units, factor);
      if (g < layout_.early_groups()) continue;
      multiply_units(factor, record_at(place, turn) + kResetGate * layout_.padded, layout_.units,
                     factor);
    }
  }

  // A masked step outputs h as it was before that step.
  void repeat_outputs(int64_t place) const {
    const int64_t units = layout_.units;
    const float* shown = work_.input.initial_states[0];
    if (shown != nullptr) shown += roster_[place].row * units;
    for (int64_t position = 0; position < layout_.steps; ++position) {
      const int64_t step = roster_.step_in_order(place, position);
      float* output = work_.sequence + step * units;
      if (work_.input.mask[step] != 0) {
        shown = output;
      } else if (shown != nullptr) {
        copy(shown, units, output);
      } else {
        std::fill_n(output, units, 0.F);
      }
    }
  }

  std::array<Product, kMostGates> products_;
};

template <typename Cell>
class ForwardPass : ForwardRows {
 public:
  ForwardPass(const Cell& cell, const RecurrentLayout& layout, const RecurrentForward& work)
      : ForwardRows(layout, work), cell_(cell) {}

  void run() {
    for (int64_t place = 0; place < work_.rows && work_.input.prefix != nullptr; ++place) {
      follow_prefix(place);
    }
    const int early = layout_.early_groups();
    int64_t rows = 0;
    for (int64_t turn = roster_[0].start; turn < roster_.turns(); ++turn) {
      while (rows < work_.rows && roster_[rows].start <= turn) ++rows;
      for (int g = 0; g < early; ++g) multiply_group(g, rows, turn);
      for (int64_t place = 0; place < rows; ++place) open_gates(place, turn);
      if constexpr (Cell::kResetsFirst) multiply_group(early, rows, turn);
      for (int64_t place = 0; place < rows; ++place) advance(place, turn);
    }
    finish();
  }

 private:
  // Takes over what the shared prefix has worked out for this row.
  void follow_prefix(int64_t place) {
    const int64_t turns = roster_[place].start;
    const int64_t padded = layout_.padded;
    const auto state = [&](int s, int64_t turn, int64_t u) HWY_ATTR {
      return Cell::state(s, work_.input.prefix + turn * layout_.record + u, padded);
    };
    for (int64_t u = 0; u < padded && turns > 0; u += kLanes) {
      for (int s = 0; s < Cell::kStates; ++s) store(state(s, turns - 1, u), state_at(place, s) + u);
    }
    for (int64_t turn = 0; turn < turns && work_.sequence != nullptr; ++turn) {
      float* output = work_.sequence + roster_.step_of(place, turn) * layout_.units;
      for (int64_t u = 0; u < padded; u += kLanes)
        store(state(0, turn, u), output + u, layout_.units - u);
    }
  }

  // The gates have a loop of their own, because their activations are independent, and so overlap.
  HWY_INLINE void open_gates(int64_t place, int64_t turn) {
    const int64_t units = layout_.units;
    const int64_t padded = layout_.padded;
    const float* projected = roster_.projected(place, turn);
    const float* next = roster_.projected(place, std::min(turn + 1, roster_.turns() - 1));
    const float* sums = sums_ + place * layout_.gates();
    float* record = record_at(place, turn);
    const int64_t ahead = layout_.record;
    for (int64_t u = 0; u < padded; u += kLanes) {
      Vec inputs[Cell::kGates];
      Vec products[Cell::kGates];
      Vec opened[Cell::kOpened];
      TAHR_UNROLL
      for (int g = 0; g < Cell::kGates; ++g) {
        inputs[g] = load(projected + g * units + u, units - u);
        products[g] = load(sums + g * padded + u);
      }
      if constexpr (Cell::kHasBias)
        products[2] = products[2] + load(work_.input.bias + u, units - u);
      // Each pass prefetches its share of the next turn's cache lines.
      for (int64_t i = u * Cell::kGates; i < (u + kLanes) * Cell::kGates; i += 16) {
        prefetch(next, i);
        prefetch(record, ahead + i);
      }
      cell_.open(inputs, products, opened);
      TAHR_UNROLL
      for (int g = 0; g < Cell::kOpened; ++g) store(opened[g], record + g * padded + u);
    }
  }

  HWY_INLINE void advance(int64_t place, int64_t turn) {
    const int64_t units = layout_.units;
    const int64_t padded = layout_.padded;
    const int64_t ahead = layout_.record;
    float* kept = record_at(place, turn);
    float* own_states = state_at(place, 0);
    const float* late = sums_ + (place + 1) * layout_.gates() - padded;
    float* output =
        work_.sequence != nullptr ? work_.sequence + roster_.step_of(place, turn) * units : nullptr;
    for (int64_t u = 0; u < padded; u += kLanes) {
      Vec record[Cell::kRecord];
      Vec states[Cell::kStates];
      TAHR_UNROLL
      for (int g = 0; g < Cell::kOpened; ++g) record[g] = load(kept + g * padded + u);
      TAHR_UNROLL
      for (int s = 0; s < Cell::kStates; ++s) states[s] = load(own_states + s * padded + u);
      cell_.forward(record, states, Cell::kResetsFirst ? load(late + u) : zero());
      TAHR_UNROLL
      for (int i = Cell::kSettled; i < Cell::kRecord; ++i) {
        prefetch(kept, ahead + i * padded + u);
        store(record[i], kept + i * padded + u);
      }
      TAHR_UNROLL
      for (int s = 0; s < Cell::kStates; ++s) store(states[s], own_states + s * padded + u);
      if (output != nullptr) store(states[0], output + u, units - u);
    }
  }

  Cell cell_;
};

}  // namespace

HWY_FLATTEN void run_forward(const RecurrentLayout& layout, const RecurrentForward& work) {
  with_cell(layout.recurrence,
            [&](const auto& cell) HWY_ATTR { ForwardPass(cell, layout, work).run(); });
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {

HWY_EXPORT(run_forward);

void run_recurrent(const RecurrentLayout& layout, const RecurrentForward& work) {
  HWY_DYNAMIC_DISPATCH(run_forward)(layout, work);
}

}  // namespace tahr::backend::cpu
#endif
