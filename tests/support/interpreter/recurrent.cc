// The LSTM, one sequence and one step at a time.

#include "support/interpreter/reference.h"

namespace tahr::test::reference {
namespace {

using graph::CellActivation;

struct Activated {
  double value = 0;
  double slope = 0;
};

Activated activate(CellActivation activation, double x, Margin& margin) {
  switch (activation) {
    case CellActivation::Tanh: return {std::tanh(x), 1 - std::tanh(x) * std::tanh(x)};
    case CellActivation::Sigmoid: {
      const double y = 1 / (1 + std::exp(-x));
      return {y, y * (1 - y)};
    }
    case CellActivation::HardSigmoid:
      margin.note(std::abs(x), 3, 3);
      return {std::clamp(x / 6 + 0.5, 0.0, 1.0), std::abs(x) < 3 ? 1.0 / 6 : 0};
    case CellActivation::Relu:
      margin.note(x, 0, 1);
      return x <= 0 ? Activated{0, 0} : Activated{x, 1};
    case CellActivation::Linear: break;
  }
  return {x, 1};
}

/// One unit after one step.
struct Unit {
  Activated input;
  Activated forget;
  Activated candidate;
  Activated output;
  Activated squashed;  // Of c.
  double c = 0;
  double h = 0;
};

class Lstm {
 public:
  Lstm(const Array& projected, const Array& kernel, const graph::Recurrence& recurrence)
      : projected_(projected),
        kernel_(kernel),
        recurrence_(recurrence),
        rows_(projected.shape[0]),
        steps_(projected.shape[1]),
        units_(kernel.shape[0]) {}

  std::vector<Array> forward(Margin& margin) const {
    Array sequence({rows_, steps_, units_});
    Array h({rows_, units_});
    Array c({rows_, units_});
    for (int64_t row = 0; row < rows_; ++row) {
      const History history = run(row, margin);
      for (int64_t u = 0; u < units_; ++u) {
        for (int64_t visit = 0; visit < steps_; ++visit) {
          sequence[place(row, visit) * units_ + u] = history[visit + 1][u].h;
        }
        h[row * units_ + u] = history.back()[u].h;
        c[row * units_ + u] = history.back()[u].c;
      }
    }
    return {sequence, h, c};
  }

  /// `given` holds the gradients of the sequence, the final h and the final c.
  std::vector<Array> backward(const std::vector<Array>& given, Margin& margin) const {
    Array d_projected(projected_.shape);
    Array d_kernel(kernel_.shape);
    const int64_t width = 4 * units_;
    for (int64_t row = 0; row < rows_; ++row) {
      const History history = run(row, margin);
      Array dh = slice(given[1], {0, row, row + 1});
      Array dc = slice(given[2], {0, row, row + 1});
      for (int64_t visit = steps_ - 1; visit >= 0; --visit) {
        const std::vector<Unit>& before = history[visit];
        double* dz = &d_projected[place(row, visit) * width];
        for (int64_t u = 0; u < units_; ++u) {
          const Unit& unit = history[visit + 1][u];
          dh[u] += given[0][place(row, visit) * units_ + u];
          dc[u] += dh[u] * unit.output.value * unit.squashed.slope;
          dz[u] = dc[u] * unit.candidate.value * unit.input.slope;
          dz[units_ + u] = dc[u] * before[u].c * unit.forget.slope;
          dz[2 * units_ + u] = dc[u] * unit.input.value * unit.candidate.slope;
          dz[3 * units_ + u] = dh[u] * unit.squashed.value * unit.output.slope;
          dc[u] *= unit.forget.value;
        }
        for (int64_t u = 0; u < units_; ++u) {
          dh[u] = 0;
          for (int64_t n = 0; n < width; ++n) {
            dh[u] += dz[n] * kernel_[u * width + n];
            d_kernel[u * width + n] += before[u].h * dz[n];
          }
        }
      }
    }
    return {d_projected, d_kernel};
  }

 private:
  /// The zero state, then the state after each step visited.
  using History = std::vector<std::vector<Unit>>;

  /// Which step, counted through the whole batch, a row's `visit`-th is.
  int64_t place(int64_t row, int64_t visit) const {
    return row * steps_ + (recurrence_.reverse ? steps_ - 1 - visit : visit);
  }

  History run(int64_t row, Margin& margin) const {
    const int64_t width = 4 * units_;
    History history(steps_ + 1, std::vector<Unit>(units_));
    for (int64_t visit = 0; visit < steps_; ++visit) {
      const std::vector<Unit>& before = history[visit];
      std::vector<double> z(width);
      for (int64_t n = 0; n < width; ++n) z[n] = projected_[place(row, visit) * width + n];
      for (int64_t u = 0; u < units_; ++u) {
        for (int64_t n = 0; n < width; ++n) z[n] += before[u].h * kernel_[u * width + n];
      }
      for (int64_t u = 0; u < units_; ++u) {
        Unit& unit = history[visit + 1][u];
        unit.input = activate(recurrence_.gate_activation, z[u], margin);
        unit.forget = activate(recurrence_.gate_activation, z[units_ + u], margin);
        unit.candidate = activate(recurrence_.activation, z[2 * units_ + u], margin);
        unit.output = activate(recurrence_.gate_activation, z[3 * units_ + u], margin);
        unit.c = unit.forget.value * before[u].c + unit.input.value * unit.candidate.value;
        unit.squashed = activate(recurrence_.activation, unit.c, margin);
        unit.h = unit.output.value * unit.squashed.value;
      }
    }
    return history;
  }

  const Array& projected_;
  const Array& kernel_;
  graph::Recurrence recurrence_;
  int64_t rows_;
  int64_t steps_;
  int64_t units_;
};

}  // namespace

std::vector<Array> recurrent(const Array& projected, const Array& kernel,
                             const graph::Recurrence& recurrence, Margin& margin) {
  return Lstm(projected, kernel, recurrence).forward(margin);
}

std::vector<Array> recurrent_grad(const Arrays& inputs, const graph::RecurrenceGrad& attribute,
                                  Margin& margin) {
  const Array& projected = *inputs[0];
  const Array& kernel = *inputs[1];
  const Shape state = {projected.shape[0], kernel.shape[0]};
  std::vector<Array> given = {Array({state[0], projected.shape[1], state[1]}), Array(state),
                              Array(state)};
  for (size_t i = 0; i < attribute.given.size(); ++i) given[attribute.given[i]] = *inputs[2 + i];
  return Lstm(projected, kernel, attribute.recurrence).backward(given, margin);
}

}  // namespace tahr::test::reference
