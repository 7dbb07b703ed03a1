#include <utility>

#include "backend/cpu/kernels/product.h"
#include "backend/cpu/kernels/shortcuts.h"
#include "backend/cpu/recurrent/roster.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/recurrent/backward.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/recurrent/cells-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

/// All of the backward pass that does not depend on the cell's maths.
class BackwardRows {
 protected:
  HWY_NOINLINE BackwardRows(const RecurrentLayout& layout, const RecurrentBackward& work,
                            bool reads_output)
      : layout_(layout),
        work_(work),
        is_prefix_(work.input.prefix_turns > 0),
        is_initialized_(layout.recurrence.initialized),
        first_records_(work.scratch),
        d_states_(first_records_ + (is_initialized_ ? work.rows : 1) * layout.record),
        d_sums_(d_states_ + work.rows * layout.states()),
        factors_(d_sums_ + (layout.depth + work.rows) * layout.gates()),
        d_factors_(factors_ + (layout.depth + work.rows) * layout.factors()),
        d_turn_(d_factors_ + work.rows * layout.padded),
        roster_(layout, work.input, work.rows,
                d_turn_ + work.rows * (layout.gates() + work.input_width)),
        reads_output_(reads_output) {
    for (int g = 0; g < layout.group_count; ++g) {
      const GateGroup& group = layout.groups[g];
      const bool is_of_states = work.input.dropout == nullptr && g == 0;
      products_[g] = {
          .n = layout.padded,
          .k = group.width,
          .b = packed_panels(group.width, layout.units, work.packed + group.packed_transposed),
          .c = is_of_states ? d_states_ : d_factors_,
          .c_row = is_of_states ? layout.states() : layout.padded,
          .accumulate = is_of_states && reads_output};
    }
    std::fill(first_records_, d_sums_, 0.F);
    for (int64_t place = 0; place < work.rows; ++place) start(place);
  }

  float* d_states_at(int64_t place) const { return d_states_ + place * layout_.states(); }
  float* d_sums_at(int64_t place) const { return d_sums_ + (gathered_ + place) * layout_.gates(); }
  float* factors_at(int64_t place) const {
    return factors_ + (gathered_ + place) * layout_.factors();
  }

  // Readies the turn, and returns how many of the `rows` of the turn after it are at work.
  HWY_NOINLINE int64_t begin_turn(int64_t rows, int64_t turn) {
    while (rows > 0 && first_turn(rows - 1) > turn) hand_over(--rows);
    if (rows == 0 || has_vanished(rows, turn)) return 0;
    if (is_prefix_)
      add_to(work_.prefix_sums + turn * layout_.states(), layout_.states(), d_states_);
    if (work_.input.mask == nullptr || work_.d_sequence == nullptr) return rows;
    for (int64_t place = 0; place < rows; ++place) {
      const int64_t step = roster_.step_of(place, turn) - roster_[place].row * layout_.steps;
      take_repeated_outputs(place, layout_.step_at(step) + 1);
    }
    return rows;
  }

  // Takes the gates' gradients back through the recurrent kernel.
  HWY_NOINLINE void end_turn(int64_t rows, int64_t turn) {
    if (turn > 0) prefetch_token_sums(rows, turn - 1);
    if (work_.input_kernel != nullptr) pull_through_input_kernel(rows, turn);
    if (layout_.group_count > 1 || work_.input.dropout != nullptr) make_factors(rows, turn);
    for (int g = 0; g < layout_.early_groups() && (turn > 0 || is_initialized_); ++g) {
      multiply_group(g, rows);
      for (int64_t place = 0; place < rows && work_.input.dropout != nullptr; ++place) {
        if (g == 0 && !reads_output_) std::fill_n(d_states_at(place), layout_.padded, 0.F);
        add_to(d_factors_ + place * layout_.padded, layout_.padded, d_states_at(place));
      }
    }
    gathered_ += rows;
    if (gathered_ >= layout_.depth) add_to_kernel_gradient();
  }

  HWY_INLINE void multiply_group(int g, int64_t rows) {
    Product& product = products_[g];
    product.m = rows;
    product.a = {d_sums_at(0) + layout_.groups[g].column, layout_.gates()};
    multiply(product);
    for (int64_t place = 0; place < rows && work_.input.dropout != nullptr; ++place) {
      float* d_factor = d_factors_ + place * layout_.padded;
      multiply_units(d_factor, roster_.dropout(place, g), layout_.units, d_factor);
    }
  }

