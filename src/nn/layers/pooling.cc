#include "nn/layers/support.h"

namespace tahr {
namespace nn {
namespace {

class MaxPooling2DLayer : public LayerImpl {
 public:
  explicit MaxPooling2DLayer(OptionReader& reader, const MaxPooling2DOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), options_(options) {
    reader.size("pool_size", options_.pool_size);
    if (!options_.strides) options_.strides = options_.pool_size;
    reader.size("strides", *options_.strides);
    read_padding(reader, options_.padding);
    read_data_format(reader, options_.data_format);
  }

 private:
  Values forward(Pass& /*pass*/, const Values& inputs) override {
    const Value x = to_channels_last(inputs[0], options_.data_format);
    const graph::Window window =
        fit_window(x, options_.pool_size, *options_.strides, 1, options_.padding);
    return {from_channels_last(max_pool(x, window), options_.data_format)};
  }

  MaxPooling2DOptions options_;
};

class GlobalAveragePooling2DLayer : public LayerImpl {
 public:
  explicit GlobalAveragePooling2DLayer(OptionReader& reader,
                                       const GlobalAveragePooling2DOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), options_(options) {
    read_data_format(reader, options_.data_format);
    reader.flag("keepdims", options_.keepdims);
  }

 private:
  Values forward(Pass& /*pass*/, const Values& inputs) override {
    const Value x = to_channels_last(inputs[0], options_.data_format);
    if (!options_.keepdims) return {mean(x, {1, 2})};
    return {from_channels_last(mean(x, {1, 2}, graph::Keep::Dims), options_.data_format)};
  }

  GlobalAveragePooling2DOptions options_;
};

}  // namespace

LayerPtr read_max_pooling2d(OptionReader& reader) {
  return std::make_shared<MaxPooling2DLayer>(reader);
}

LayerPtr read_global_average_pooling2d(OptionReader& reader) {
  return std::make_shared<GlobalAveragePooling2DLayer>(reader);
}

}  // namespace nn

Layer MaxPooling2D(const MaxPooling2DOptions& options) {
  return nn::make_layer<nn::MaxPooling2DLayer>("MaxPooling2D", options);
}

Layer GlobalAveragePooling2D(const GlobalAveragePooling2DOptions& options) {
  return nn::make_layer<nn::GlobalAveragePooling2DLayer>("GlobalAveragePooling2D", options);
}

}  // namespace tahr
