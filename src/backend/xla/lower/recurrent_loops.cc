// A recurrent layer as one loop, which keeps only its states. The gradient goes back a span of
// steps at a time: one product gives the span's gates again, an inner loop takes its turns, and one
// more product adds to the kernel's gradient. So no array holds the gates of all steps, and a turn
// still has just one product. On a GPU each turn of a loop is a launch, so there the turns of a
// span are written out, in both directions.

#include <algorithm>

#include "backend/xla/lower/cells.h"
#include "backend/xla/lower/recurrent.h"

namespace tahr::backend::xla {
namespace {

using namespace hlo;

constexpr int64_t kMostSpanSteps = 32;

class RecurrentLoops final : public RecurrentLowering {
 public:
  RecurrentLoops(RecurrentInputs inputs, Arithmetic arithmetic, const Target& target)
      : inputs_(std::move(inputs)),
        weights_(inputs_, arithmetic),
        cell_(inputs_.recurrence, weights_),
        span_floats_(target.span_floats),
        unrolls_(target.unrolls_spans) {}

  Forward forward(bool remembers) const override {
    const int count = inputs_.recurrence.states();
    const bool reverse = inputs_.recurrence.reverse;
    Arrays start = inputs_.initial_states;
    start.resize(count, zeros({rows(), units()}));
    start.resize(count + 1 + (remembers ? count : 0), zeros({rows(), steps(), units()}));
    const auto take_span = [&](Array first, int64_t span, Arrays now) {
      const Array projected = projected_at(first, span);
      const Array mask = mask_at(first, span);
      const Turns turns = unroll(span, reverse, {now.begin(), now.begin() + count},
                                 [&](Array within, const Arrays& before) {
                                   Arrays after =
                                       cell_.forward(read_step(projected, within), before).states;
                                   for (int i = 0; i < count; ++i)
                                     after[i] = unless_masked(mask, within, after[i], before[i]);
                                   Arrays kept = {after[0]};
                                   if (remembers)
                                     kept.insert(kept.end(), before.begin(), before.end());
                                   return Turns{after, kept};
                                 });
      std::ranges::copy(turns.states, now.begin());
      for (size_t i = 0; i < turns.kept.size(); ++i)
        now[count + i] = write_steps(now[count + i], first, turns.kept[i]);
      return now;
    };
    const Arrays last = in_spans(unrolls_ ? span_steps() : 1, reverse, start, take_span);
    Forward result = {{last[count]}, {last.begin() + count + 1, last.end()}};
    result.outputs.insert(result.outputs.end(), last.begin(), last.begin() + count);
    return result;
  }

  Backward backward(const Arrays& history, const Arrays& given, bool sums_by_token) const override {
    const int count = inputs_.recurrence.states();
    Arrays start;
    for (int i = 1; i <= count; ++i) {
      start.push_back(given[i] ? given[i] : zeros({rows(), units()}));
    }
    start.insert(start.end(), {zeros(inputs_.projected.shape()), zeros(inputs_.kernel.shape())});
    if (inputs_.bias) start.push_back(zeros({units()}));
    if (sums_by_token) start.push_back(zeros(inputs_.table.shape()));

    const auto take_span = [&](Array first, int64_t span, Arrays now) {
      Arrays before;
      for (const Array states : history) before.push_back(read_steps(states, first, span));
      const Arrays memory = cell_.forward(projected_at(first, span), before).memory;
      const Slopes slopes =
          back_through(first, memory, given[0], {now.begin(), now.begin() + count});
      std::ranges::copy(slopes.states, now.begin());
      now[count] = write_steps(now[count], first, slopes.projected);
      const Arrays parts = weights_.gradients(memory, slopes.projected);
      for (size_t i = 0; i < parts.size(); ++i) now[count + 1 + i] = now[count + 1 + i] + parts[i];
      if (sums_by_token) {
        const Array tokens =
            clamp(read_steps(inputs_.tokens, first, span), 0, inputs_.table.shape()[0] - 1);
        now.back() = scatter_add(now.back(), slopes.projected, tokens);
      }
      return now;
    };
    Arrays last = in_spans(span_steps(), !inputs_.recurrence.reverse, start, take_span);
    Backward result;
    if (sums_by_token) {
      result.table = last.back();
      last.pop_back();
    }
    std::rotate(last.begin(), last.begin() + count, last.end());
    if (!inputs_.recurrence.initialized) last.resize(last.size() - count);
    result.outputs = std::move(last);
    return result;
  }

 private:
  using Slopes = Cell<RecurrentWeights>::Slopes;

  struct Turns {
    Arrays states;
    Arrays kept;  ///< What a turn leaves of itself, or that of all turns, along the axis of steps.
  };

  using TakeTurn = std::function<Turns(Array within, const Arrays& states)>;
  using TakeSpan = std::function<Arrays(Array first, int64_t span, const Arrays& state)>;