  HWY_NOINLINE void finish() {
    add_to_kernel_gradient();
    for (int64_t place = 0; place < work_.rows && is_initialized_; ++place) {
      if (work_.input.mask != nullptr && work_.d_sequence != nullptr)
        take_repeated_outputs(place, 0);
      for (int s = 0; s < kMostStates; ++s) {
        if (work_.d_initial_states[s] == nullptr) continue;
        copy(d_states_at(place) + s * layout_.padded, layout_.units,
             work_.d_initial_states[s] + roster_[place].row * layout_.units);
      }
    }
  }

  // Before a row's start, that is the prefix's record, or the one of its initial states.
  const float* record_at(int64_t place, int64_t turn) const {
    if (turn >= roster_[place].start) return work_.history + roster_.record_of(place, turn);
    if (turn >= 0 && work_.input.prefix != nullptr) {
      return work_.input.prefix + turn * layout_.record;
    }
    return first_records_ + (is_initialized_ ? place * layout_.record : 0);
  }

  // Where the gradient of this turn's projected input is stored; null if nowhere.
  float* d_projected_at(int64_t place, int64_t step) const {
    if (work_.input_kernel != nullptr) return d_turn_ + place * layout_.gates();
    return work_.d_projected != nullptr ? work_.d_projected + step * layout_.projected() : nullptr;
  }

  // Where the gradient of this turn's projected input is added; null if nowhere.
  float* token_sum(int64_t step) const {
    if (work_.row_sums == nullptr || is_prefix_) return work_.row_sums;
    return work_.input.table.at(work_.row_sums, work_.input.tokens[step]);
  }

  const RecurrentLayout& layout_;
  const RecurrentBackward& work_;
  bool is_prefix_;
  bool is_initialized_;
  float* first_records_;  // Hold the initial states, by place in the roster; or just zeros.
  float* d_states_;       // By place.
  float* d_sums_;         // The sums' gradients, for each turn of a row gathered so far.
  float* factors_;        // The left factors of those turns' products.
  float* d_factors_;      // By place, for one product whose factor is not h itself.
  float* d_turn_;         // By place, this turn's d_projected; then that times the input kernel.
  Roster roster_;

 private:
  // If each step's own gradient is wanted, a row goes back through the prefix by itself.
  int64_t first_turn(int64_t place) const {
    return work_.input.prefix != nullptr && work_.d_projected != nullptr ? 0 : roster_[place].start;
  }

  void pull_through_input_kernel(int64_t rows, int64_t turn) const {
    const int64_t width = work_.input_width;
    float* d_inputs = d_turn_ + work_.rows * layout_.gates();
    multiply({.m = rows,
              .n = width,
              .k = layout_.projected(),
              .a = {d_turn_, layout_.gates()},
              .b = packed_panels(layout_.projected(), width, work_.input_kernel),
              .c = d_inputs,
              .c_row = width});
    for (int64_t place = 0; place < rows; ++place) {
      copy(d_inputs + place * width, width,
           work_.d_projected + roster_.step_of(place, turn) * width);
    }
  }

  void start(int64_t place) {
    const int64_t units = layout_.units;
    for (int s = 0; s < kMostStates; ++s) {
      if (work_.d_states[s] == nullptr) continue;
      copy(work_.d_states[s] + roster_[place].row * units, units,
           d_states_at(place) + s * layout_.padded);
    }
    if (work_.input.prefix != nullptr && work_.d_sequence != nullptr) {
      for (int64_t turn = 0; turn < first_turn(place); ++turn) {
        add_to(work_.d_sequence + roster_.step_of(place, turn) * units, units,
               work_.prefix_sums + turn * layout_.states());
      }
    }
    if (work_.input.mask == nullptr || work_.d_projected == nullptr) return;
    for (int64_t position = 0; position < layout_.steps; ++position) {
      const int64_t step = roster_.step_in_order(place, position);
      if (work_.input.mask[step] == 0) clear_d_projected(step);
    }
  }

  void clear_d_projected(int64_t step) const {
    const int64_t width = work_.input_kernel != nullptr ? work_.input_width : layout_.projected();
    std::fill_n(work_.d_projected + step * width, width, 0.F);
  }

