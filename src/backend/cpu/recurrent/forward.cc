#include "backend/cpu/kernels/product.h"
#include "backend/cpu/recurrent/roster.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/recurrent/forward.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/recurrent/cells-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

template <typename Cell>
class ForwardPass {
 public:
  ForwardPass(const Cell& cell, const RecurrentLayout& layout, const RecurrentForward& work)
      : cell_(cell),
        layout_(layout),
        work_(work),
        states_(work.scratch),
        sums_(states_ + work.rows * layout.states()),
        records_(sums_ + work.rows * layout.gates()),
        roster_(layout, work.input, work.rows, records_ + work.rows * layout.record) {}

  void run() {
    for (int64_t place = 0; place < work_.rows; ++place) start(place);
    Product product = {.n = layout_.gates(),
                       .k = layout_.units,
                       .a = {states_, layout_.states()},
                       .b = packed_panels(layout_.units, layout_.gates(), work_.packed),
                       .c = sums_,
                       .c_row = layout_.gates()};
    for (int64_t turn = roster_[0].start; turn < roster_.turns(); ++turn) {
      while (product.m < work_.rows && roster_[product.m].start <= turn) ++product.m;
      multiply(product);
      for (int64_t place = 0; place < product.m; ++place) open_gates(place, turn);
      for (int64_t place = 0; place < product.m; ++place) advance(place, turn);
    }
    for (int s = 0; s < Cell::kStates; ++s) {
      for (int64_t place = 0; place < work_.rows && work_.states[s] != nullptr; ++place) {
        copy(states_ + place * layout_.states() + s * layout_.padded, layout_.units,
             work_.states[s] + roster_[place].row * layout_.units);
      }
    }
  }

 private:
  // Takes over what the shared prefix has worked out for this row.
  void start(int64_t place) {
    const int64_t turns = roster_[place].start;
    const int64_t padded = layout_.padded;
    const auto state = [&](int s, int64_t turn, int64_t u) HWY_ATTR {
      return Cell::state(s, work_.input.prefix + turn * layout_.record + u, padded);
    };
    for (int64_t u = 0; u < padded; u += kLanes) {
      for (int s = 0; s < Cell::kStates; ++s) {
        store(turns > 0 ? state(s, turns - 1, u) : zero(),
              states_ + place * layout_.states() + s * padded + u);
      }
    }
    for (int64_t turn = 0; turn < turns && work_.sequence != nullptr; ++turn) {
      float* output = work_.sequence + roster_.step_of(place, turn) * layout_.units;
      for (int64_t u = 0; u < padded; u += kLanes)
        store(state(0, turn, u), output + u, layout_.units - u);
    }
  }

  float* record_at(int64_t place, int64_t turn) const {
    return work_.history != nullptr ? work_.history + roster_.record_of(place, turn)
                                    : records_ + place * layout_.record;
  }

  // A loop of its own, because its activations are independent, and so overlap.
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
      // Each pass asks for its share of the next turn's lines.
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
    float* own_states = states_ + place * layout_.states();
    float* output =
        work_.sequence != nullptr ? work_.sequence + roster_.step_of(place, turn) * units : nullptr;
    for (int64_t u = 0; u < padded; u += kLanes) {
      Vec record[Cell::kRecord];
      Vec states[Cell::kStates];
      TAHR_UNROLL
      for (int g = 0; g < Cell::kOpened; ++g) record[g] = load(kept + g * padded + u);
      TAHR_UNROLL
      for (int s = 0; s < Cell::kStates; ++s) states[s] = load(own_states + s * padded + u);
      cell_.forward(record, states);
      TAHR_UNROLL
      for (int i = Cell::kOpened; i < Cell::kRecord; ++i) {
        prefetch(kept, ahead + i * padded + u);
        store(record[i], kept + i * padded + u);
      }
      TAHR_UNROLL
      for (int s = 0; s < Cell::kStates; ++s) store(states[s], own_states + s * padded + u);
      if (output != nullptr) store(states[0], output + u, units - u);
    }
  }

  Cell cell_;
  const RecurrentLayout& layout_;
  const RecurrentForward& work_;
  float* states_;   // By place in the roster, as are
  float* sums_;     // the states times the recurrent kernel, and
  float* records_;  // the records when no history is kept.
  Roster roster_;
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
