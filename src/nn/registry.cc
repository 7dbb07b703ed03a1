#include "nn/registry.h"

#include <algorithm>
#include <array>

#include "core/fail.h"

namespace tahr::nn {

using LayerReader = LayerPtr(OptionReader&);

// Defined in layers/.
LayerReader read_activation_layer, read_add, read_batch_normalization, read_bidirectional,
    read_concatenate, read_conv2d, read_dense, read_dropout, read_embedding, read_flatten,
    read_global_average_pooling2d, read_lstm, read_max_pooling2d, read_relu, read_rescaling,
    read_reshape;

namespace {

struct LayerRow {
  std::string_view name;
  LayerReader* read;
};

constexpr auto kLayers = std::to_array<LayerRow>({
    {"Activation", read_activation_layer},
    {"Add", read_add},
    {"BatchNormalization", read_batch_normalization},
    {"Bidirectional", read_bidirectional},
    {"Concatenate", read_concatenate},
    {"Conv2D", read_conv2d},
    {"Dense", read_dense},
    {"Dropout", read_dropout},
    {"Embedding", read_embedding},
    {"Flatten", read_flatten},
    {"GlobalAveragePooling2D", read_global_average_pooling2d},
    {"LSTM", read_lstm},
    {"MaxPooling2D", read_max_pooling2d},
    {"ReLU", read_relu},
    {"Rescaling", read_rescaling},
    {"Reshape", read_reshape},
});

// Keras's other names for its classes.
std::string class_named(const std::string& name) {
  if (name == "Convolution2D") return "Conv2D";
  if (name == "GlobalAvgPool2D") return "GlobalAveragePooling2D";
  return name == "MaxPool2D" ? "MaxPooling2D" : name;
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
    LayerPtr layer = find_layer(spec).read(reader);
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