  // The masked steps from `position` on only repeated h, so their gradients are added to h's.
  void take_repeated_outputs(int64_t place, int64_t position) const {
    for (; position < layout_.steps; ++position) {
      const int64_t step = roster_.step_in_order(place, position);
      if (work_.input.mask[step] != 0) return;
      add_to(work_.d_sequence + step * layout_.units, layout_.units, d_states_at(place));
    }
  }

  // If the row has come back to the shared prefix, passes its gradients on to the prefix.
  void hand_over(int64_t place) const {
    if (work_.input.prefix == nullptr) return;
    add_to(d_states_at(place), layout_.states(),
           work_.prefix_sums + (roster_[place].start - 1) * layout_.states());
  }

  // Once every gradient has decayed to exactly zero, the earlier turns would add nothing.
  bool has_vanished(int64_t rows, int64_t turn) const {
    if (turn % 16 != 0 || is_prefix_ || work_.d_sequence != nullptr) return false;
    for (int64_t i = 0; i < rows * layout_.states(); i += kLanes) {
      if (!hn::AllFalse(Floats(), is_nonzero(load(d_states_ + i)))) return false;
    }
    for (int64_t place = 0; place < rows && work_.d_projected != nullptr; ++place) {
      for (int64_t left = first_turn(place); left <= turn; ++left) {
        clear_d_projected(roster_.step_of(place, left));
      }
    }
    vanished_recurrent_gradient.take();
    return true;
  }

  // Prefetches the turn's token sums. The product that comes next hides the wait.
  void prefetch_token_sums(int64_t rows, int64_t turn) const {
    if (work_.row_sums == nullptr || is_prefix_) return;
    const RowSums table = work_.input.table;
    for (int64_t place = 0; place < rows; ++place) {
      const auto token = [&](int64_t at) {
        return table.clamp(work_.input.tokens[roster_.step_of(place, at)]);
      };
      if (turn < roster_[place].start) return;
      if (turn > roster_[place].start) prefetch(work_.row_sums, RowSums::place_at(token(turn - 1)));
      const float* sum = table.find(work_.row_sums, token(turn));
      for (int64_t i = 0; sum != nullptr && i < table.width; i += 16) prefetch(sum, i);
    }
  }

  // The first factor comes in as h.
  void make_factors(int64_t rows, int64_t turn) const {
    for (int64_t place = 0; place < rows; ++place) {
      for (int g = layout_.group_count - 1; g >= 0; --g) {
        float* factor = factors_at(place) + g * layout_.padded;
        multiply_units(factors_at(place), roster_.dropout(place, g), layout_.units, factor);
        if (g < layout_.early_groups()) continue;
        const float* record = record_at(place, turn);
        multiply_units(factor, record + kResetGate * layout_.padded, layout_.units, factor);
      }
    }
  }

  void add_to_kernel_gradient() {
    const int64_t count = std::exchange(gathered_, 0);
    if (work_.sums == nullptr || count == 0) return;
    for (int g = 0; g < layout_.group_count; ++g) {
      const GateGroup& group = layout_.groups[g];
      multiply({.m = layout_.units,
                .n = group.width,
                .k = count,
                .a = MatrixView{factors_ + g * layout_.padded, layout_.factors()}.transposed(),
                .b = plain_panels(group.width, layout_.gates(), d_sums_ + group.column),
                .c = work_.sums + group.column,
                .c_row = layout_.gates(),
                .accumulate = true});
    }
    for (int64_t i = 1; i <= count && work_.input.bias != nullptr; ++i) {
      add_to(d_sums_ + i * layout_.gates() - layout_.padded, layout_.padded,
             work_.sums + layout_.kernel_size());
    }
  }

  bool reads_output_;
  std::array<Product, kMostGates> products_;
  int64_t gathered_ = 0;
};

template <typename Cell>
class BackwardPass : BackwardRows {
 public:
  BackwardPass(const Cell& cell, const RecurrentLayout& layout, const RecurrentBackward& work)
      : BackwardRows(layout, work, Cell::kReadsOutput), cell_(cell) {}

  void run() {
    for (int64_t place = 0; place < work_.rows && is_initialized_; ++place)
      put_initial_states(place);
    int64_t rows = work_.rows;
    for (int64_t turn = roster_.turns() - 1; turn >= 0; --turn) {
      rows = begin_turn(rows, turn);
      if (rows == 0) break;
      if constexpr (Cell::kResetsFirst) {
        for (int64_t place = 0; place < rows; ++place) retreat_candidate(place, turn);
        multiply_group(layout_.early_groups(), rows);
      }
      for (int64_t place = 0; place < rows; ++place) retreat(place, turn);
      end_turn(rows, turn);
    }
    finish();
  }

