// A recurrent layer is one loop, which keeps only its states. The gradient goes back a span of
// steps at a time: one product gives the span's gates again, an inner loop takes its turns, and one
// more product adds to the kernel's gradient. So no array holds the gates of all steps, and a turn
// still has just one product, which matters where each is a launch.

#include <algorithm>

#include "backend/xla/lower/cells.h"
#include "backend/xla/lower/rules.h"
#include "core/switches.h"
#include "graph/ops.h"

namespace tahr::backend::xla {
namespace {

using namespace hlo;
using graph::Node;
using graph::Op;
using graph::Recurrence;

constexpr int64_t kMostSpanSteps = 32;

bool is_gradient_of(const Node& gradient, const Node& forward) {
  return gradient.op == Op::RecurrentGrad && forward.op == Op::Recurrent &&
         gradient.get<graph::RecurrenceGrad>().recurrence == forward.get<Recurrence>() &&
         std::equal(forward.inputs.begin(), forward.inputs.end(), gradient.inputs.begin());
}

// Behind a folded Embedding the loops read the table by token, and sum its gradient by token.
bool looks_up(const Node& node) {
  return node.inputs[0].op() == Op::Gather && enabled("recurrent-lookup");
}

class Sequences {
 public:
  Sequences(const Site& site, const Recurrence& recurrence)
      : replica_(site.replica),
        recurrence_(recurrence),
        extras_(graph::extras_of(site.node)),
        projected_(site.input(0)),
        kernel_(site.input(1)),
        cell_(recurrence, {kernel_, optional(extras_.bias), optional(extras_.dropout)},
              site.arithmetic),
        span_floats_(site.span_floats) {
    if (!looks_up(site.node)) return;
    table_ = replica_[site.node.inputs[0].input(0)];
    tokens_ = replica_[site.node.inputs[0].input(1)];
  }

  struct Forward {
    Arrays outputs;  ///< The sequence, then the last states.
    Arrays history;  ///< Each state before each step, if asked for.
  };

  Forward forward(bool remembers) const {
    const int count = recurrence_.states();
    Arrays start(count, zeros({rows(), units()}));
    std::ranges::transform(extras_.initial_states, start.begin(),
                           [&](graph::Value state) { return replica_[state]; });
    start.resize(count + 1 + (remembers ? count : 0), zeros({rows(), steps(), units()}));
    const Arrays last = repeat(steps(), start, [&](Array turn, Arrays now) {
      const Array step = place(turn, steps(), recurrence_.reverse);
      const Array projected = reshape(projected_at(step, 1), {rows(), columns()});
      const Arrays states = cell_.forward(projected, {now.begin(), now.begin() + count}).states;
      for (int i = 0; i < count; ++i) {
        if (remembers) now[count + 1 + i] = write_step(now[count + 1 + i], step, now[i]);
        now[i] = unless_masked(step, states[i], now[i]);
      }
      now[count] = write_step(now[count], step, now[0]);
      return now;
    });
    Forward result = {{last[count]}, {last.begin() + count + 1, last.end()}};
    result.outputs.insert(result.outputs.end(), last.begin(), last.begin() + count);
    return result;
  }

  struct Backward {
    Arrays outputs;  ///< The gradient of each input that has one.
    Array table;     ///< The first of them summed by token. XLA drops whichever is not used.
  };

  /// `given` has the gradient of each of the node's outputs, or an empty array.
  Backward backward(const Arrays& history, const Arrays& given) const {
    const int count = recurrence_.states();
    const int64_t span = span_steps();
    Arrays start;
    for (int i = 1; i <= count; ++i) {
      start.push_back(given[i] ? given[i] : zeros({rows(), units()}));
    }
    start.insert(start.end(), {zeros(projected_.shape()), zeros(kernel_.shape())});
    if (extras_.bias) start.push_back(zeros({units()}));
    if (table_) start.push_back(zeros(table_.shape()));

    Arrays last = repeat(steps() / span, start, [&](Array turn, Arrays now) {
      const Array first = place(turn, steps() / span, !recurrence_.reverse) * span;
      Arrays before;
      for (const Array states : history) before.push_back(read_steps(states, first, span));
      const Arrays memory = cell_.forward(projected_at(first, span), before).memory;
      const Cell::Slopes slopes =
          back_through(first, memory, given[0], {now.begin(), now.begin() + count});
      std::ranges::copy(slopes.states, now.begin());
      now[count] = write_steps(now[count], first, slopes.projected);
      const Arrays parts = cell_.weight_gradients(memory, slopes.projected);
      for (size_t i = 0; i < parts.size(); ++i) now[count + 1 + i] = now[count + 1 + i] + parts[i];
      if (table_) {
        const Array tokens = clamp(read_steps(tokens_, first, span), 0, table_.shape()[0] - 1);
        now.back() = scatter_add(now.back(), slopes.projected, tokens);
      }
      return now;
    });
    Backward result;
    if (table_) {
      result.table = last.back();
      last.pop_back();
    }
    std::rotate(last.begin(), last.begin() + count, last.end());
    if (!recurrence_.initialized) last.resize(last.size() - count);
    result.outputs = std::move(last);
    return result;
  }

