#pragma once

#include <tahr/nn/spatial_layers.h>

#include "nn/layers/support.h"

// What layers over sequences, images and volumes share: their options, their layouts, and windows
// of one to three axes, written with the graph's windows of one or two.

namespace tahr::nn {

/// How many spatial axes a layer's input has, and where its channels are.
struct Layout {
  int rank = 2;
  std::string data_format = "channels_last";

  /// The rank is in the class's name: Conv1D, Conv3DTranspose. Without one there, it is 2.
  static int rank_of(const OptionReader& reader);

  /// Reads "data_format", whose default is `given`.
  static Layout read(OptionReader& reader, std::string given);

  /// As read(), for a class whose one-dimensional form has no such option in Keras.
  static Layout read_unless_1d(OptionReader& reader, std::string given);

  bool is_channels_first() const { return data_format == "channels_first"; }
  int64_t channels(const Shape& input) const;

  /// The graph's ops take the channels last.
  Value enter(Value x) const;
  Value leave(Value y) const;
};

/// A window, with a number for each spatial axis.
struct Slide {
  Layout layout;
  Shape size;
  Shape strides;
  Shape dilations;
  std::string padding = "valid";
};

/// Reads `count` numbers of at least `least`, or one for all. Without `given`, it is required.
Shape read_sizes(OptionReader& reader, std::string_view key, const Sizes& given, int count,
                 int64_t least = 1);
Shape as_sizes(const Config& given, int count, int64_t least);

/// "nearest", "bilinear", "bicubic", "lanczos3" or "lanczos5".
graph::Interpolation read_interpolation(OptionReader& reader, std::string name);

// The functions below take and return the channels last.

/// `filter` is [size..., channels / groups, filters].
Value convolve(Value x, Value filter, const Slide& slide);

/// `filter` is [size..., filters, channels]. `output_padding` may be empty.
Value convolve_transposed(Value x, Value filter, const Slide& slide, const Shape& output_padding);

Value pool_maxima(Value x, const Slide& slide);
Value pool_means(Value x, const Slide& slide);  ///< Padding is not counted.

/// x without `before` and `after` elements at the ends of `axis`.
Value crop(Value x, int axis, int64_t before, int64_t after);

/// keras.ops.image.extract_patches: each window's elements become a pixel's channels.
Slide read_patch_options(OptionReader& reader);
Value extract_patches(Value images, const Slide& slide);

}  // namespace tahr::nn
