#include "nn/layers/support.h"

namespace tahr {
namespace nn {
namespace {

class DropoutLayer : public LayerImpl {
 public:
  explicit DropoutLayer(OptionReader& reader, const DropoutOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), options_(options) {
    reader.number("rate", options_.rate, kProperFraction);
    reader.integer("seed", options_.seed);
    Config noise_shape = options_.noise_shape ? shape_config(*options_.noise_shape) : Config();
    reader.any("noise_shape", noise_shape, [&](const Config& given) {
      if (given.is_null()) return given;
      Shape& shape = options_.noise_shape.emplace();
      for (const Config& axis : given.as_list()) {
        shape.push_back(axis.is_null() ? kUnknown : axis.as_int());
      }
      // Keras's documentation puts the batch size first in noise_shape.
      if (!shape.empty() && shape[0] > 1) shape[0] = kUnknown;
      if (shape.empty() || shape[0] != kUnknown) {
        reject("rows cannot share a mask, so it must start with null; got {}", to_string(given));
      }
      return given;
    });
  }

 private:
  bool keeps_mask() const override { return true; }

  Values forward(ForwardContext& context, const Values& inputs) override {
    const Value x = inputs[0];
    return {context.drop_out(x, options_.rate, mask_shape(x.shape()), options_.seed)};
  }

  Shape mask_shape(const Shape& input) const {
    if (!options_.noise_shape) return input;
    Shape shape = *options_.noise_shape;
    bool fits = shape.size() == input.size();
    for (size_t i = 0; fits && i < shape.size(); ++i) {
      if (shape[i] == kUnknown) shape[i] = input[i];
      fits = shape[i] == 1 || shape[i] == input[i] || input[i] == kUnknown;
    }
    if (!fits) {
      reject("noise_shape {} does not fit an input of shape {}", to_string(*options_.noise_shape),
             to_string(public_shape(input)));
    }
    return shape;
  }

  DropoutOptions options_;
};

}  // namespace

LayerPtr read_dropout(OptionReader& reader) {
  reader.require("rate");
  return std::make_shared<DropoutLayer>(reader);
}

}  // namespace nn

Layer Dropout(const DropoutOptions& options) {
  return nn::make_layer<nn::DropoutLayer>("Dropout", options);
}

}  // namespace tahr
