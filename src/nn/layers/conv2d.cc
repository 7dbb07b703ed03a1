#include "nn/layers/support.h"

namespace tahr {
namespace nn {
namespace {

bool is_one(Size2D size) { return size.height == 1 && size.width == 1; }

class Conv2DLayer : public LayerImpl {
 public:
  explicit Conv2DLayer(OptionReader& reader, const Conv2DOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), options_(options) {
    reader.count("filters", options_.filters);
    reader.size("kernel_size", options_.kernel_size);
    reader.size("strides", options_.strides);
    read_padding(reader, options_.padding);
    read_data_format(reader, options_.data_format);
    reader.size("dilation_rate", options_.dilation_rate);
    reader.only("groups", 1);
    read_kernel_and_bias(reader, options_);
    if (!is_one(options_.strides) && !is_one(options_.dilation_rate)) {
      reader.refuse("dilation_rate", "as in Keras, it must be 1 unless the strides are");
    }
  }

 private:
  void build(const Shape& input) override {
    expect_rank(input, 4, "(batch, height, width, channels), or that with channels first");
    const int64_t channels = known_length(input, options_.data_format == "channels_first" ? 1 : 3);
    const Size2D size = options_.kernel_size;
    kernel_ =
        &add_weight(kernel_of(options_, {size.height, size.width, channels, options_.filters}));
    if (options_.use_bias) bias_ = &add_weight(bias_of(options_, options_.filters));
  }

  Values forward(Pass& pass, const Values& inputs) override {
    const Value x = to_channels_last(inputs[0], options_.data_format);
    const graph::Window window = fit_window(x, options_.kernel_size, options_.strides,
                                            options_.dilation_rate, options_.padding);
    Value y = conv(x, pass.read(*kernel_), window);
    if (bias_ != nullptr) y = y + pass.read(*bias_);
    // Keras takes a softmax along the output's last axis, even when that is not the channels'.
    if (!is_elementwise_activation(options_.activation)) {
      return {activate(options_.activation, from_channels_last(y, options_.data_format))};
    }
    return {from_channels_last(activate(options_.activation, y), options_.data_format)};
  }

  Conv2DOptions options_;
  const Weight* kernel_ = nullptr;
  const Weight* bias_ = nullptr;
};

}  // namespace

LayerPtr read_conv2d(OptionReader& reader) { return std::make_shared<Conv2DLayer>(reader); }

}  // namespace nn

Layer Conv2D(const Conv2DOptions& options) {
  return nn::make_layer<nn::Conv2DLayer>("Conv2D", options);
}

}  // namespace tahr