 private:
  int64_t rows() const { return projected_.shape()[0]; }
  int64_t steps() const { return projected_.shape()[1]; }
  int64_t columns() const { return projected_.shape()[2]; }
  int64_t units() const { return kernel_.shape()[0]; }
  Array zeros(const Shape& shape) const { return filled(replica_.code(), {.shape = shape}, 0); }
  Array optional(graph::Value value) const { return value ? replica_[value] : Array(); }

  static Array place(Array turn, int64_t turns, bool from_end) {
    return from_end ? static_cast<double>(turns - 1) - turn : turn;
  }

  // Shapes are fixed, so the spans must divide the steps.
  int64_t span_steps() const {
    int64_t span = std::clamp<int64_t>(span_floats_ / (rows() * columns()), 1, kMostSpanSteps);
    while (steps() % span != 0) --span;
    return span;
  }

  Array projected_at(Array first, int64_t count) const {
    return table_ ? gather(table_, 0, read_steps(tokens_, first, count))
                  : read_steps(projected_, first, count);
  }

  // The turns of the span that starts at step `first`, last one first.
  Cell::Slopes back_through(Array first, const Arrays& memory, Array of_sequence,
                            Arrays states) const {
    const int64_t span = memory[0].shape()[1];
    states.push_back(zeros({rows(), span, columns()}));
    const Arrays last = repeat(span, states, [&](Array turn, Arrays now) {
      const Array within = place(turn, span, !recurrence_.reverse);
      const Array step = first + within;
      if (of_sequence) now[0] = now[0] + read_step(of_sequence, step);
      Arrays remembered;
      for (const Array all : memory) remembered.push_back(read_step(all, within));
      const Cell::Slopes slopes = cell_.backward(remembered, now);
      for (size_t i = 0; i + 1 < now.size(); ++i) {
        now[i] = unless_masked(step, slopes.states[i], now[i]);
      }
      now.back() = write_step(now.back(), within, unless_masked(step, slopes.projected, 0));
      return now;
    });
    return {last.back(), {last.begin(), last.end() - 1}};
  }

  Array unless_masked(Array step, Array then, Operand otherwise) const {
    if (!extras_.mask) return then;
    const Array counts = compare(read_step(replica_[extras_.mask], step), "NE", 0);
    return select(reshape(counts, {rows(), 1}), then, otherwise);
  }

  Replica& replica_;
  Recurrence recurrence_;
  graph::RecurrentExtras extras_;
  Array projected_;
  Array kernel_;
  Cell cell_;
  int64_t span_floats_;
  Array table_;  // With tokens_, empty unless `projected_` is looked up.
  Array tokens_;
};

// Whether `node` turns the gradient of looked-up sequences into that of their table.
bool sums_by_token(const Node& node, const Node& gradient) {
  const graph::Value projected = gradient.inputs[0];
  return node.op == Op::ScatterAdd && node.inputs[0] == gradient.output(0) &&
         node.inputs[1] == projected.input(1) && node.types[0] == projected.input(0).type();
}

}  // namespace

Arrays lower_recurrent(const Site& site) {
  const Node& node = site.node;
  const bool remembers = std::ranges::any_of(
      node.graph->nodes(), [&](const Node& other) { return is_gradient_of(other, node); });
  auto [outputs, history] = Sequences(site, node.get<Recurrence>()).forward(remembers);
  site.replica.history(node) = std::move(history);
  return outputs;
}

Arrays lower_recurrent_grad(const Site& site) {
  const Node& node = site.node;
  const auto& [recurrence, positions] = node.get<graph::RecurrenceGrad>();
  const Sequences sequences(site, recurrence);
  const auto forward = std::ranges::find_if(
      node.graph->nodes(), [&](const Node& other) { return is_gradient_of(node, other); });
  Arrays history = site.replica.history(forward != node.graph->nodes().end() ? *forward : node);
  if (history.empty()) history = sequences.forward(true).history;  // Nothing else needs that pass.
  Arrays given(1 + recurrence.states());
  for (int i = 0; i < std::ssize(positions); ++i) {
    given[positions[i]] = site.replica.real_rows(site.input(recurrence.inputs() + i));
  }
  const auto [outputs, table] = sequences.backward(history, given);
  for (const Node& other : node.graph->nodes()) {
    if (table && sums_by_token(other, node)) site.replica[other.output()] = table;
  }
  return outputs;
}

}  // namespace tahr::backend::xla
