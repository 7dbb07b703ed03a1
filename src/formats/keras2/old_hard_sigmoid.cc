#include "formats/keras2/old_hard_sigmoid.h"

#include <algorithm>

#include "formats/config_edits.h"

namespace tahr::formats {
namespace {

const char* const kTrueOptions = "tahr_options";
constexpr double kSlope = 0.2;
constexpr double kSlopeOverTodays = kSlope * 6;
constexpr size_t kBiasPlace = 2;

bool is_gated(std::string_view class_name) { return class_name == "LSTM" || class_name == "GRU"; }

Config layer_config(std::string_view type, Config::Map options) {
  return nn::keras_spec("keras.layers", type, std::move(options));
}

Config clipped_relu() { return layer_config("ReLU", {{"name", "clip"}, {"max_value", 1.0}}); }

const Config& name_of(const Config& layer) { return entry(entry(layer, "config"), "name"); }

bool has_clipped_gates(const Config& options) {
  const Config& gate = entry(options, "recurrent_activation");
  return name_of(gate) == "clip" && entry(entry(gate, "config"), "max_value") == 1.0;
}

bool lists_clipped_gates(const Config& config) {
  if (config.is_list()) return std::ranges::any_of(config.as_list(), lists_clipped_gates);
  if (!config.is_map() || config.find(kTrueOptions) != nullptr) return false;
  return has_clipped_gates(config) || std::ranges::any_of(config.as_map(), [](const auto& item) {
           return lists_clipped_gates(item.second);
         });
}

/// The old hard sigmoid as a small model, for where no change of weights can imitate it. Keras 3
/// takes any layer as an activation.
Config as_small_model() {
  const Config line =
      layer_config("Rescaling", {{"name", "line"}, {"scale", kSlope}, {"offset", 0.5}});
  return nn::keras_spec(
      "keras", "Sequential",
      Config::Map{{"name", kOldHardSigmoid}, {"layers", Config::List{line, clipped_relu()}}});
}

/// `shift` is for the first row only: a GRU may have two biases, which are added.
Tensor with_gates_changed(const nn::LayerImpl& layer, const Tensor& values, double scale,
                          double shift) {
  constexpr int64_t kCandidate = 2;  // The block of columns that is no gate, in both cells.
  const int64_t units = layer.options().at("units").as_int();
  const int64_t columns = values.shape().back();
  Tensor changed = values.clone();
  const std::span<float> numbers = changed.values<float>();
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    if (i % columns / units == kCandidate) continue;
    numbers[i] = static_cast<float>(numbers[i] * scale + (i < columns ? shift : 0));
  }
  return changed;
}

}  // namespace

Config without_old_hard_sigmoid(const Config& config, Gates gates) {
  Config changed = change_items(
      config, [&](const Config& item) { return without_old_hard_sigmoid(item, gates); });
  for (const std::string_view key : {"activation", "recurrent_activation"}) {
    if (entry(entry(config, "config"), key) != kOldHardSigmoid) continue;
    changed[kTrueOptions][key] = kOldHardSigmoid;
    if (key == "activation" || !is_gated(class_of(config))) {
      changed["config"][key] = as_small_model();
    } else {
      changed["config"][key] = gates == Gates::ClippedRelu ? clipped_relu() : "hard_sigmoid";
    }
  }
  return changed;
}

void restore_old_hard_sigmoid(Config& layer, Config& options) {
  const Config recorded = take_entry(layer, kTrueOptions);
  for (const char* key : {"activation", "recurrent_activation"}) {
    if (entry(recorded, key) == kOldHardSigmoid ||
        name_of(entry(options, key)) == kOldHardSigmoid) {
      options[key] = kOldHardSigmoid;
    }
  }
  if (has_clipped_gates(options)) options["recurrent_activation"] = kOldHardSigmoid;
}

bool has_old_gates(const nn::LayerImpl& layer) {
  return is_gated(layer.class_name()) &&
         entry(layer.options(), "recurrent_activation") == kOldHardSigmoid;
}

void write_weight(nn::LayerImpl& layer, size_t place, Gates gates, const std::string& path,
                  Hdf5Writer& file) {
  const Tensor& values = layer.own_weights()[place].variable->value();
  if (gates == Gates::Unchanged || !has_old_gates(layer)) {
    file.write(path, values);
    return;
  }
  file.write(true_weight_path(path), values);
  file.write(path, gates == Gates::HardSigmoid
                       ? with_gates_changed(layer, values, kSlopeOverTodays, 0)
                       : with_gates_changed(layer, values, kSlope, place == kBiasPlace ? 0.5 : 0));
}

std::string true_weight_path(const std::string& path) { return "tahr/" + path; }

Tensor for_old_gates(const nn::LayerImpl& layer, const Tensor& values) {
  return with_gates_changed(layer, values, 1 / kSlopeOverTodays, 0);
}

bool has_only_clipped_gates(const Config& config, const Hdf5Reader& weights) {
  // Keras 3 gives a group to an activation that is a layer.
  const auto is_gate = [](const std::string& group) {
    return group.ends_with("/recurrent_activation");
  };
  return lists_clipped_gates(config) || std::ranges::any_of(weights.groups(), is_gate);
}

void undo_clipped_gates(nn::LayerImpl& layer, std::vector<StoredWeight>& weights) {
  for (const auto& part : layer.parts()) undo_clipped_gates(*part.layer, weights);
  if (!has_old_gates(layer)) return;
  for (size_t place = 0; place < layer.own_weights().size(); ++place) {
    for (StoredWeight& stored : weights) {
      if (stored.weight != &layer.own_weights()[place]) continue;
      stored.convert = [&layer, place](const Tensor& values) {
        return with_gates_changed(layer, values, 1 / kSlope,
                                  place == kBiasPlace ? -0.5 / kSlope : 0);
      };
    }
  }
}

}  // namespace tahr::formats
