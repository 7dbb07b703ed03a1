// ONNX's LSTM, GRU and RNN, and Scan for the cells that they cannot express.

#include "formats/serving/onnx/onnx_file.h"
#include "formats/serving/onnx/onnx_target.h"
#include "graph/ops.h"

namespace tahr::formats::serving {
namespace {

using graph::Cell;
using graph::CellActivation;
using graph::Recurrence;
using graph::Value;

/// The operators take an alpha and a beta only for the functions that have them.
struct CellFunctions {
  void add(CellActivation activation) {
    const auto put = [&](std::string_view name, std::optional<float> alpha = {},
                         std::optional<float> beta = {}) {
      names.push_back(name);
      if (alpha) alphas.push_back(*alpha);
      if (beta) betas.push_back(*beta);
    };
    switch (activation) {
      case CellActivation::Tanh: return put("Tanh");
      case CellActivation::Sigmoid: return put("Sigmoid");
      case CellActivation::HardSigmoid: return put("HardSigmoid", 1.0F / 6, 0.5F);
      case CellActivation::OldHardSigmoid: return put("HardSigmoid", 0.2F, 0.5F);
      case CellActivation::Relu: return put("Relu");
      case CellActivation::Linear: return put("Affine", 1.0F, 0.0F);
      case CellActivation::Softsign: return put("Softsign");
      case CellActivation::Softplus: return put("Softplus");
      case CellActivation::Elu: return put("Elu", 1.0F);
      case CellActivation::Selu: return;  // ONNX's cells lack SELU.
    }
  }

