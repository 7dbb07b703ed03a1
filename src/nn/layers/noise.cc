#include "nn/layers/noise.h"

#include <tahr/nn/preprocessing_layers.h>

#include <cmath>
#include <numbers>

#include "nn/layers/spatial/sliding.h"

namespace tahr {
namespace nn {

// Box and Muller's transform. Its cosine of a whole turn has the distribution of a sine of the half
// turn around zero.
Value normal_draws(ForwardContext& context, const Shape& shape, std::optional<int64_t> seed) {
  const Value radius = sqrt(-2.0 * log(1.0 - context.uniform(shape, seed)));
  return radius * sin((context.uniform(shape, seed) - 0.5) * std::numbers::pi);
}

namespace {

class GaussianLayer : public LayerImpl {
 public:
  GaussianLayer(OptionReader& reader, const GaussianNoiseOptions& options)
      : LayerImpl(reader, CommonOptions::of(options)),
        deviation_(options.stddev),
        seed_(options.seed) {
    reader.number("stddev", deviation_, kNonNegative);
    reader.integer("seed", seed_);
  }

  GaussianLayer(OptionReader& reader, const GaussianDropoutOptions& options)
      : LayerImpl(reader, CommonOptions::of(options)), multiplies_(true), seed_(options.seed) {
    double rate = options.rate;
    reader.number("rate", rate, kProperFraction);
    reader.integer("seed", seed_);
    deviation_ = std::sqrt(rate / (1 - rate));
  }

 private:
  bool keeps_mask() const override { return true; }

  Values forward(ForwardContext& context, const Values& inputs) override {
    const Value x = inputs[0];
    if (!context.training() || deviation_ == 0) return {x};
    const Value noise = normal_draws(context, x.shape(), seed_) * deviation_;
    return {multiplies_ ? x * (noise + 1.0) : x + noise};
  }

  bool multiplies_ = false;
  double deviation_ = 0;
  std::optional<int64_t> seed_;
};

class SpatialDropoutLayer : public LayerImpl {
 public:
  explicit SpatialDropoutLayer(OptionReader& reader, const SpatialDropoutOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)),
        layout_(Layout::read_unless_1d(reader, options.data_format)),
        rate_(options.rate),
        seed_(options.seed) {
    reader.number("rate", rate_, kProperFraction);
    reader.integer("seed", seed_);
    reader.omit("trainable");
    reader.omit("activity_regularizer");
  }

 private:
  bool keeps_mask() const override { return true; }

  Values forward(ForwardContext& context, const Values& inputs) override {
    const Value x = layout_.enter(inputs[0]);
    Shape mask = x.shape();
    std::fill(mask.begin() + 1, mask.end() - 1, 1);
    return {layout_.leave(context.drop_out(x, rate_, mask, seed_))};
  }

  Layout layout_;
  double rate_;
  std::optional<int64_t> seed_;
};

}  // namespace

LayerPtr read_gaussian_noise(OptionReader& reader) {
  reader.require("stddev");
  return std::make_shared<GaussianLayer>(reader, GaussianNoiseOptions());
}

LayerPtr read_gaussian_dropout(OptionReader& reader) {
  reader.require("rate");
  return std::make_shared<GaussianLayer>(reader, GaussianDropoutOptions());
}

LayerPtr read_spatial_dropout(OptionReader& reader) {
  reader.require("rate");
  return std::make_shared<SpatialDropoutLayer>(reader);
}

}  // namespace nn

Layer SpatialDropout1D(const SpatialDropoutOptions& options) {
  return nn::make_layer<nn::SpatialDropoutLayer>("SpatialDropout1D", options);
}

Layer SpatialDropout2D(const SpatialDropoutOptions& options) {
  return nn::make_layer<nn::SpatialDropoutLayer>("SpatialDropout2D", options);
}

Layer SpatialDropout3D(const SpatialDropoutOptions& options) {
  return nn::make_layer<nn::SpatialDropoutLayer>("SpatialDropout3D", options);
}

Layer GaussianNoise(const GaussianNoiseOptions& options) {
  return nn::make_layer<nn::GaussianLayer>("GaussianNoise", options);
}

Layer GaussianDropout(const GaussianDropoutOptions& options) {
  return nn::make_layer<nn::GaussianLayer>("GaussianDropout", options);
}

}  // namespace tahr
