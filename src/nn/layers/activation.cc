#include "nn/layers/support.h"

namespace tahr {
namespace nn {
namespace {

class ActivationLayer : public LayerImpl {
 public:
  explicit ActivationLayer(OptionReader& reader, const ActivationOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), activation_(options.activation) {
    read_activation(reader, "activation", activation_);
  }

 private:
  Values forward(Pass& /*pass*/, const Values& inputs) override {
    return {activate(activation_, inputs[0])};
  }

  std::string activation_;
};

class ReLULayer : public LayerImpl {
 public:
  explicit ReLULayer(OptionReader& reader, const ReLUOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), options_(options) {
    reader.number("max_value", options_.max_value, kNonNegative);
    reader.number("negative_slope", options_.negative_slope, kNonNegative);
    reader.number("threshold", options_.threshold, kNonNegative);
  }

 private:
  Values forward(Pass& /*pass*/, const Values& inputs) override {
    const Value x = inputs[0];
    const double slope = options_.negative_slope;
    const double threshold = options_.threshold;
    if (slope != 0 && threshold == 0 && !options_.max_value) {
      return {select(greater_equal(x, 0.0), x, x * slope)};
    }
    Value y = threshold == 0 ? relu(x) : select(greater(x, threshold), x, 0.0);
    if (options_.max_value) y = minimum(y, *options_.max_value);
    return {slope == 0 ? y : y - relu(threshold - x) * slope};
  }

  ReLUOptions options_;
};

}  // namespace

LayerPtr read_activation_layer(OptionReader& reader) {
  return std::make_shared<ActivationLayer>(reader);
}

LayerPtr read_relu(OptionReader& reader) { return std::make_shared<ReLULayer>(reader); }

}  // namespace nn

Layer Activation(const ActivationOptions& options) {
  return nn::make_layer<nn::ActivationLayer>("Activation", options);
}

Layer ReLU(const ReLUOptions& options) { return nn::make_layer<nn::ReLULayer>("ReLU", options); }

}  // namespace tahr
