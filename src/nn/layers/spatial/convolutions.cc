#include <algorithm>

#include "nn/layers/spatial/sliding.h"

namespace tahr {
namespace nn {
namespace {

// A window, a bias and an activation.
template <typename Options>
class ConvolutionLayer : public LayerImpl {
 protected:
  ConvolutionLayer(OptionReader& reader, const Options& options)
      : LayerImpl(reader, CommonOptions::of(options)), options_(options) {
    const int rank = Layout::rank_of(reader);
    if constexpr (requires { options.filters; }) reader.count("filters", options_.filters);
    slide_.size = read_sizes(reader, "kernel_size", options.kernel_size, rank);
    slide_.strides = read_sizes(reader, "strides", options.strides, rank);
    slide_.padding = options.padding;
    std::vector<std::string_view> paddings = {"valid", "same"};
    if (class_name() == "Conv1D") paddings.emplace_back("causal");
    reader.choice("padding", slide_.padding, paddings);
    slide_.layout = Layout::read(reader, options.data_format);
    slide_.dilations = read_sizes(reader, "dilation_rate", options.dilation_rate, rank);
  }

  void refuse_strided_dilation(OptionReader& reader) const {
    if (std::ranges::max(slide_.strides) > 1 && std::ranges::max(slide_.dilations) > 1) {
      reader.refuse("dilation_rate", "as in Keras, it must be 1 unless the strides are");
    }
  }

  Shape kernel_shape(int64_t rows, int64_t columns) const {
    Shape shape = slide_.size;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  }

  /// Declares the weights before the bias, and returns the number of filters.
  virtual int64_t add_kernels(int64_t channels) = 0;
  virtual Value apply_kernels(ForwardContext& context, Value x) const = 0;

  Options options_;
  Slide slide_;
  const Weight* kernel_ = nullptr;

 private:
  void build(const Shape& input) final {
    channels_ = slide_.layout.channels(input);
    const int64_t filters = add_kernels(channels_);
    if (options_.use_bias) bias_ = &add_weight(bias_of(options_, filters));
  }

  Values forward(ForwardContext& context, const Values& inputs) final {
    const Layout& layout = slide_.layout;
    if (const int64_t channels = layout.channels(inputs[0].shape()); channels != channels_) {
      reject("it was built for {} channels, got {}", channels_, channels);
    }
    Value y = apply_kernels(context, layout.enter(inputs[0]));
    if (bias_ != nullptr) y = y + context.read(*bias_);
    // Keras takes a softmax along the output's last axis, even when that is not the channels'.
    if (!is_elementwise_activation(options_.activation)) {
      return {activate(options_.activation, layout.leave(y))};
    }
    return {layout.leave(activate(options_.activation, y))};
  }

  int64_t channels_ = 0;
  const Weight* bias_ = nullptr;
};

class ConvLayer : public ConvolutionLayer<ConvOptions> {
 public:
  explicit ConvLayer(OptionReader& reader, const ConvOptions& options = {})
      : ConvolutionLayer(reader, options) {
    reader.count("groups", options_.groups);
    read_kernel_and_bias(reader, options_);
    refuse_strided_dilation(reader);
    if (options_.groups > 0 && options_.filters % options_.groups != 0) {
      reader.refuse("groups", fmt::format("it must divide the {} filters", options_.filters));
    }
  }

 private:
  int64_t add_kernels(int64_t channels) override {
    if (channels % options_.groups != 0) {
      reject("its {} groups do not divide the input's {} channels", options_.groups, channels);
    }
    kernel_ = &add_weight(
        kernel_of(options_, kernel_shape(channels / options_.groups, options_.filters)));
    return options_.filters;
  }

  Value apply_kernels(ForwardContext& context, Value x) const override {
    return convolve(x, context.read(*kernel_), slide_);
  }
};

class ConvTransposeLayer : public ConvolutionLayer<ConvTransposeOptions> {
 public:
  explicit ConvTransposeLayer(OptionReader& reader, const ConvTransposeOptions& options = {})
      : ConvolutionLayer(reader, options) {
    const Config* written = reader.take("output_padding");
    if ((written != nullptr && !written->is_null()) || !options.output_padding.values.empty()) {
      output_padding_ =
          read_sizes(reader, "output_padding", options.output_padding, slide_.layout.rank, 0);
    }
    if (!std::equal(output_padding_.begin(), output_padding_.end(), slide_.strides.begin(),
                    std::less())) {
      reader.refuse("output_padding", "it must be less than the strides");
    }
    reader.only("groups", 1);
    read_kernel_and_bias(reader, options_);
    refuse_strided_dilation(reader);
  }

 private:
  int64_t add_kernels(int64_t channels) override {
    kernel_ = &add_weight(kernel_of(options_, kernel_shape(options_.filters, channels)));
    return options_.filters;
  }

  Value apply_kernels(ForwardContext& context, Value x) const override {
    return convolve_transposed(x, context.read(*kernel_), slide_, output_padding_);
  }

  Shape output_padding_;
};

template <typename Options>
class DepthwiseLayer : public ConvolutionLayer<Options> {
 public:
  explicit DepthwiseLayer(OptionReader& reader, const Options& given = {})
      : ConvolutionLayer<Options>(reader, given) {
    Options& options = this->options_;
    reader.count("depth_multiplier", options.depth_multiplier);
    read_activation(reader, "activation", options.activation);
    reader.flag("use_bias", options.use_bias);
    read_initializer(reader, "depthwise_initializer", options.depthwise_initializer);
    read_initializer(reader, "bias_initializer", options.bias_initializer);
    read_regularizer(reader, "depthwise_regularizer", options.depthwise_regularizer);
    read_regularizer(reader, "bias_regularizer", options.bias_regularizer);
    read_constraint(reader, "depthwise_constraint", options.depthwise_constraint);
    read_constraint(reader, "bias_constraint", options.bias_constraint);
  }

