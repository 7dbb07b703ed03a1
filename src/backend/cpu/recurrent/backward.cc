#include "backend/cpu/kernels/product.h"
#include "backend/cpu/recurrent/roster.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/recurrent/backward.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/recurrent/cells-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

template <typename Cell>
class BackwardPass {
 public:
  BackwardPass(const Cell& cell, const RecurrentLayout& layout, const RecurrentBackward& work)
      : cell_(cell),
        layout_(layout),
        work_(work),
        is_prefix_(work.input.prefix_turns > 0),
        empty_record_(work.scratch),
        d_states_(empty_record_ + layout.record),
        d_sums_(d_states_ + work.rows * layout.states()),
        outputs_(d_sums_ + (layout.depth + work.rows) * layout.gates()),
        roster_(layout, work.input, work.rows,
                outputs_ + (layout.depth + work.rows) * layout.padded) {}

  void run() {
    std::fill(empty_record_, d_sums_, 0.F);
    for (int64_t place = 0; place < work_.rows; ++place) start(place);
    Product product = {.m = work_.rows,
                       .n = layout_.padded,
                       .k = layout_.gates(),
                       .b = packed_panels(layout_.gates(), layout_.units, work_.packed),
                       .c = d_states_,
                       .c_row = layout_.states(),
                       .accumulate = Cell::kReadsOutput};
    for (int64_t turn = roster_.turns() - 1; turn >= 0; --turn) {
      while (product.m > 0 && roster_[product.m - 1].start > turn) hand_over(--product.m);
      if (product.m == 0 || has_vanished(product.m, turn)) break;
      if (is_prefix_) {
        add_to(work_.prefix_sums + turn * layout_.states(), layout_.states(), d_states_);
      }
      for (int64_t place = 0; place < product.m; ++place) retreat(place, turn);
      if (turn > 0) prefetch_token_sums(product.m, turn - 1);
      product.a = {d_sums_ + gathered_ * layout_.gates(), layout_.gates()};
      if (turn > 0) multiply(product);
      gathered_ += product.m;
      if (gathered_ >= layout_.depth) add_to_kernel_gradient();
    }
    add_to_kernel_gradient();
  }

 private:
  void start(int64_t place) {
    const int64_t units = layout_.units;
    for (int s = 0; s < Cell::kStates; ++s) {
      if (work_.d_states[s] == nullptr) continue;
      copy(work_.d_states[s] + roster_[place].row * units, units,
           d_states_ + place * layout_.states() + s * layout_.padded);
    }
    for (int64_t turn = 0; turn < roster_[place].start && work_.d_sequence != nullptr; ++turn) {
      add_to(work_.d_sequence + roster_.step_of(place, turn) * units, units,
             work_.prefix_sums + turn * layout_.states());
    }
  }

  // The row has come back to the shared prefix, which takes its gradients from here.
  void hand_over(int64_t place) {
    add_to(d_states_ + place * layout_.states(), layout_.states(),
           work_.prefix_sums + (roster_[place].start - 1) * layout_.states());
  }

  // Once every gradient has decayed to exactly zero, the earlier turns would add nothing.
  bool has_vanished(int64_t rows, int64_t turn) const {
    if (turn % 16 != 0 || is_prefix_ || work_.d_sequence != nullptr) return false;
    for (int64_t i = 0; i < rows * layout_.states(); i += kLanes) {
      if (!hn::AllFalse(Floats(), is_nonzero(load(d_states_ + i)))) return false;
    }
    for (int64_t place = 0; place < rows && work_.d_projected != nullptr; ++place) {
      const int64_t first = std::min(roster_.step_of(place, 0), roster_.step_of(place, turn));
      std::fill_n(work_.d_projected + first * layout_.projected(), (turn + 1) * layout_.projected(),
                  0.F);
    }
    return true;
  }

  const float* record_before(int64_t place, int64_t turn) const {
    if (turn > roster_[place].start) return work_.history + roster_.record_of(place, turn - 1);
    return turn > 0 ? work_.input.prefix + (turn - 1) * layout_.record : empty_record_;
  }

  // Where the gradient of this turn's projected input is added; null if nowhere.
  float* token_sum(int64_t step) const {
    if (work_.row_sums == nullptr || is_prefix_) return work_.row_sums;
    return work_.input.table.at(work_.row_sums, work_.input.tokens[step]);
  }

  // The product that comes next hides the wait.
  void prefetch_token_sums(int64_t rows, int64_t turn) const {
    if (work_.row_sums == nullptr || is_prefix_) return;
    const RowSums table = work_.input.table;
    for (int64_t place = 0; place < rows; ++place) {
      const auto token = [&](int64_t at) {
        return table.clamp(work_.input.tokens[roster_.step_of(place, at)]);
      };
      if (turn > 0) prefetch(work_.row_sums, RowSums::place_at(token(turn - 1)));
      const float* sum = table.find(work_.row_sums, token(turn));
      for (int64_t i = 0; sum != nullptr && i < table.width; i += 16) prefetch(sum, i);
    }
  }

  HWY_INLINE void retreat(int64_t place, int64_t turn) {
    const int64_t units = layout_.units;
    const int64_t padded = layout_.padded;
    const int64_t behind = layout_.record;
    const int64_t step = roster_.step_of(place, turn);
    const float* kept = work_.history + roster_.record_of(place, turn);
    const float* kept_before = record_before(place, turn);
    const float* d_output = work_.d_sequence != nullptr ? work_.d_sequence + step * units : nullptr;
    float* own_states = d_states_ + place * layout_.states();
    float* own_sums = d_sums_ + (gathered_ + place) * layout_.gates();
    float* output_before = outputs_ + (gathered_ + place) * padded;
    float* total = token_sum(step);
    float* d_projected =
        work_.d_projected != nullptr ? work_.d_projected + step * layout_.projected() : nullptr;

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
      cell_.backward(record, before, d_states, d_inputs, d_products);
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

  void add_to_kernel_gradient() {
    if (work_.sums != nullptr && gathered_ > 0) {
      multiply({.m = layout_.units,
                .n = layout_.gates(),
                .k = gathered_,
                .a = MatrixView{outputs_, layout_.padded}.transposed(),
                .b = plain_panels(layout_.gates(), layout_.gates(), d_sums_),
                .c = work_.sums,
                .c_row = layout_.gates(),
                .accumulate = true});
    }
    gathered_ = 0;
  }

  Cell cell_;
  const RecurrentLayout& layout_;
  const RecurrentBackward& work_;
  bool is_prefix_;
  float* empty_record_;
  float* d_states_;  // By place in the roster.
  float* d_sums_;    // For each turn of a row gathered so far,
  float* outputs_;   // and the row's output before that turn.
  Roster roster_;
  int64_t gathered_ = 0;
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
