#pragma once

#include <tahr/nn/layer.h>
#include <tahr/nn/weight_rules.h>

#include <optional>
#include <string>

// Keras 3's layers, with its names and defaults. A Config option takes a name ("he_normal"), or
// what a function of weight_rules.h returns. Each throws InputError, listing every bad option.

namespace tahr {

/// A height and a width, or one number for both.
struct Size2D {
  Size2D(int64_t both) : height(both), width(both) {}
  Size2D(int64_t rows, int64_t columns) : height(rows), width(columns) {}

  int64_t height;
  int64_t width;
};

struct DenseOptions {
  int64_t units = 0;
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
Layer Dense(const DenseOptions& options);

struct Conv2DOptions {
  int64_t filters = 0;
  Size2D kernel_size = 0;
  Size2D strides = 1;
  std::string padding = "valid";
  std::string data_format = "channels_last";
  Size2D dilation_rate = 1;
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
  int64_t groups = 1;
};
Layer Conv2D(const Conv2DOptions& options);

struct MaxPooling2DOptions {
  Size2D pool_size = 2;
  std::optional<Size2D> strides;  ///< By default, pool_size.
  std::string padding = "valid";
  std::string data_format = "channels_last";
  std::string name;
};
Layer MaxPooling2D(const MaxPooling2DOptions& options = {});

struct GlobalAveragePooling2DOptions {
  std::string data_format = "channels_last";
  bool keepdims = false;
  std::string name;
};
Layer GlobalAveragePooling2D(const GlobalAveragePooling2DOptions& options = {});

struct DropoutOptions {
  double rate = 0;
  std::optional<Shape> noise_shape;  ///< Starts with the batch axis, which must be kUnknown.
  std::optional<int64_t> seed;       ///< Mixed with the run's.
  std::string name;
};
Layer Dropout(const DropoutOptions& options);

struct FlattenOptions {
  std::string data_format = "channels_last";
  std::string name;
};
Layer Flatten(const FlattenOptions& options = {});

struct ReshapeOptions {
  Shape target_shape;  ///< One row's. One axis may be -1.
  std::string name;
};
Layer Reshape(const ReshapeOptions& options);

struct RescalingOptions {
  Config scale = 1.0;  ///< A number, or a list with one for each index of the last axis.
  Config offset = 0.0;
  std::string name;
};
Layer Rescaling(const RescalingOptions& options);

struct ActivationOptions {
  std::string activation;
  std::string name;
};
Layer Activation(const ActivationOptions& options);

struct ReLUOptions {
  std::optional<double> max_value;
  double negative_slope = 0;
  double threshold = 0;
  std::string name;
};
Layer ReLU(const ReLUOptions& options = {});

struct BatchNormalizationOptions {
  int64_t axis = -1;
  double momentum = 0.99;
  double epsilon = 1e-3;
  bool center = true;
  bool scale = true;
  Config beta_initializer = "zeros";
  Config gamma_initializer = "ones";
  Config moving_mean_initializer = "zeros";
  Config moving_variance_initializer = "ones";
  Config beta_regularizer;
  Config gamma_regularizer;
  Config beta_constraint;
  Config gamma_constraint;
  bool synchronized = false;
  bool trainable = true;
  std::string name;
};
Layer BatchNormalization(const BatchNormalizationOptions& options = {});

struct AddOptions {
  std::string name;
};
Layer Add(const AddOptions& options = {});

struct ConcatenateOptions {
  int64_t axis = -1;
  std::string name;
};
Layer Concatenate(const ConcatenateOptions& options = {});

struct EmbeddingOptions {
  int64_t input_dim = 0;
  int64_t output_dim = 0;
  Config embeddings_initializer = "uniform";
  Config embeddings_regularizer;
  Config activity_regularizer;
  Config embeddings_constraint;
  bool trainable = true;
  std::string name;
  bool mask_zero = false;  ///< Later layers skip the steps whose token is 0.
};
Layer Embedding(const EmbeddingOptions& options);

struct LSTMOptions {
  int64_t units = 0;
  std::string activation = "tanh";
  std::string recurrent_activation = "sigmoid";
  bool use_bias = true;
  Config kernel_initializer = "glorot_uniform";
  Config recurrent_initializer = "orthogonal";
  Config bias_initializer = "zeros";
  bool unit_forget_bias = true;
  Config kernel_regularizer;
  Config recurrent_regularizer;
  Config bias_regularizer;
  Config activity_regularizer;
  Config kernel_constraint;
  Config recurrent_constraint;
  Config bias_constraint;
  double dropout = 0;
  std::optional<int64_t> seed;
  bool return_sequences = false;
  bool return_state = false;
  bool go_backwards = false;
  bool trainable = true;
  std::string name;
  double recurrent_dropout = 0;
  bool zero_output_for_mask = false;
};
Layer LSTM(const LSTMOptions& options);

/// The given layers are only templates: the wrapper has weights of its own.
struct BidirectionalOptions {
  std::optional<Layer> layer;
  Config merge_mode = "concat";  ///< Or "sum", "mul", "ave"; null gives two outputs.
  std::optional<Layer> backward_layer;
  bool trainable = true;
  std::string name;
};
Layer Bidirectional(const BidirectionalOptions& options);

}  // namespace tahr
