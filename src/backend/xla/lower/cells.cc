#include "backend/xla/lower/cells.h"

namespace tahr::backend::xla {
namespace {

using namespace hlo;
using graph::CellActivation;
using Kind = graph::Cell;

struct Activated {
  Array value;
  Array slope;
};

Array indicator(Array condition) { return convert(condition, Element::Float32); }

Activated hard_sigmoid(Array x, double reach) {
  return {clamp(x / (2 * reach) + 0.5, 0, 1),
          indicator(compare(unary("abs", x), "LT", reach)) / (2 * reach)};
}

Activated elu(Array x, double alpha, double scale) {
  const Array is_positive = compare(x, "GT", 0);
  return {select(is_positive, x * scale, unary("exponential_minus_one", x) * (scale * alpha)),
          select(is_positive, scale, unary("exponential", x) * (scale * alpha))};
}

// XLA drops the half that is not used.
Activated activate(CellActivation activation, Array x) {
  switch (activation) {
    case CellActivation::Tanh: {
      const Array y = unary("tanh", x);
      return {y, 1 - y * y};
    }
    case CellActivation::Sigmoid: {
      const Array y = unary("logistic", x);
      return {y, y * (1 - y)};
    }
    case CellActivation::HardSigmoid: return hard_sigmoid(x, 3);
    case CellActivation::OldHardSigmoid: return hard_sigmoid(x, 2.5);
    case CellActivation::Relu: return {binary("maximum", x, 0), indicator(compare(x, "GT", 0))};
    case CellActivation::Softsign: {
      const Array divisor = 1 + unary("abs", x);
      return {x / divisor, 1 / (divisor * divisor)};
    }
    case CellActivation::Softplus: {
      const Array tail = unary("exponential", unary("negate", unary("abs", x)));
      return {binary("maximum", x, 0) + unary("log_plus_one", tail), unary("logistic", x)};
    }
    case CellActivation::Elu: return elu(x, 1, 1);
    case CellActivation::Selu: return elu(x, 1.6732632423543772, 1.0507009873554805);
    case CellActivation::Linear: break;
  }
  return {x, filled(x.code(), x.type(), 1)};
}

Array join(const Arrays& blocks) { return concat(blocks, blocks[0].rank() - 1); }

}  // namespace

Cell::Cell(const graph::Recurrence& recurrence, const Weights& weights, Arithmetic arithmetic)
    : recurrence_(recurrence),
      weights_(weights),
      arithmetic_(arithmetic),
      units_(weights.kernel.shape()[0]) {}

Array Cell::block(Array x, int first, int count) const {
  return slice(x, x.rank() - 1, first * units_, (first + count) * units_);
}

Array Cell::gate(Array sums, int which) const {
  return activate(recurrence_.gate_activation, block(sums, which)).value;
}

Array Cell::dropped(Array h, int which) const {
  return h * broadcast(block(weights_.dropout, which), h.shape(), {0, h.rank() - 1});
}

Array Cell::feed(Array h, int first, int count) const {
  const Contraction inner = {{h.rank() - 1}, {0}};
  if (!weights_.dropout) return dot(h, block(weights_.kernel, first, count), inner, arithmetic_);
  Arrays blocks;
  for (int which = first; which < first + count; ++which) {
    blocks.push_back(dot(dropped(h, which), block(weights_.kernel, which), inner, arithmetic_));
  }
  return join(blocks);
}

Array Cell::feed_back(Array slopes, int first, int count) const {
  const Contraction columns = {{1}, {1}};
  if (!weights_.dropout) {
    return dot(slopes, block(weights_.kernel, first, count), columns, arithmetic_);
  }
  Array total;
  for (int which = first; which < first + count; ++which) {
    const Array part = dropped(
        dot(block(slopes, which - first), block(weights_.kernel, which), columns, arithmetic_),
        which);
    total = total ? total + part : part;
  }
  return total;
}

Array Cell::kernel_gradient(Array h, Array slopes, int first, int count) const {
  const Contraction all_steps = {{0, 1}, {0, 1}};
  if (!weights_.dropout) return dot(h, slopes, all_steps, arithmetic_);
  Arrays blocks;
  for (int which = first; which < first + count; ++which) {
    blocks.push_back(dot(dropped(h, which), block(slopes, which - first), all_steps, arithmetic_));
  }
  return join(blocks);
}

Cell::Turn Cell::forward(Array projected, const Arrays& states) const {
  const auto squash = [&](Array x) { return activate(recurrence_.activation, x).value; };
  const Array h = states[0];
  if (recurrence_.cell == Kind::Simple) {
    const Array sums = projected + feed(h, 0, 1);
    return {{squash(sums)}, {sums, h}};
  }
  if (recurrence_.cell == Kind::Lstm) {
    const Array sums = projected + feed(h, 0, 4);
    const Array c = gate(sums, 1) * states[1] + gate(sums, 0) * squash(block(sums, 2));
    return {{gate(sums, 3) * squash(c), c}, {sums, h, states[1]}};
  }
  const bool resets_first = recurrence_.cell == Kind::GruResetFirst;
  const Array fed = feed(h, 0, resets_first ? 2 : 3);
  const Array gates = block(projected, 0, 2) + block(fed, 0, 2);
  const Array reset = gate(gates, 1);
  const Array product = resets_first ? feed(reset * h, 2, 1) : block(fed, 2) + weights_.bias;
  const Array sum = block(projected, 2) + (resets_first ? product : reset * product);
  const Array candidate = squash(sum);
  Turn turn = {{candidate + gate(gates, 0) * (h - candidate)}, {join({gates, sum}), h}};
  if (!resets_first) turn.memory.push_back(product);
  return turn;
}

Cell::Slopes Cell::lstm_backward(const Arrays& memory, const Arrays& slopes) const {
  const Array sums = memory[0];
  const Array c_before = memory[2];
  const Activated input = activate(recurrence_.gate_activation, block(sums, 0));
  const Activated forget = activate(recurrence_.gate_activation, block(sums, 1));
  const Activated candidate = activate(recurrence_.activation, block(sums, 2));
  const Activated output = activate(recurrence_.gate_activation, block(sums, 3));
  const Activated c =
      activate(recurrence_.activation, forget.value * c_before + input.value * candidate.value);
  const Array dc = slopes[1] + slopes[0] * output.value * c.slope;
  const Array d_sums =
      join({dc * candidate.value * input.slope, dc * c_before * forget.slope,
            dc * input.value * candidate.slope, slopes[0] * c.value * output.slope});
  return {d_sums, {feed_back(d_sums, 0, 4), dc * forget.value}};
}

Cell::Slopes Cell::gru_backward(const Arrays& memory, Array dh) const {
  const Array sums = memory[0];
  const Array h = memory[1];
  const Activated update = activate(recurrence_.gate_activation, block(sums, 0));
  const Activated reset = activate(recurrence_.gate_activation, block(sums, 1));
  const Activated candidate = activate(recurrence_.activation, block(sums, 2));
  const Array d_update = dh * (h - candidate.value) * update.slope;
  const Array d_candidate = dh * (1 - update.value) * candidate.slope;
  const Array kept = dh * update.value;
  if (recurrence_.cell == Kind::Gru) {
    const Array d_reset = d_candidate * memory[2] * reset.slope;
    const Array d_fed = join({d_update, d_reset, d_candidate * reset.value});
    return {join({d_update, d_reset, d_candidate}), {kept + feed_back(d_fed, 0, 3)}};
  }
  const Array d_reset_h = feed_back(d_candidate, 2, 1);
  const Array d_gates = join({d_update, d_reset_h * h * reset.slope});
  return {join({d_gates, d_candidate}),
          {kept + d_reset_h * reset.value + feed_back(d_gates, 0, 2)}};
}

Cell::Slopes Cell::backward(const Arrays& memory, const Arrays& slopes) const {
  if (recurrence_.cell == Kind::Lstm) return lstm_backward(memory, slopes);
  if (recurrence_.cell != Kind::Simple) return gru_backward(memory, slopes[0]);
  const Array d_sums = slopes[0] * activate(recurrence_.activation, memory[0]).slope;
  return {d_sums, {feed_back(d_sums, 0, 1)}};
}

Arrays Cell::weight_gradients(const Arrays& memory, Array projected) const {
  const Array h = memory[1];
  if (recurrence_.gates() != 3) return {kernel_gradient(h, projected, 0, recurrence_.gates())};
  const Array reset = gate(memory[0], 1);
  const Array of_gates = kernel_gradient(h, block(projected, 0, 2), 0, 2);
  if (recurrence_.cell == Kind::GruResetFirst) {
    return {join({of_gates, kernel_gradient(reset * h, block(projected, 2), 2, 1)})};
  }
  const Array d_product = block(projected, 2) * reset;
  return {join({of_gates, kernel_gradient(h, d_product, 2, 1)}), sum(d_product, {0, 1})};
}

}  // namespace tahr::backend::xla
