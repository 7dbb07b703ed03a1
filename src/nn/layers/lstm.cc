#include <algorithm>

#include "nn/layers/support.h"

namespace tahr {
namespace nn {
namespace {

graph::CellActivation cell_activation(OptionReader& reader, std::string_view key,
                                      const std::string& name) {
  using enum graph::CellActivation;
  if (name == "sigmoid") return Sigmoid;
  if (name == "hard_sigmoid") return HardSigmoid;
  if (name == "relu") return Relu;
  if (name == "linear") return Linear;
  if (name != "tanh") {
    reader.refuse(key, fmt::format("'{}' is not supported in a cell, only tanh, sigmoid, "
                                   "hard_sigmoid, relu and linear",
                                   name));
  }
  return Tanh;
}

class LSTMLayer : public LayerImpl {
 public:
  explicit LSTMLayer(OptionReader& reader, const LSTMOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), options_(options) {
    reader.count("units", options_.units);
    read_kernel_and_bias(reader, options_);
    read_activation(reader, "recurrent_activation", options_.recurrent_activation);
    read_initializer(reader, "recurrent_initializer", options_.recurrent_initializer);
    read_regularizer(reader, "recurrent_regularizer", options_.recurrent_regularizer);
    read_constraint(reader, "recurrent_constraint", options_.recurrent_constraint);
    reader.flag("unit_forget_bias", options_.unit_forget_bias);
    reader.number("dropout", options_.dropout, kProperFraction);
    reader.integer("seed", options_.seed);
    reader.flag("return_sequences", options_.return_sequences);
    reader.flag("return_state", options_.return_state);
    reader.flag("go_backwards", options_.go_backwards);
    reader.only("recurrent_dropout", 0);
    reader.only("stateful", false);
    for (const char* key : {"unroll", "use_cudnn", "implementation", "zero_output_for_mask"}) {
      reader.ignore(key);
    }
    recurrence_ = {.activation = cell_activation(reader, "activation", options_.activation),
                   .gate_activation = cell_activation(reader, "recurrent_activation",
                                                      options_.recurrent_activation),
                   .reverse = options_.go_backwards};
  }

  std::string weights_path() const override { return "cell/vars"; }

 private:
  void build(const Shape& input) override {
    expect_rank(input, 3, "(batch, steps, features)");
    const int64_t units = options_.units;
    const int64_t columns = recurrence_.gates() * units;
    kernel_ = &add_weight(kernel_of(options_, {known_length(input, -1), columns}));
    recurrent_kernel_ = &add_weight({"recurrent_kernel",
                                     {units, columns},
                                     options_.recurrent_initializer,
                                     options_.recurrent_regularizer,
                                     options_.recurrent_constraint});
    if (!options_.use_bias) return;
    Weight bias = bias_of(options_, columns);
    if (options_.unit_forget_bias) {
      bias.after_initializer = [units](std::span<float> values) {
        std::ranges::fill(values.subspan(units, units), 1.0F);
      };
    }
    bias_ = &add_weight(std::move(bias));
  }

  Values forward(Pass& pass, const Values& inputs) override {
    expect_rank(inputs[0].shape(), 3, "(batch, steps, features)");
    const Shape one_step = {kBatch, 1, inputs[0].shape()[2]};  // All steps share a mask.
    const Value x = pass.drop_out(inputs[0], options_.dropout, one_step, options_.seed);
    Value projected = matmul(x, pass.read(*kernel_));
    if (bias_ != nullptr) projected = projected + pass.read(*bias_);
    const auto [sequence, states] =
        recurrent(projected, pass.read(*recurrent_kernel_), recurrence_);

    Values outputs = {states[0]};
    // Keras returns the steps in the order of their visit.
    if (options_.return_sequences)
      outputs[0] = options_.go_backwards ? reverse(sequence, 1) : sequence;
    if (options_.return_state) outputs.insert(outputs.end(), states.begin(), states.end());
    return outputs;
  }

  LSTMOptions options_;
  graph::Recurrence recurrence_;
  const Weight* kernel_ = nullptr;
  const Weight* recurrent_kernel_ = nullptr;
  const Weight* bias_ = nullptr;
};

}  // namespace

LayerPtr read_lstm(OptionReader& reader) { return std::make_shared<LSTMLayer>(reader); }

}  // namespace nn

Layer LSTM(const LSTMOptions& options) { return nn::make_layer<nn::LSTMLayer>("LSTM", options); }

}  // namespace tahr
