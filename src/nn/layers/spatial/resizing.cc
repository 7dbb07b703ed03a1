#include <tahr/nn/preprocessing_layers.h>

#include <algorithm>
#include <array>

#include "graph/image_ops.h"
#include "graph/stand_ins.h"
#include "nn/layers/spatial/sliding.h"

namespace tahr {
namespace nn {
namespace {

using graph::Intent;
using graph::Interpolation;
using Extent = std::array<int64_t, 2>;  // A height and a width.

bool has_known_extent(Value images) {
  return images.shape()[1] != kUnknown && images.shape()[2] != kUnknown;
}

// A crop or a padding of images whose extent is unknown.
Value framed(Intent intent, const Values& operands, const Extent& extent) {
  const Shape shape = {kBatch, kUnknown, kUnknown, operands[0].shape()[3]};
  return stand_in(intent, operands, shape, {extent[0], extent[1]});
}

// The length along `axis` that, with the image's other length, has the aspect ratio of `extent`.
int64_t length_in_ratio(Value images, int axis, const Extent& extent) {
  return static_cast<int64_t>(static_cast<double>(images.shape()[2 - axis]) *
                              static_cast<double>(extent[axis]) /
                              static_cast<double>(extent[1 - axis]));
}

Value crop_middle(Value x, const Extent& extent) {
  for (const int axis : {0, 1}) {
    const int64_t begin = (x.shape()[axis + 1] - extent[axis]) / 2;
    x = slice(x, axis + 1, begin, begin + extent[axis]);
  }
  return x;
}

Value crop_to_ratio(Value x, const Extent& extent) {
  if (!has_known_extent(x)) return framed(Intent::CropToRatio, {x}, extent);
  const auto length = [&](int axis) {
    return std::clamp<int64_t>(length_in_ratio(x, axis, extent), 1, x.shape()[axis + 1]);
  };
  return crop_middle(x, {length(0), length(1)});
}

Value pad_to_ratio(Value x, const Extent& extent, double fill_value) {
  if (!has_known_extent(x)) {
    return framed(Intent::PadToRatio, {x, x.graph().scalar(fill_value)}, extent);
  }
  for (const int axis : {0, 1}) {
    Shape shape = x.shape();
    shape[axis + 1] = (length_in_ratio(x, axis, extent) - shape[axis + 1]) / 2;
    if (shape[axis + 1] <= 0) continue;
    check_size(shape);
    const Value border = broadcast(x.graph().scalar(fill_value), shape);
    return graph::concat({border, x, border}, axis + 1);
  }
  return x;
}

Value resize_to(Value x, const Extent& extent, Interpolation interpolation, bool antialias) {
  for (const int axis : {0, 1}) {
    x = graph::resize(x, {.axis = axis + 1,
                          .length = extent[axis],
                          .interpolation = interpolation,
                          .antialias = antialias});
  }
  return x;
}

Value round_half_to_even(Value x) {
  const auto whole_part = [](Value v) { return cast(cast(v, DType::Int32), DType::Float32); };
  const Value whole = whole_part(x);
  const Value rest = abs(x - whole);
  const Value is_odd = abs(whole - 2.0 * whole_part(whole * 0.5));
  return whole + sign(x) * (greater(rest, 0.5) + equal(rest, 0.5) * is_odd);
}

class UpSamplingLayer : public LayerImpl {
 public:
  explicit UpSamplingLayer(OptionReader& reader, const UpSamplingOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)),
        layout_(Layout::read_unless_1d(reader, options.data_format)),
        factors_(read_sizes(reader, "size", options.size, layout_.rank)),
        interpolation_(read_interpolation(reader, options.interpolation)) {
    if (layout_.rank == 1) reader.record("size", factors_[0]);
    if (layout_.rank == 2) return;
    reader.omit("interpolation");
    if (interpolation_ != Interpolation::Nearest) {
      reader.refuse("interpolation", "as in Keras, only UpSampling2D has any but 'nearest'");
    }
  }

 private:
  Values forward(ForwardContext& /*context*/, const Values& inputs) override {
    Value x = layout_.enter(inputs[0]);
    // The last axis goes first, since the other axes then move longer runs.
    for (int axis = layout_.rank; axis > 0; --axis) {
      Shape grown = x.shape();
      grown.push_back(factors_[axis - 1]);
      check_size(grown);
      x = graph::resize(
          x, {.axis = axis, .factor = factors_[axis - 1], .interpolation = interpolation_});
    }
    return {layout_.leave(x)};
  }

