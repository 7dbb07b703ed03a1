#include <numeric>

#include "nn/layers/spatial/sliding.h"

namespace tahr {
namespace nn {
namespace {

bool takes_maxima(const LayerImpl& layer) {
  return layer.class_name().find("Max") != std::string::npos;
}

class PoolingLayer : public LayerImpl {
 public:
  explicit PoolingLayer(OptionReader& reader, const PoolingOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)) {
    const int rank = Layout::rank_of(reader);
    slide_.size = read_sizes(reader, "pool_size", options.pool_size, rank);
    Sizes strides = options.strides;
    if (strides.values.empty()) strides.values = slide_.size;
    slide_.strides = read_sizes(reader, "strides", strides, rank);
    slide_.dilations.assign(rank, 1);
    slide_.padding = options.padding;
    read_padding(reader, slide_.padding);
    slide_.layout = Layout::read(reader, options.data_format);
  }

 private:
  Values forward(ForwardContext& /*context*/, const Values& inputs) override {
    const Value x = slide_.layout.enter(inputs[0]);
    return {
        slide_.layout.leave(takes_maxima(*this) ? pool_maxima(x, slide_) : pool_means(x, slide_))};
  }

  Slide slide_;
};

class GlobalPoolingLayer : public LayerImpl {
 public:
  explicit GlobalPoolingLayer(OptionReader& reader, const GlobalPoolingOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)),
        layout_(Layout::read(reader, options.data_format)),
        keepdims_(options.keepdims) {
    reader.flag("keepdims", keepdims_);
  }

 private:
  bool heeds_mask() const { return layout_.rank == 1 && !takes_maxima(*this); }

  bool takes_keyword(std::string_view keyword) const override {
    return keyword == "mask" && heeds_mask();
  }

  Results respond(ForwardContext& /*context*/, const Arguments& arguments) override {
    const Value y = pooled(layout_.enter(arguments.inputs[0]), arguments.mask());
    return {{keepdims_ ? layout_.leave(y) : y}};
  }

  Value pooled(Value x, Value mask) const {
    graph::Axes axes(layout_.rank);
    std::iota(axes.begin(), axes.end(), 1);
    const graph::Keep keep = keepdims_ ? graph::Keep::Dims : graph::Keep::No;
    if (takes_maxima(*this)) return max(x, axes, keep);
    if (!mask || !heeds_mask()) return mean(x, axes, keep);
    const Value counted = reshape(mask, {kBatch, x.shape()[1], 1});
    return sum(select(counted, x, 0.0), axes, keep) / maximum(sum(counted, axes, keep), 1.0);
  }

  Layout layout_;
  bool keepdims_;
};

}  // namespace

LayerPtr read_pooling(OptionReader& reader) { return std::make_shared<PoolingLayer>(reader); }

LayerPtr read_global_pooling(OptionReader& reader) {
  return std::make_shared<GlobalPoolingLayer>(reader);
}

}  // namespace nn

Layer MaxPooling2D(const MaxPooling2DOptions& options) {
  PoolingOptions general = {.pool_size = {options.pool_size.height, options.pool_size.width},
                            .padding = options.padding,
                            .data_format = options.data_format,
                            .name = options.name};
  if (options.strides) general.strides = {options.strides->height, options.strides->width};
  return nn::make_layer<nn::PoolingLayer>("MaxPooling2D", general);
}

Layer MaxPooling1D(const PoolingOptions& options) {
  return nn::make_layer<nn::PoolingLayer>("MaxPooling1D", options);
}

Layer MaxPooling3D(const PoolingOptions& options) {
  return nn::make_layer<nn::PoolingLayer>("MaxPooling3D", options);
}

Layer AveragePooling1D(const PoolingOptions& options) {
  return nn::make_layer<nn::PoolingLayer>("AveragePooling1D", options);
}

Layer AveragePooling2D(const PoolingOptions& options) {
  return nn::make_layer<nn::PoolingLayer>("AveragePooling2D", options);
}

Layer AveragePooling3D(const PoolingOptions& options) {
  return nn::make_layer<nn::PoolingLayer>("AveragePooling3D", options);
}

Layer GlobalAveragePooling1D(const GlobalPoolingOptions& options) {
  return nn::make_layer<nn::GlobalPoolingLayer>("GlobalAveragePooling1D", options);
}

Layer GlobalAveragePooling2D(const GlobalPoolingOptions& options) {
  return nn::make_layer<nn::GlobalPoolingLayer>("GlobalAveragePooling2D", options);
}

Layer GlobalAveragePooling3D(const GlobalPoolingOptions& options) {
  return nn::make_layer<nn::GlobalPoolingLayer>("GlobalAveragePooling3D", options);
}

Layer GlobalMaxPooling1D(const GlobalPoolingOptions& options) {
  return nn::make_layer<nn::GlobalPoolingLayer>("GlobalMaxPooling1D", options);
}

Layer GlobalMaxPooling2D(const GlobalPoolingOptions& options) {
  return nn::make_layer<nn::GlobalPoolingLayer>("GlobalMaxPooling2D", options);
}

Layer GlobalMaxPooling3D(const GlobalPoolingOptions& options) {
  return nn::make_layer<nn::GlobalPoolingLayer>("GlobalMaxPooling3D", options);
}

}  // namespace tahr
