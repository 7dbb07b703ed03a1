#include <tahr/nn/math_layers.h>

#include "nn/array_ops.h"
#include "nn/layers/support.h"

namespace tahr {
namespace nn {
namespace {

/// A layer that leaves its input's mask as it is.
class Pointwise : public LayerImpl {
 protected:
  Pointwise(OptionReader& reader, CommonOptions common) : LayerImpl(reader, std::move(common)) {}

  bool keeps_mask() const override { return true; }
};

class ActivationLayer : public Pointwise {
 public:
  explicit ActivationLayer(OptionReader& reader, const ActivationOptions& options = {})
      : Pointwise(reader, CommonOptions::of(options)), activation_(options.activation) {
    read_activation(reader, "activation", activation_);
  }

 private:
  Values forward(ForwardContext& /*context*/, const Values& inputs) override {
    return {activate(activation_, inputs[0])};
  }

  std::string activation_;
};

class ReLULayer : public Pointwise {
 public:
  explicit ReLULayer(OptionReader& reader, const ReLUOptions& options = {})
      : Pointwise(reader, CommonOptions::of(options)), options_(options) {
    reader.number("max_value", options_.max_value, kNonNegative);
    reader.number("negative_slope", options_.negative_slope, kNonNegative);
    reader.number("threshold", options_.threshold, kNonNegative);
  }

 private:
  Values forward(ForwardContext& /*context*/, const Values& inputs) override {
    return {rectify(inputs[0], options_.negative_slope, options_.max_value, options_.threshold)};
  }

  ReLUOptions options_;
};

class LeakyReLULayer : public Pointwise {
 public:
  explicit LeakyReLULayer(OptionReader& reader, const LeakyReLUOptions& options = {})
      : Pointwise(reader, CommonOptions::of(options)), slope_(options.negative_slope) {
    reader.number("negative_slope", slope_, kNonNegative);
  }

 private:
  Values forward(ForwardContext& /*context*/, const Values& inputs) override {
    return {rectify(inputs[0], slope_)};
  }

  double slope_;
};

class ELULayer : public Pointwise {
 public:
  explicit ELULayer(OptionReader& reader, const ELUOptions& options = {})
      : Pointwise(reader, CommonOptions::of(options)), alpha_(options.alpha) {
    reader.number("alpha", alpha_);
  }

 private:
  Values forward(ForwardContext& /*context*/, const Values& inputs) override {
    return {elu(inputs[0], alpha_)};
  }

  double alpha_;
};

class PReLULayer : public Pointwise {
 public:
  explicit PReLULayer(OptionReader& reader, const PReLUOptions& options = {})
      : Pointwise(reader, CommonOptions::of(options)), options_(options) {
    read_initializer(reader, "alpha_initializer", options_.alpha_initializer);
    read_regularizer(reader, "alpha_regularizer", options_.alpha_regularizer);
    read_constraint(reader, "alpha_constraint", options_.alpha_constraint);
    read_optional_integers(reader, "shared_axes", options_.shared_axes);
  }

 private:
  void build(const Shape& input) override {
    Shape shape = input;
    for (const int64_t axis : options_.shared_axes) shape[row_axis(input, axis)] = 1;
    for (int axis = 1; axis < std::ssize(shape); ++axis) known_length(shape, axis);
    alpha_ = &add_weight({"alpha",
                          {shape.begin() + 1, shape.end()},
                          options_.alpha_initializer,
                          options_.alpha_regularizer,
                          options_.alpha_constraint});
  }

  Values forward(ForwardContext& context, const Values& inputs) override {
    return {relu(inputs[0]) - relu(-inputs[0]) * context.read(*alpha_)};
  }

  PReLUOptions options_;
  const Weight* alpha_ = nullptr;
};

class SoftmaxLayer : public LayerImpl {
 public:
  explicit SoftmaxLayer(OptionReader& reader, const SoftmaxOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), axes_(options.axis) {
    reader.integers("axis", axes_);
    if (axes_.size() == 1) reader.record("axis", axes_[0]);
  }

  bool takes_keyword(std::string_view keyword) const override { return keyword == "mask"; }

 private:
  Results respond(ForwardContext& /*context*/, const Arguments& arguments) override {
    const Value x = arguments.inputs[0];
    const graph::Axes axes = row_axes(x.shape(), axes_);
    const Value mask = arguments.mask();
    if (!mask) return {{softmax_over(x, axes)}};
    // Keras lines a mask up with the last axes, which fails for one that marks only the steps.
    if (mask.batched() && mask.rank() < x.rank()) {
      reject(
          "its mask must have as many axes as its input; for a softmax of each step, use "
          "Activation");
    }
    return {{masked_softmax(x, mask, axes, mask_rules().softmax_zeroes)}, {mask}};
  }

  std::vector<int64_t> axes_;
};

class IdentityLayer : public Pointwise {
 public:
  explicit IdentityLayer(OptionReader& reader) : Pointwise(reader, {}) {}

 private:
  bool takes_integers() const override { return true; }
  Values forward(ForwardContext& /*context*/, const Values& inputs) override { return inputs; }
};

}  // namespace

LayerPtr read_activation_layer(OptionReader& reader) {
  return std::make_shared<ActivationLayer>(reader);
}

LayerPtr read_relu(OptionReader& reader) { return std::make_shared<ReLULayer>(reader); }
LayerPtr read_leaky_relu(OptionReader& reader) { return std::make_shared<LeakyReLULayer>(reader); }
LayerPtr read_elu(OptionReader& reader) { return std::make_shared<ELULayer>(reader); }
LayerPtr read_prelu(OptionReader& reader) { return std::make_shared<PReLULayer>(reader); }
LayerPtr read_softmax(OptionReader& reader) { return std::make_shared<SoftmaxLayer>(reader); }
LayerPtr read_identity(OptionReader& reader) { return std::make_shared<IdentityLayer>(reader); }

}  // namespace nn

Layer Activation(const ActivationOptions& options) {
  return nn::make_layer<nn::ActivationLayer>("Activation", options);
}

Layer ReLU(const ReLUOptions& options) { return nn::make_layer<nn::ReLULayer>("ReLU", options); }

Layer LeakyReLU(const LeakyReLUOptions& options) {
  return nn::make_layer<nn::LeakyReLULayer>("LeakyReLU", options);
}

Layer ELU(const ELUOptions& options) { return nn::make_layer<nn::ELULayer>("ELU", options); }

Layer PReLU(const PReLUOptions& options) {
  return nn::make_layer<nn::PReLULayer>("PReLU", options);
}

Layer Softmax(const SoftmaxOptions& options) {
  return nn::make_layer<nn::SoftmaxLayer>("Softmax", options);
}

}  // namespace tahr