  Array step_number(int64_t step) const {
    return filled(inputs_.kernel.code(), {Element::Int32, {}}, static_cast<double>(step));
  }

  int64_t rows() const { return inputs_.rows(); }
  int64_t steps() const { return inputs_.steps(); }
  int64_t columns() const { return inputs_.columns(); }
  int64_t units() const { return inputs_.units(); }
  Array zeros(const Shape& shape) const {
    return filled(inputs_.kernel.code(), {.shape = shape}, 0);
  }

  static Array place(Array turn, int64_t turns, bool from_end) {
    return from_end ? static_cast<double>(turns - 1) - turn : turn;
  }

  // A last, shorter span needs code of its own, so a span that divides the steps is preferred.
  int64_t span_steps() const {
    const int64_t most = std::clamp<int64_t>(span_floats_ / (rows() * columns()), 1,
                                             std::clamp<int64_t>(steps(), 1, kMostSpanSteps));
    for (int64_t span = most; 2 * span >= most; --span) {
      if (steps() % span == 0) return span;
    }
    return most / 2;
  }

  Arrays in_spans(int64_t span, bool from_end, Arrays state, const TakeSpan& take) const {
    const int64_t whole = steps() / span;
    const int64_t rest = steps() % span;
    if (rest > 0 && from_end) state = take(step_number(whole * span), rest, state);
    state = repeat(whole, state, [&](Array turn, const Arrays& now) {
      return take(place(turn, whole, from_end) * span, span, now);
    });
    return rest > 0 && !from_end ? take(step_number(whole * span), rest, state) : state;
  }

  Turns unroll(int64_t span, bool from_end, Arrays states, const TakeTurn& take) const {
    std::vector<Arrays> kept;  // By array, then by step.
    for (int64_t turn = 0; turn < span; ++turn) {
      const int64_t within = from_end ? span - 1 - turn : turn;
      Turns one = take(step_number(within), states);
      states = std::move(one.states);
      kept.resize(one.kept.size(), Arrays(span));
      for (size_t i = 0; i < kept.size(); ++i) {
        kept[i][within] = reshape(one.kept[i], {rows(), 1, one.kept[i].shape().back()});
      }
    }
    Turns all = {states};
    for (const Arrays& steps : kept) all.kept.push_back(concat(steps, 1));
    return all;
  }

  Array mask_at(Array first, int64_t count) const {
    return inputs_.mask ? read_steps(inputs_.mask, first, count) : Array();
  }

  Array projected_at(Array first, int64_t count) const {
    return inputs_.table ? gather(inputs_.table, 0, read_steps(inputs_.tokens, first, count))
                         : read_steps(inputs_.projected, first, count);
  }

  // The turns of the span that starts at step `first`, last one first.
  Slopes back_through(Array first, const Arrays& memory, Array of_sequence, Arrays states) const {
    const int64_t span = memory[0].shape()[1];
    const bool from_end = !inputs_.recurrence.reverse;
    const Array mask = mask_at(first, span);
    const Array given = of_sequence ? read_steps(of_sequence, first, span) : Array();
    const auto take_turn = [&](Array within, Arrays now) {
      if (given) now[0] = now[0] + read_step(given, within);
      Arrays remembered;
      for (const Array all : memory) remembered.push_back(read_step(all, within));
      const Slopes slopes = cell_.backward(remembered, now);
      for (size_t i = 0; i < now.size(); ++i)
        now[i] = unless_masked(mask, within, slopes.states[i], now[i]);
      return Turns{now, {unless_masked(mask, within, slopes.projected, 0)}};
    };
    if (unrolls_) {
      const Turns turns = unroll(span, from_end, states, take_turn);
      return {turns.kept[0], turns.states};
    }
    states.push_back(zeros({rows(), span, columns()}));
    const Arrays last = repeat(span, states, [&](Array turn, const Arrays& now) {
      const Array within = place(turn, span, from_end);
      Turns one = take_turn(within, {now.begin(), now.end() - 1});
      one.states.push_back(write_step(now.back(), within, one.kept[0]));
      return one.states;
    });
    return {last.back(), {last.begin(), last.end() - 1}};
  }

  Array unless_masked(Array mask, Array within, Array then, Operand otherwise) const {
    if (!mask) return then;
    const Array counts = compare(read_step(mask, within), "NE", 0);
    return select(reshape(counts, {rows(), 1}), then, otherwise);
  }

  RecurrentInputs inputs_;
  RecurrentWeights weights_;
  Cell<RecurrentWeights> cell_;
  int64_t span_floats_;
  bool unrolls_;
};

}  // namespace

std::unique_ptr<RecurrentLowering> lower_as_loops(RecurrentInputs inputs, Arithmetic arithmetic,
                                                  const Target& target) {
  return std::make_unique<RecurrentLoops>(std::move(inputs), arithmetic, target);
}

}  // namespace tahr::backend::xla
