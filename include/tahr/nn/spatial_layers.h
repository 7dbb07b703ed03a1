#pragma once

#include <tahr/nn/layers.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

// Layers that slide over, or change the size of, sequences, images and volumes. As in layers.h,
// which has Conv2D, MaxPooling2D and GlobalAveragePooling2D, names and defaults are Keras 3's.

namespace tahr {

/// A number for each axis, or one for all.
struct Sizes {
  Sizes() = default;
  Sizes(int64_t all) : values{all} {}
  Sizes(std::initializer_list<int64_t> each) : values(each) {}

  std::vector<int64_t> values;
};

struct ConvOptions {
  int64_t filters = 0;
  Sizes kernel_size;
  Sizes strides = 1;
  std::string padding = "valid";  ///< Or "same"; for Conv1D, also "causal".
  std::string data_format = "channels_last";
  Sizes dilation_rate = 1;
  int64_t groups = 1;
  std::string activation = "linear";
  bool use_bias = true;
  Config kernel_initializer = "glorot_uniform";
  Config bias_initializer = "zeros";
  Config kernel_regularizer;
  Config bias_regularizer;
  Config activity_regularizer;
  Config kernel_constraint;
  Config bias_constraint;
  bool trainable = true;
  std::string name;
};
Layer Conv1D(const ConvOptions& options);
Layer Conv3D(const ConvOptions& options);

struct ConvTransposeOptions {
  int64_t filters = 0;
  Sizes kernel_size;
  Sizes strides = 1;
  std::string padding = "valid";
  Sizes output_padding;
  std::string data_format = "channels_last";
  Sizes dilation_rate = 1;
  std::string activation = "linear";
  bool use_bias = true;
  Config kernel_initializer = "glorot_uniform";
  Config bias_initializer = "zeros";
  Config kernel_regularizer;
  Config bias_regularizer;
  Config activity_regularizer;
  Config kernel_constraint;
  Config bias_constraint;
  bool trainable = true;
  std::string name;
};
Layer Conv1DTranspose(const ConvTransposeOptions& options);
Layer Conv2DTranspose(const ConvTransposeOptions& options);
Layer Conv3DTranspose(const ConvTransposeOptions& options);

struct DepthwiseConvOptions {
  Sizes kernel_size;
  Sizes strides = 1;
  std::string padding = "valid";
  int64_t depth_multiplier = 1;
  std::string data_format = "channels_last";
  Sizes dilation_rate = 1;
  std::string activation = "linear";
  bool use_bias = true;
  Config depthwise_initializer = "glorot_uniform";
  Config bias_initializer = "zeros";
  Config depthwise_regularizer;
  Config bias_regularizer;
  Config activity_regularizer;
  Config depthwise_constraint;
  Config bias_constraint;
  bool trainable = true;
  std::string name;
};
Layer DepthwiseConv1D(const DepthwiseConvOptions& options);
Layer DepthwiseConv2D(const DepthwiseConvOptions& options);

struct SeparableConvOptions {
  int64_t filters = 0;
  Sizes kernel_size;
  Sizes strides = 1;
  std::string padding = "valid";
  std::string data_format = "channels_last";
  Sizes dilation_rate = 1;
  int64_t depth_multiplier = 1;
  std::string activation = "linear";
  bool use_bias = true;
  Config depthwise_initializer = "glorot_uniform";
  Config pointwise_initializer = "glorot_uniform";
  Config bias_initializer = "zeros";
  Config depthwise_regularizer;
  Config pointwise_regularizer;
  Config bias_regularizer;
  Config activity_regularizer;
  Config depthwise_constraint;
  Config pointwise_constraint;
  Config bias_constraint;
  bool trainable = true;
  std::string name;
};
Layer SeparableConv1D(const SeparableConvOptions& options);
Layer SeparableConv2D(const SeparableConvOptions& options);

struct PoolingOptions {
  Sizes pool_size = 2;
  Sizes strides;  ///< By default, pool_size.
  std::string padding = "valid";
  std::string data_format = "channels_last";
  std::string name;
};
Layer MaxPooling1D(const PoolingOptions& options = {});
Layer MaxPooling3D(const PoolingOptions& options = {});
Layer AveragePooling1D(const PoolingOptions& options = {});
Layer AveragePooling2D(const PoolingOptions& options = {});
Layer AveragePooling3D(const PoolingOptions& options = {});

using GlobalPoolingOptions = GlobalAveragePooling2DOptions;
Layer GlobalAveragePooling1D(const GlobalPoolingOptions& options = {});
Layer GlobalAveragePooling3D(const GlobalPoolingOptions& options = {});
Layer GlobalMaxPooling1D(const GlobalPoolingOptions& options = {});
Layer GlobalMaxPooling2D(const GlobalPoolingOptions& options = {});
Layer GlobalMaxPooling3D(const GlobalPoolingOptions& options = {});

/// `padding` and `cropping` hold one number for every side, one for each axis, or two for each
/// axis: before it and after it.
struct ZeroPaddingOptions {
  Sizes padding = 1;
  std::string data_format = "channels_last";
  std::string name;
};
Layer ZeroPadding1D(const ZeroPaddingOptions& options = {});
Layer ZeroPadding2D(const ZeroPaddingOptions& options = {});
Layer ZeroPadding3D(const ZeroPaddingOptions& options = {});

struct CroppingOptions {
  Sizes cropping;  ///< By default 1, but 0 for Cropping2D.
  std::string data_format = "channels_last";
  std::string name;
};
Layer Cropping1D(const CroppingOptions& options = {});
Layer Cropping2D(const CroppingOptions& options = {});
Layer Cropping3D(const CroppingOptions& options = {});

struct UpSamplingOptions {
  Sizes size = 2;
  std::string data_format = "channels_last";
  std::string interpolation = "nearest";  ///< Only UpSampling2D takes Resizing's other methods.
  std::string name;
};
Layer UpSampling1D(const UpSamplingOptions& options = {});
Layer UpSampling2D(const UpSamplingOptions& options = {});
Layer UpSampling3D(const UpSamplingOptions& options = {});

}  // namespace tahr