 private:
  void put_initial_states(int64_t place) const {
    const int64_t units = layout_.units;
    for (int64_t u = 0; u < units; u += kLanes) {
      Vec states[Cell::kStates];
      for (int s = 0; s < Cell::kStates; ++s) {
        states[s] = load(work_.input.initial_states[s] + roster_[place].row * units + u, units - u);
      }
      Cell::put_states(states, first_records_ + place * layout_.record + u, layout_.padded);
    }
  }

  const float* d_output_at(int64_t step) const {
    return work_.d_sequence != nullptr ? work_.d_sequence + step * layout_.units : nullptr;
  }

  HWY_INLINE void retreat_candidate(int64_t place, int64_t turn) const {
    const int64_t padded = layout_.padded;
    const float* kept = record_at(place, turn);
    const float* d_output = d_output_at(roster_.step_of(place, turn));
    for (int64_t u = 0; u < padded; u += kLanes) {
      Vec d_state = load(d_states_at(place) + u);
      if (d_output != nullptr) d_state = d_state + load(d_output + u, layout_.units - u);
      store(cell_.pull_candidate(load(kept + Cell::kUpdate * padded + u),
                                 load(kept + Cell::kCandidate * padded + u), d_state),
            d_sums_at(place) + 2 * padded + u);
    }
  }

  HWY_INLINE void retreat(int64_t place, int64_t turn) {
    const int64_t units = layout_.units;
    const int64_t padded = layout_.padded;
    const int64_t behind = layout_.record;
    const int64_t step = roster_.step_of(place, turn);
    const float* kept = record_at(place, turn);
    const float* kept_before = record_at(place, turn - 1);
    const float* d_output = d_output_at(step);
    const float* late = d_factors_ + place * padded;
    float* own_states = d_states_at(place);
    float* own_sums = d_sums_at(place);
    float* output_before = factors_at(place);
    float* total = token_sum(step);
    float* d_projected = d_projected_at(place, step);

    for (int64_t u = 0; u < padded; u += kLanes) {
      constexpr int kRecord = Cell::kRecord;
      Vec record[kRecord];
      Vec before[Cell::kStates];
      Vec d_states[Cell::kStates];
      Vec d_inputs[Cell::kGates];
      Vec d_products[Cell::kGates];
      TAHR_UNROLL
      for (int i = 0; i < kRecord; ++i) record[i] = load(kept + i * padded + u);
      for (int64_t i = u * kRecord; i < (u + kLanes) * kRecord; i += 16) {
        prefetch(kept, i - 2 * behind);
      }
      TAHR_UNROLL
      for (int s = 0; s < Cell::kStates; ++s) {
        before[s] = Cell::state(s, kept_before + u, padded);
        d_states[s] = load(own_states + s * padded + u);
      }
      if (d_output != nullptr) d_states[0] = d_states[0] + load(d_output + u, units - u);
      cell_.backward(record, before, Cell::kResetsFirst ? load(late + u) : zero(), d_states,
                     d_inputs, d_products);
      store(before[0], output_before + u);
      TAHR_UNROLL
      for (int s = Cell::kReadsOutput ? 0 : 1; s < Cell::kStates; ++s) {
        store(d_states[s], own_states + s * padded + u);
      }
      TAHR_UNROLL
      for (int g = 0; g < Cell::kGates; ++g) {
        const int64_t at = g * units + u;
        store(d_products[g], own_sums + g * padded + u);
        if (total != nullptr) store(d_inputs[g] + load(total + at), total + at, units - u);
        if (d_projected != nullptr) store(d_inputs[g], d_projected + at, units - u);
      }
    }
  }

  Cell cell_;
};

}  // namespace

void run_backward(const RecurrentLayout& layout, const RecurrentBackward& work) {
  with_cell(layout.recurrence,
            [&](const auto& cell) HWY_ATTR { BackwardPass(cell, layout, work).run(); });
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {

HWY_EXPORT(run_backward);

void run_recurrent(const RecurrentLayout& layout, const RecurrentBackward& work) {
  HWY_DYNAMIC_DISPATCH(run_backward)(layout, work);
}

}  // namespace tahr::backend::cpu
#endif