  Layout layout_;
  Shape factors_;
  Interpolation interpolation_;
};

class ResizingLayer : public LayerImpl {
 public:
  explicit ResizingLayer(OptionReader& reader, const ResizingOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), options_(options) {
    reader.count("height", options_.height);
    reader.count("width", options_.width);
    interpolation_ = read_interpolation(reader, options.interpolation);
    reader.flag("crop_to_aspect_ratio", options_.crop_to_aspect_ratio);
    reader.flag("pad_to_aspect_ratio", options_.pad_to_aspect_ratio);
    reader.only("fill_mode", "constant");
    reader.number("fill_value", options_.fill_value);
    reader.flag("antialias", options_.antialias);
    if (!options_.antialias) reader.omit("antialias");  // Early versions of Keras 3 lack it.
    layout_ = Layout::read(reader, options.data_format);
    reader.ignore("bounding_box_format");
    if (options_.crop_to_aspect_ratio && options_.pad_to_aspect_ratio) {
      reader.refuse("pad_to_aspect_ratio", "it cannot go with crop_to_aspect_ratio");
    }
  }

 private:
  bool takes_integers() const override { return true; }

  Values forward(ForwardContext& /*context*/, const Values& inputs) override {
    Value y = resized(layout_.enter(cast(inputs[0], DType::Float32)));
    // Keras gives integers for integers.
    if (inputs[0].type().dtype == DType::Int32 && interpolation_ != Interpolation::Nearest) {
      if (interpolation_ != Interpolation::Linear) {
        reject("an input of integers can be resized only by 'nearest' or 'bilinear'");
      }
      y = round_half_to_even(y);
    }
    return {layout_.leave(y)};
  }

  Value resized(Value x) const {
    const Extent extent = {options_.height, options_.width};
    if (options_.crop_to_aspect_ratio) x = crop_to_ratio(x, extent);
    if (options_.pad_to_aspect_ratio) x = pad_to_ratio(x, extent, options_.fill_value);
    return resize_to(x, extent, interpolation_, options_.antialias);
  }

  ResizingOptions options_;
  Layout layout_;
  Interpolation interpolation_;
};

class CenterCropLayer : public LayerImpl {
 public:
  explicit CenterCropLayer(OptionReader& reader, const CenterCropOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), extent_{options.height, options.width} {
    reader.count("height", extent_[0]);
    reader.count("width", extent_[1]);
    layout_ = Layout::read(reader, options.data_format);
    reader.ignore("bounding_box_format");
  }

 private:
  Values forward(ForwardContext& /*context*/, const Values& inputs) override {
    return {layout_.leave(cropped(layout_.enter(inputs[0])))};
  }

  Value cropped(Value x) const {
    if (x.shape()[1] >= extent_[0] && x.shape()[2] >= extent_[1]) return crop_middle(x, extent_);
    x = has_known_extent(x) ? crop_to_ratio(x, extent_) : framed(Intent::CenterCrop, {x}, extent_);
    return resize_to(x, extent_, Interpolation::Linear, false);
  }

  Extent extent_;
  Layout layout_;
};

}  // namespace

LayerPtr read_up_sampling(OptionReader& reader) {
  return std::make_shared<UpSamplingLayer>(reader);
}

LayerPtr read_resizing(OptionReader& reader) { return std::make_shared<ResizingLayer>(reader); }

LayerPtr read_center_crop(OptionReader& reader) {
  return std::make_shared<CenterCropLayer>(reader);
}

}  // namespace nn

Layer UpSampling1D(const UpSamplingOptions& options) {
  return nn::make_layer<nn::UpSamplingLayer>("UpSampling1D", options);
}

Layer UpSampling2D(const UpSamplingOptions& options) {
  return nn::make_layer<nn::UpSamplingLayer>("UpSampling2D", options);
}

Layer UpSampling3D(const UpSamplingOptions& options) {
  return nn::make_layer<nn::UpSamplingLayer>("UpSampling3D", options);
}

Layer Resizing(const ResizingOptions& options) {
  return nn::make_layer<nn::ResizingLayer>("Resizing", options);
}

Layer CenterCrop(const CenterCropOptions& options) {
  return nn::make_layer<nn::CenterCropLayer>("CenterCrop", options);
}

}  // namespace tahr
