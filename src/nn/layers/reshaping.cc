#include <algorithm>

#include "nn/layers/support.h"

namespace tahr {
namespace nn {
namespace {

class FlattenLayer : public LayerImpl {
 public:
  explicit FlattenLayer(OptionReader& reader, const FlattenOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), options_(options) {
    read_data_format(reader, options_.data_format);
  }

 private:
  bool takes_integers() const override { return true; }

  Values forward(ForwardContext& /*context*/, const Values& inputs) override {
    Value x = inputs[0];
    if (options_.data_format == "channels_first" && x.rank() > 2) x = move_axis(x, 1, x.rank() - 1);
    return {reshape(x, {kBatch, kUnknown})};
  }

  FlattenOptions options_;
};

class ReshapeLayer : public LayerImpl {
 public:
  explicit ReshapeLayer(OptionReader& reader, const ReshapeOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), shape_(options.target_shape) {
    reader.integers("target_shape", shape_);
    if (std::ranges::count(shape_, kUnknown) > 1 || std::ranges::any_of(shape_, [](int64_t length) {
          return length < 1 && length != kUnknown;
        })) {
      reader.refuse("target_shape", "lengths must be positive, except for one that may be -1");
    }
    shape_.insert(shape_.begin(), kBatch);
  }

 private:
  bool takes_integers() const override { return true; }

  Values forward(ForwardContext& /*context*/, const Values& inputs) override {
    check_size(shape_);
    return {reshape(inputs[0], shape_)};
  }

  Shape shape_;
};

}  // namespace

LayerPtr read_flatten(OptionReader& reader) { return std::make_shared<FlattenLayer>(reader); }

LayerPtr read_reshape(OptionReader& reader) {
  reader.require("target_shape");
  return std::make_shared<ReshapeLayer>(reader);
}

}  // namespace nn

Layer Flatten(const FlattenOptions& options) {
  return nn::make_layer<nn::FlattenLayer>("Flatten", options);
}

Layer Reshape(const ReshapeOptions& options) {
  return nn::make_layer<nn::ReshapeLayer>("Reshape", options);
}

}  // namespace tahr
