// LSTM, GRU and SimpleRNN.

#include <tahr/nn/sequence_layers.h>

#include <algorithm>
#include <array>

#include "nn/array_ops.h"
#include "nn/layers/support.h"

namespace tahr {
namespace nn {
namespace {

using graph::Cell;
using graph::CellActivation;

struct CellActivationRow {
  std::string_view name;
  CellActivation activation;
};

constexpr auto kCellActivations = std::to_array<CellActivationRow>({
    {"tanh", CellActivation::Tanh},
    {"sigmoid", CellActivation::Sigmoid},
    {"hard_sigmoid", CellActivation::HardSigmoid},
    {"hard_sigmoid_keras2", CellActivation::OldHardSigmoid},
    {"relu", CellActivation::Relu},
    {"linear", CellActivation::Linear},
    {"softsign", CellActivation::Softsign},
    {"softplus", CellActivation::Softplus},
    {"elu", CellActivation::Elu},
    {"selu", CellActivation::Selu},
});

CellActivation cell_activation(OptionReader& reader, std::string_view key,
                               const std::string& name) {
  const auto* row = std::ranges::find(kCellActivations, name, &CellActivationRow::name);
  if (row != kCellActivations.end()) return row->activation;
  reader.refuse(key,
                fmt::format("'{}' is not supported in a cell, only tanh, sigmoid, hard_sigmoid, "
                            "relu, linear, softsign, softplus, elu and selu",
                            name));
  return CellActivation::Tanh;
}

/// The maths that LSTM, GRU and SimpleRNN share.
class RecurrentLayer : public LayerImpl {
 public:
  std::string weights_path() const override { return "cell/vars"; }

  bool takes_keyword(std::string_view keyword) const override {
    return keyword == "mask" || keyword == "initial_state";
  }

 protected:
  template <typename Options>
  RecurrentLayer(OptionReader& reader, Options options, Cell cell)
      : LayerImpl(reader, CommonOptions::of(options)), recurrence_{.cell = cell} {
    reader.count("units", options.units);
    read_kernel_and_bias(reader, options);
    recurrence_.activation = cell_activation(reader, "activation", options.activation);
    if constexpr (requires { options.recurrent_activation; }) {
      read_activation(reader, "recurrent_activation", options.recurrent_activation);
      recurrence_.gate_activation =
          cell_activation(reader, "recurrent_activation", options.recurrent_activation);
    }
    if constexpr (requires { options.reset_after; }) {
      reader.flag("reset_after", options.reset_after);
      if (!options.reset_after) recurrence_.cell = Cell::GruResetFirst;
    }
    kernel_spec_ = kernel_of(options, {});
    if (options.use_bias) bias_spec_ = bias_of(options, 0);
    if constexpr (requires { options.unit_forget_bias; }) {
      reader.flag("unit_forget_bias", options.unit_forget_bias);
      opens_forget_gate_ = options.unit_forget_bias;
    }
    recurrent_spec_ = {"recurrent_kernel",
                       {},
                       options.recurrent_initializer,
                       options.recurrent_regularizer,
                       options.recurrent_constraint};
    settings_ = {options.units,
                 options.dropout,
                 options.recurrent_dropout,
                 options.seed,
                 options.return_sequences,
                 options.return_state,
                 options.go_backwards,
                 options.zero_output_for_mask};
    read_settings(reader);
  }

 private:
  struct Settings {
    int64_t units;
    double dropout;
    double recurrent_dropout;
    std::optional<int64_t> seed;
    bool return_sequences;
    bool return_state;
    bool go_backwards;
    bool zero_output_for_mask;
  };

  void read_settings(OptionReader& reader) {
    read_initializer(reader, "recurrent_initializer", recurrent_spec_.initializer);
    read_regularizer(reader, "recurrent_regularizer", recurrent_spec_.regularizer);
    read_constraint(reader, "recurrent_constraint", recurrent_spec_.constraint);
    reader.number("dropout", settings_.dropout, kProperFraction);
    reader.number("recurrent_dropout", settings_.recurrent_dropout, kProperFraction);
    reader.integer("seed", settings_.seed);
    reader.flag("return_sequences", settings_.return_sequences);
    reader.flag("return_state", settings_.return_state);
    reader.flag("go_backwards", settings_.go_backwards);
    reader.flag("zero_output_for_mask", settings_.zero_output_for_mask);
    reader.only("stateful", false);
    for (const char* key : {"unroll", "use_cudnn", "implementation"}) reader.ignore(key);
    recurrence_.reverse = settings_.go_backwards;
  }

  void build(const Shape& input) override {
    expect_rank(input, 3, "(batch, steps, features)");
    const int64_t units = settings_.units;
    const int64_t columns = recurrence_.gates() * units;
    const auto add = [&](Weight weight, Shape shape) {
      weight.shape = std::move(shape);
      return &add_weight(std::move(weight));
    };
    kernel_ = add(kernel_spec_, {known_length(input, -1), columns});
    recurrent_kernel_ = add(recurrent_spec_, {units, columns});
    if (!bias_spec_) return;
    if (opens_forget_gate_) {
      bias_spec_->after_initializer = [units](std::span<float> values) {
        std::ranges::fill(values.subspan(units, units), 1.0F);
      };
    }
    bias_ = add(*bias_spec_, recurrence_.cell == Cell::Gru ? Shape{2, columns} : Shape{columns});
  }

