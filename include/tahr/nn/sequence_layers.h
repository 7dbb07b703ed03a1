#pragma once

#include <tahr/nn/layers.h>

// Recurrent layers, masks, attention and the normalizations of one row. See layers.h. A call's
// initial states, masks and flags go in CallOptions.

namespace tahr {

struct GRUOptions {
  int64_t units = 0;
  std::string activation = "tanh";
  std::string recurrent_activation = "sigmoid";
  bool use_bias = true;
  Config kernel_initializer = "glorot_uniform";
  Config recurrent_initializer = "orthogonal";
  Config bias_initializer = "zeros";
  Config kernel_regularizer;
  Config recurrent_regularizer;
  Config bias_regularizer;
  Config activity_regularizer;
  Config kernel_constraint;
  Config recurrent_constraint;
  Config bias_constraint;
  double dropout = 0;
  double recurrent_dropout = 0;
  std::optional<int64_t> seed;
  bool return_sequences = false;
  bool return_state = false;
  bool go_backwards = false;
  bool reset_after = true;
  bool zero_output_for_mask = false;
  bool trainable = true;
  std::string name;
};
Layer GRU(const GRUOptions& options);

struct SimpleRNNOptions {
  int64_t units = 0;
  std::string activation = "tanh";
  bool use_bias = true;
  Config kernel_initializer = "glorot_uniform";
  Config recurrent_initializer = "orthogonal";
  Config bias_initializer = "zeros";
  Config kernel_regularizer;
  Config recurrent_regularizer;
  Config bias_regularizer;
  Config activity_regularizer;
  Config kernel_constraint;
  Config recurrent_constraint;
  Config bias_constraint;
  double dropout = 0;
  double recurrent_dropout = 0;
  bool return_sequences = false;
  bool return_state = false;
  bool go_backwards = false;
  std::optional<int64_t> seed;
  bool zero_output_for_mask = false;
  bool trainable = true;
  std::string name;
};
Layer SimpleRNN(const SimpleRNNOptions& options);

struct TimeDistributedOptions {
  std::optional<Layer> layer;  ///< Or a model's as_layer(). Its weights are shared.
  bool trainable = true;
  std::string name;
};
Layer TimeDistributed(const TimeDistributedOptions& options);

struct MaskingOptions {
  double mask_value = 0;  ///< Later layers skip the steps whose features all have it.
  std::string name;
};
Layer Masking(const MaskingOptions& options = {});

struct RepeatVectorOptions {
  int64_t n = 0;
  std::string name;
};
Layer RepeatVector(const RepeatVectorOptions& options);

struct PermuteOptions {
  std::vector<int64_t> dims;  ///< The axes but the batch's, from 1.
  std::string name;
};
Layer Permute(const PermuteOptions& options);

/// The layer's inputs are the query, the value and, if that is another tensor, the key.
struct MultiHeadAttentionOptions {
  int64_t num_heads = 0;
  int64_t key_dim = 0;
  std::optional<int64_t> value_dim;  ///< By default, key_dim.
  double dropout = 0;
  bool use_bias = true;
  std::vector<int64_t> output_shape;    ///< By default, the query's last axis.
  std::vector<int64_t> attention_axes;  ///< By default, all but the batch's and the last.
  std::optional<int64_t> sliding_window;
  Config kernel_initializer = "glorot_uniform";
  Config bias_initializer = "zeros";
  Config kernel_regularizer;
  Config bias_regularizer;
  Config activity_regularizer;
  Config kernel_constraint;
  Config bias_constraint;
  bool use_gate = false;
  std::optional<int64_t> seed;
  bool trainable = true;
  std::string name;
};
Layer MultiHeadAttention(const MultiHeadAttentionOptions& options);

/// Attention and AdditiveAttention take a query, a value and perhaps a key, each of shape
/// (batch, steps, features).
struct AttentionOptions {
  bool use_scale = false;
  std::string score_mode = "dot";  ///< Or "concat".
  double dropout = 0;
  std::optional<int64_t> seed;
  bool trainable = true;
  std::string name;
};
Layer Attention(const AttentionOptions& options = {});

struct AdditiveAttentionOptions {
  bool use_scale = true;
  double dropout = 0;
  std::optional<int64_t> seed;
  bool trainable = true;
  std::string name;
};
Layer AdditiveAttention(const AdditiveAttentionOptions& options = {});

struct LayerNormalizationOptions {
  std::vector<int64_t> axis = {-1};
  double epsilon = 1e-3;
  bool center = true;
  bool scale = true;
  Config beta_initializer = "zeros";
  Config gamma_initializer = "ones";
  Config beta_regularizer;
  Config gamma_regularizer;
  Config beta_constraint;
  Config gamma_constraint;
  bool trainable = true;
  std::string name;
};
Layer LayerNormalization(const LayerNormalizationOptions& options = {});

struct GroupNormalizationOptions {
  int64_t groups = 32;  ///< -1 is one for each channel.
  int64_t axis = -1;
  double epsilon = 1e-3;
  bool center = true;
  bool scale = true;
  Config beta_initializer = "zeros";
  Config gamma_initializer = "ones";
  Config beta_regularizer;
  Config gamma_regularizer;
  Config beta_constraint;
  Config gamma_constraint;
  bool trainable = true;
  std::string name;
};
Layer GroupNormalization(const GroupNormalizationOptions& options = {});

struct UnitNormalizationOptions {
  std::vector<int64_t> axis = {-1};
  std::string name;
};
Layer UnitNormalization(const UnitNormalizationOptions& options = {});

}  // namespace tahr
