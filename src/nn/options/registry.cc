#include "nn/options/registry.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "nn/ops/op_layer.h"

namespace tahr::nn {

using LayerReader = LayerPtr(OptionReader&);

// Defined in layers/.
LayerReader read_activation_layer, read_attention, read_batch_normalization, read_bidirectional,
    read_center_crop, read_concatenate, read_conv, read_conv_transpose, read_cropping, read_dense,
    read_depthwise_conv, read_dot, read_dropout, read_einsum_dense, read_elu, read_embedding,
    read_flatten, read_gaussian_dropout, read_gaussian_noise, read_global_pooling,
    read_group_normalization, read_gru, read_identity, read_layer_normalization, read_leaky_relu,
    read_lstm, read_masking, read_merge, read_multi_head_attention, read_normalization,
    read_permute, read_pooling, read_prelu, read_random_brightness, read_random_contrast,
    read_random_flip, read_random_rotation, read_random_translation_or_zoom, read_relu,
    read_repeat_vector, read_rescaling, read_reshape, read_resizing, read_rms_normalization,
    read_separable_conv, read_simple_rnn, read_softmax, read_spatial_dropout, read_time_distributed,
    read_unit_normalization, read_up_sampling, read_zero_padding;

namespace {

struct LayerRow {
  std::string_view name;
  LayerReader* read;
};

constexpr auto kLayers = std::to_array<LayerRow>({
    {"Activation", read_activation_layer},
    {"Add", read_merge},
    {"AdditiveAttention", read_attention},
    {"Attention", read_attention},
    {"Average", read_merge},
    {"AveragePooling1D", read_pooling},
    {"AveragePooling2D", read_pooling},
    {"AveragePooling3D", read_pooling},
    {"BatchNormalization", read_batch_normalization},
    {"Bidirectional", read_bidirectional},
    {"CenterCrop", read_center_crop},
    {"Concatenate", read_concatenate},
    {"Conv1D", read_conv},
    {"Conv1DTranspose", read_conv_transpose},
    {"Conv2D", read_conv},
    {"Conv2DTranspose", read_conv_transpose},
    {"Conv3D", read_conv},
    {"Conv3DTranspose", read_conv_transpose},
    {"Cropping1D", read_cropping},
    {"Cropping2D", read_cropping},
    {"Cropping3D", read_cropping},
    {"Dense", read_dense},
    {"DepthwiseConv1D", read_depthwise_conv},
    {"DepthwiseConv2D", read_depthwise_conv},
    {"Dot", read_dot},
    {"Dropout", read_dropout},
    {"ELU", read_elu},
    {"EinsumDense", read_einsum_dense},
    {"Embedding", read_embedding},
    {"Flatten", read_flatten},
    {"GRU", read_gru},
    {"GaussianDropout", read_gaussian_dropout},
    {"GaussianNoise", read_gaussian_noise},
    {"GlobalAveragePooling1D", read_global_pooling},
    {"GlobalAveragePooling2D", read_global_pooling},
    {"GlobalAveragePooling3D", read_global_pooling},
    {"GlobalMaxPooling1D", read_global_pooling},
    {"GlobalMaxPooling2D", read_global_pooling},
    {"GlobalMaxPooling3D", read_global_pooling},
    {"GroupNormalization", read_group_normalization},
    {"GroupedQueryAttention", read_multi_head_attention},
    {"Identity", read_identity},
    {"LSTM", read_lstm},
    {"LayerNormalization", read_layer_normalization},
    {"LeakyReLU", read_leaky_relu},
    {"Masking", read_masking},
    {"MaxPooling1D", read_pooling},
    {"MaxPooling2D", read_pooling},
    {"MaxPooling3D", read_pooling},
    {"Maximum", read_merge},
    {"Minimum", read_merge},
    {"MultiHeadAttention", read_multi_head_attention},
    {"Multiply", read_merge},
    {"Normalization", read_normalization},
    {"PReLU", read_prelu},
    {"Permute", read_permute},
    {"RMSNormalization", read_rms_normalization},
    {"RandomBrightness", read_random_brightness},
    {"RandomContrast", read_random_contrast},
    {"RandomFlip", read_random_flip},
    {"RandomRotation", read_random_rotation},
    {"RandomTranslation", read_random_translation_or_zoom},
    {"RandomZoom", read_random_translation_or_zoom},
    {"ReLU", read_relu},
    {"RepeatVector", read_repeat_vector},
    {"Rescaling", read_rescaling},
    {"Reshape", read_reshape},
    {"Resizing", read_resizing},
    {"SeparableConv1D", read_separable_conv},
    {"SeparableConv2D", read_separable_conv},
    {"SimpleRNN", read_simple_rnn},
    {"Softmax", read_softmax},
    {"SpatialDropout1D", read_spatial_dropout},
    {"SpatialDropout2D", read_spatial_dropout},
    {"SpatialDropout3D", read_spatial_dropout},
    {"Subtract", read_merge},
    {"TimeDistributed", read_time_distributed},
    {"UnitNormalization", read_unit_normalization},
    {"UpSampling1D", read_up_sampling},
    {"UpSampling2D", read_up_sampling},
    {"UpSampling3D", read_up_sampling},
    {"ZeroPadding1D", read_zero_padding},
    {"ZeroPadding2D", read_zero_padding},
    {"ZeroPadding3D", read_zero_padding},
});

// Keras's other names for its classes.
std::string class_named(const std::string& name) {
  if (name == "GroupQueryAttention") return "GroupedQueryAttention";
  const size_t digit = name.find_first_of("123");
  if (digit == std::string::npos) return name;
  constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kStems = {{
      {"AvgPool", "AveragePooling"},
      {"Convolution", "Conv"},
      {"GlobalAvgPool", "GlobalAveragePooling"},
      {"GlobalMaxPool", "GlobalMaxPooling"},
      {"MaxPool", "MaxPooling"},
      {"SeparableConvolution", "SeparableConv"},
  }};
  for (const auto& [other, own] : kStems) {
    if (name.substr(0, digit) == other) return std::string(own) + name.substr(digit);
  }
  return name;
}

const LayerRow& find_layer(const Spec& spec) {
  if (spec.name == "Lambda") reject("a Lambda layer is Python code, which is never run");
  const auto* row = std::ranges::find(kLayers, spec.name, &LayerRow::name);
  if (spec.custom || row == kLayers.end()) spec.reject_name("layer", layer_classes());
  return *row;
}

}  // namespace

LayerPtr read_layer(const Config& config, Problems& problems, const std::string& name) {
  std::optional<Spec> parsed;
  problems.attempt({}, [&] { parsed = Spec::parse(config); });
  if (!parsed) return nullptr;
  Spec& spec = *parsed;
  spec.name = class_named(spec.name);
  if (spec.options["name"].is_null()) spec.options["name"] = name;
  const Config& given_name = spec.options.at("name");
  const std::string subject =
      describe_layer(spec.name, given_name.is_string() ? given_name.as_string() : "");
  OptionReader reader(spec, subject, problems);
  try {
    LayerPtr layer =
        spec.name.starts_with(kOpPrefix) ? read_op(reader) : find_layer(spec).read(reader);
    layer->set_options(reader.finish());
    return layer;
  } catch (const InputError& error) {
    problems.add(spec.origin, spec.from_keras ? subject + ": " + error.what() : error.what());
    return nullptr;
  }
}

std::vector<std::string_view> layer_classes() {
  std::vector<std::string_view> names(kLayers.size());
  std::ranges::transform(kLayers, names.begin(), &LayerRow::name);
  return names;
}

}  // namespace tahr::nn