  std::vector<std::string_view> names;
  std::vector<float> alphas;
  std::vector<float> betas;
};

CellFunctions functions_of(const std::vector<Direction>& directions) {
  CellFunctions functions;
  for (const Direction& direction : directions) {
    const Recurrence& recurrence = direction.recurrence;
    if (recurrence.cell != Cell::Simple) functions.add(recurrence.gate_activation);
    functions.add(recurrence.activation);
    if (recurrence.cell == Cell::Lstm) functions.add(recurrence.activation);
  }
  return functions;
}

/// An LSTM's gates are i, f, c, o in Keras, and i, o, f, c here.
Value in_gate_order(Value columns, Cell cell) {
  if (cell != Cell::Lstm) return columns;
  const int64_t units = columns.shape().back() / 4;
  const auto gates = [&](int first, int end) {
    return slice(columns, -1, first * units, end * units);
  };
  return graph::concat({gates(0, 1), gates(3, 4), gates(1, 3)}, -1);
}

/// The input's bias and then the recurrent one.
Value biases_of(const Direction& direction) {
  const int64_t columns = direction.kernel.shape()[1];
  const Value zeros = broadcast(direction.kernel.graph().scalar(0), {columns});
  const Value candidate = direction.candidate_bias;
  return graph::concat(
      {direction.bias ? in_gate_order(direction.bias, direction.recurrence.cell) : zeros,
       candidate ? pad(candidate, 0, columns - candidate.shape()[0], 0) : zeros},
      0);
}

/// Stacks a value for each direction, on a new first axis.
template <typename Make>
Value stacked(const std::vector<Direction>& directions, const Make& make) {
  std::vector<Value> parts;
  for (const Direction& direction : directions) {
    const Value part = make(direction);
    Shape shape = part.shape();
    shape.insert(shape.begin(), 1);
    parts.push_back(reshape(part, shape));
  }
  return concat(parts, 0);
}

}  // namespace

bool OnnxTarget::has_operation_for(const Recurrence& recurrence) const {
  return recurrence.activation != CellActivation::Selu &&
         recurrence.gate_activation != CellActivation::Selu;
}

std::vector<Refs> OnnxTarget::run_cells(const Ref& x, const Ref& counts,
                                        const std::vector<Direction>& directions) {
  const Recurrence& recurrence = directions[0].recurrence;
  const Cell cell = recurrence.cell;
  const int64_t units = directions[0].recurrent_kernel.shape()[0];
  const auto matrices = [&](Value Direction::* kernel) {
    return fixed(stacked(directions, [&](const Direction& direction) {
      return graph::transpose(in_gate_order(direction.*kernel, cell), {1, 0});
    }));
  };
  Refs inputs = {x, matrices(&Direction::kernel), matrices(&Direction::recurrent_kernel),
                 fixed(stacked(directions, biases_of)), counts};
  for (size_t state = 0; state < directions[0].initial_states.size(); ++state) {
    Refs parts;
    for (const Direction& direction : directions) {
      parts.push_back(reshape(direction.initial_states[state], {1, kWhatIsLeft, units}));
    }
    inputs.push_back(parts.size() == 1 ? parts[0] : concat(parts, 0));
  }
  if (!inputs.back()) inputs.pop_back();

  Attributes attributes;
  attributes.integer("hidden_size", units);
  attributes.text("direction", directions.size() == 2 ? "bidirectional"
                               : recurrence.reverse   ? "reverse"
                                                      : "forward");
  if (cell == Cell::Gru) attributes.integer("linear_before_reset", 1);
  const CellFunctions functions = functions_of(directions);
  attributes.texts("activations", functions.names);
  if (!functions.alphas.empty()) attributes.reals("activation_alpha", functions.alphas);
  if (!functions.betas.empty()) attributes.reals("activation_beta", functions.betas);
  const char* op = cell == Cell::Lstm ? "LSTM" : cell == Cell::Simple ? "RNN" : "GRU";
  const Operation& cells = add({op, names_of(inputs), attributes, 1 + recurrence.states()});

  std::vector<Refs> outputs(directions.size());
  for (int which = 0; which < std::ssize(outputs); ++which) {
    for (int i = 0; i < cells.outputs; ++i) {
      outputs[which].push_back(
          gather({this, cells.output(i), kFloat32}, index(which), i == 0 ? 1 : 0));
    }
  }
  return outputs;
}

// The operators know only masks that end a sequence early. So each row's steps that count are moved
// to its front, and each step's output is then fetched from the last of them that it had seen.
std::vector<Refs> OnnxTarget::recurrent(const Ref& x, const Ref& mask,
                                        const std::vector<Direction>& directions) {
  if (!mask) return run_cells(x, {}, directions);
  const int64_t units = directions[0].recurrent_kernel.shape()[0];
  const Length steps = length(x, 0);
  const Length rows = length(x, 1);
  const auto at_steps = [&](const Ref& sequence, int64_t width, const Ref& places) {
    return gather(reshape(sequence, {kWhatIsLeft, width}), places * rows.ref + range(rows), 0);
  };
  const Ref counts = cast(mask, kInt64);
  const Ref totals = reduce(kSumOver, counts, 2, {0});
  const Ref ranks = counts * steps.ref - reshape(range(steps), {kWhatIsLeft, 1});
  const Operation& sorted =
      add({"TopK", {ranks.name, steps.ref.name}, Attributes().integer("axis", 0), 2});
  const Ref packed = at_steps(x, directions[0].kernel.shape()[0], {this, sorted.output(1), kInt64});
  // What a row with no step gives is not defined, so it takes one, whose results are dropped.
  const Ref taken = cast(reshape(call(kMaximum, totals, 1), {kWhatIsLeft}), kInt32);
  std::vector<Refs> outputs = run_cells(packed, taken, directions);

  const Ref has_steps = reshape(call(kGreater, totals, 0), {kWhatIsLeft, 1});
  const Ref zeros = call(kBroadcast, scalar(0, kFloat32), lengths({rows, units}));
  const Ref so_far = running_sum(counts, 0);
  const Ref before = so_far - counts;
  for (size_t which = 0; which < directions.size(); ++which) {
    Refs initial = directions[which].initial_states;
    initial.resize(directions[which].recurrence.states(), zeros);
    Refs& own = outputs[which];
    const Ref history = concat({reshape(initial[0], {1, kWhatIsLeft, units}), own[0]}, 0);
    const bool reverse = directions[which].recurrence.reverse;
    own[0] = at_steps(history, units,
                      reverse ? where(call(kGreater, totals, before), before + 1, 0) : so_far);
    for (size_t i = 0; i < initial.size(); ++i)
      own[1 + i] = where(has_steps, own[1 + i], initial[i]);
  }
  return outputs;
}

Refs OnnxTarget::loop(const Loop& loop) {
  Message ports;
  const auto arguments = [&](Refs refs) {
    for (Ref& ref : refs) {
      ref.name = claim("argument");
      ports.message(kGraphInput, value_info(ref.name, ref.element, {}));
    }
    return refs;
  };
  const Refs states = arguments(loop.states);
  const Refs steps = arguments(loop.sequences);
  Refs results;
  const Listing body = apart([&] { results = loop.step(states, steps, loop.weights); });
  if (loop.records) results.push_back(results[0]);
  Message graph = graph_of(body.needed_for(names_of(results)));
  for (const Ref& result : results) {
    const std::string name = claim("result");
    graph.merge(renaming(result, name));
    ports.message(kGraphOutput, value_info(name, result.element, {}));
  }

  Attributes attributes;
  attributes.graph("body", graph.text(kGraphName, claim("cell")).merge(ports));
  attributes.integer("num_scan_inputs", std::ssize(steps));
  attributes.integers("scan_input_directions", std::vector<int64_t>(steps.size(), loop.reverse));
  if (loop.records) attributes.integers("scan_output_directions", {loop.reverse});
  Refs inputs = loop.states;
  inputs.insert(inputs.end(), loop.sequences.begin(), loop.sequences.end());
  const Operation& scan = add({"Scan", names_of(inputs), attributes,
                               static_cast<int>(results.size()), names_of(loop.weights)});
  Refs outputs = {loop.records ? Ref{this, scan.output(scan.outputs - 1), kFloat32} : Ref()};
  for (int i = 0; i < std::ssize(states); ++i) outputs.push_back({this, scan.output(i), kFloat32});
  return outputs;
}

}  // namespace tahr::formats::serving