 protected:
  int64_t add_kernels(int64_t channels) override {
    const Options& options = this->options_;
    this->kernel_ = &this->add_weight(
        {std::is_same_v<Options, DepthwiseConvOptions> ? "kernel" : "depthwise_kernel",
         this->kernel_shape(channels, options.depth_multiplier), options.depthwise_initializer,
         options.depthwise_regularizer, options.depthwise_constraint});
    return channels * options.depth_multiplier;
  }

  // Each channel is a group of its own.
  Value apply_kernels(ForwardContext& context, Value x) const override {
    const Value filter = reshape(context.read(*this->kernel_), this->kernel_shape(1, kUnknown));
    return convolve(x, filter, this->slide_);
  }
};

using DepthwiseConvLayer = DepthwiseLayer<DepthwiseConvOptions>;

class SeparableConvLayer : public DepthwiseLayer<SeparableConvOptions> {
 public:
  explicit SeparableConvLayer(OptionReader& reader, const SeparableConvOptions& options = {})
      : DepthwiseLayer(reader, options) {
    read_initializer(reader, "pointwise_initializer", options_.pointwise_initializer);
    read_regularizer(reader, "pointwise_regularizer", options_.pointwise_regularizer);
    read_constraint(reader, "pointwise_constraint", options_.pointwise_constraint);
  }

 private:
  int64_t add_kernels(int64_t channels) override {
    Shape shape(slide_.layout.rank, 1);
    shape.insert(shape.end(), {DepthwiseLayer::add_kernels(channels), options_.filters});
    pointwise_ = &add_weight({"pointwise_kernel", shape, options_.pointwise_initializer,
                              options_.pointwise_regularizer, options_.pointwise_constraint});
    return options_.filters;
  }

  Value apply_kernels(ForwardContext& context, Value x) const override {
    return conv(DepthwiseLayer::apply_kernels(context, x), context.read(*pointwise_), {});
  }

  const Weight* pointwise_ = nullptr;
};

Sizes sizes_of(Size2D size) {
  return size.height == 0 && size.width == 0 ? Sizes() : Sizes{size.height, size.width};
}

}  // namespace

LayerPtr read_conv(OptionReader& reader) { return std::make_shared<ConvLayer>(reader); }

LayerPtr read_conv_transpose(OptionReader& reader) {
  return std::make_shared<ConvTransposeLayer>(reader);
}

LayerPtr read_depthwise_conv(OptionReader& reader) {
  return std::make_shared<DepthwiseConvLayer>(reader);
}

LayerPtr read_separable_conv(OptionReader& reader) {
  return std::make_shared<SeparableConvLayer>(reader);
}

}  // namespace nn

Layer Conv1D(const ConvOptions& options) {
  return nn::make_layer<nn::ConvLayer>("Conv1D", options);
}

Layer Conv2D(const Conv2DOptions& options) {
  const ConvOptions general = {.filters = options.filters,
                               .kernel_size = nn::sizes_of(options.kernel_size),
                               .strides = nn::sizes_of(options.strides),
                               .padding = options.padding,
                               .data_format = options.data_format,
                               .dilation_rate = nn::sizes_of(options.dilation_rate),
                               .groups = options.groups,
                               .activation = options.activation,
                               .use_bias = options.use_bias,
                               .kernel_initializer = options.kernel_initializer,
                               .bias_initializer = options.bias_initializer,
                               .kernel_regularizer = options.kernel_regularizer,
                               .bias_regularizer = options.bias_regularizer,
                               .activity_regularizer = options.activity_regularizer,
                               .kernel_constraint = options.kernel_constraint,
                               .bias_constraint = options.bias_constraint,
                               .trainable = options.trainable,
                               .name = options.name};
  return nn::make_layer<nn::ConvLayer>("Conv2D", general);
}

Layer Conv3D(const ConvOptions& options) {
  return nn::make_layer<nn::ConvLayer>("Conv3D", options);
}

Layer Conv1DTranspose(const ConvTransposeOptions& options) {
  return nn::make_layer<nn::ConvTransposeLayer>("Conv1DTranspose", options);
}

Layer Conv2DTranspose(const ConvTransposeOptions& options) {
  return nn::make_layer<nn::ConvTransposeLayer>("Conv2DTranspose", options);
}

Layer Conv3DTranspose(const ConvTransposeOptions& options) {
  return nn::make_layer<nn::ConvTransposeLayer>("Conv3DTranspose", options);
}

Layer DepthwiseConv1D(const DepthwiseConvOptions& options) {
  return nn::make_layer<nn::DepthwiseConvLayer>("DepthwiseConv1D", options);
}

Layer DepthwiseConv2D(const DepthwiseConvOptions& options) {
  return nn::make_layer<nn::DepthwiseConvLayer>("DepthwiseConv2D", options);
}

Layer SeparableConv1D(const SeparableConvOptions& options) {
  return nn::make_layer<nn::SeparableConvLayer>("SeparableConv1D", options);
}

Layer SeparableConv2D(const SeparableConvOptions& options) {
  return nn::make_layer<nn::SeparableConvLayer>("SeparableConv2D", options);
}

}  // namespace tahr