  // All steps share their dropout. With recurrent dropout, Keras draws anew for each gate.
  Value project(ForwardContext& context, Value x) const {
    const Value kernel = context.read(*kernel_);
    const bool apart =
        context.training() && settings_.dropout > 0 && settings_.recurrent_dropout > 0;
    const int64_t width = apart ? settings_.units : kernel.shape()[1];
    Values parts;
    for (int64_t column = 0; column < kernel.shape()[1]; column += width) {
      const Value kept =
          context.drop_out(x, settings_.dropout, {kBatch, 1, x.shape()[2]}, settings_.seed);
      parts.push_back(matmul(kept, slice(kernel, 1, column, column + width)));
    }
    return concat(parts, -1);
  }

  // Of a GRU's second bias, only the candidate's part must wait for the reset gate.
  Value add_biases(ForwardContext& context, Value projected, graph::RecurrentExtras& extras) const {
    const int64_t units = settings_.units;
    const bool has_two = recurrence_.cell == Cell::Gru;
    if (bias_ == nullptr) {
      if (has_two) extras.bias = broadcast(context.graph().scalar(0), {units});
      return projected;
    }
    if (!has_two) return projected + context.read(*bias_);
    const Value both = reshape(context.read(*bias_), {6 * units});
    extras.bias = slice(both, 0, 5 * units, 6 * units);
    return projected +
           (slice(both, 0, 0, 3 * units) + pad(slice(both, 0, 3 * units, 5 * units), 0, 0, units));
  }

  graph::RecurrentExtras extras_for(ForwardContext& context, const Arguments& arguments) const {
    graph::RecurrentExtras extras = {.initial_states = arguments.all("initial_state")};
    const bool initialized = !extras.initial_states.empty();
    if (initialized && std::ssize(extras.initial_states) != recurrence_.states()) {
      reject("its initial_state must have {} tensors, got {}", recurrence_.states(),
             extras.initial_states.size());
    }
    for (Value& state : extras.initial_states) {
      expect_rank(state.shape(), 2, "(batch, units) as its initial state");
      state = cast(state, DType::Float32);
    }
    const bool hidden =
        initialized && mask_rules().states_hide_mask && arguments.all("mask").empty();
    extras.mask = hidden ? Value() : arguments.mask();
    if (extras.mask && extras.mask.rank() == 3) extras.mask = max(extras.mask, {2});
    if (context.training() && settings_.recurrent_dropout > 0) {
      const Shape shape = {kBatch, recurrent_kernel_->shape[1]};
      extras.dropout = context.drop_out(broadcast(context.graph().scalar(1), shape),
                                        settings_.recurrent_dropout, shape, settings_.seed);
    }
    return extras;
  }

  Results respond(ForwardContext& context, const Arguments& arguments) override {
    Value x = arguments.inputs[0];
    expect_rank(x.shape(), 3, "(batch, steps, features)");
    graph::RecurrentExtras extras = extras_for(context, arguments);
    // The data's own padding may be NaN, which would reach the kernel's gradient.
    if (extras.mask && x.op() == graph::Op::Input) x = select(mask_for(extras.mask, x), x, 0);
    const Value projected = add_biases(context, project(context, x), extras);
    const auto [sequence, states] =
        recurrent(projected, context.read(*recurrent_kernel_), recurrence_, extras);

    Value y = settings_.return_sequences ? sequence : states[0];
    if (extras.mask && settings_.zero_output_for_mask) {
      const Value shown = settings_.return_sequences
                              ? expand_dims(extras.mask, 2)
                              : pick(extras.mask, 1, {settings_.go_backwards ? 0 : -1});
      y = select(shown, y, 0);
    }
    // Keras returns the steps in the order of their visit, but their mask as it came.
    Results results = {{settings_.return_sequences && settings_.go_backwards ? reverse(y, 1) : y}};
    if (settings_.return_sequences && mask_rules().recurrence_passes_on)
      results.masks = {arguments.mask()};
    if (settings_.return_state)
      results.values.insert(results.values.end(), states.begin(), states.end());
    return results;
  }

  graph::Recurrence recurrence_;
  Settings settings_ = {};
  bool opens_forget_gate_ = false;
  Weight kernel_spec_;  // The three specs lack their shapes.
  Weight recurrent_spec_;
  std::optional<Weight> bias_spec_;
  const Weight* kernel_ = nullptr;
  const Weight* recurrent_kernel_ = nullptr;
  const Weight* bias_ = nullptr;
};

template <typename Options, Cell kCell>
struct LayerWithCell : RecurrentLayer {
  explicit LayerWithCell(OptionReader& reader, const Options& options = {})
      : RecurrentLayer(reader, options, kCell) {}
};

using LSTMLayer = LayerWithCell<LSTMOptions, Cell::Lstm>;
using GRULayer = LayerWithCell<GRUOptions, Cell::Gru>;
using SimpleRNNLayer = LayerWithCell<SimpleRNNOptions, Cell::Simple>;

}  // namespace

LayerPtr read_lstm(OptionReader& reader) { return std::make_shared<LSTMLayer>(reader); }
LayerPtr read_gru(OptionReader& reader) { return std::make_shared<GRULayer>(reader); }
LayerPtr read_simple_rnn(OptionReader& reader) { return std::make_shared<SimpleRNNLayer>(reader); }

}  // namespace nn

Layer LSTM(const LSTMOptions& options) { return nn::make_layer<nn::LSTMLayer>("LSTM", options); }
Layer GRU(const GRUOptions& options) { return nn::make_layer<nn::GRULayer>("GRU", options); }

Layer SimpleRNN(const SimpleRNNOptions& options) {
  return nn::make_layer<nn::SimpleRNNLayer>("SimpleRNN", options);
}

}  // namespace tahr
