#include "formats/keras2/downgrade.h"

#include <algorithm>
#include <map>

#include "formats/config_edits.h"
#include "formats/keras2/old_hard_sigmoid.h"
#include "formats/upgrade/upgrade.h"

namespace tahr::formats {
namespace {

bool is_model(const Config& layer) {
  return is_one_of(class_of(layer), {"Functional", "Sequential"});
}

/// Whether the layer, or any inside it, passes the test.
bool any_layer(const Config& nest, bool (*test)(const Config& layer, const Config& options)) {
  const auto within = [&](const Config& item) { return any_layer(item, test); };
  if (nest.is_list()) return std::ranges::any_of(nest.as_list(), within);
  if (!nest.is_map()) return false;
  const Config& options = entry(nest, "config");
  return test(nest, options) || within(entry(options, "layers")) ||
         within(entry(options, "layer")) || within(entry(options, "backward_layer"));
}

bool is_tensor(const Config& argument) { return class_of(argument) == "__keras_tensor__"; }

/// Keras 3 reads no other call in Keras 2's form.
bool is_plain_call(const Config& call) {
  const Config::List& arguments = call.at("args").as_list();
  const auto is_flag = [](const auto& keyword) { return keyword.second.is_bool(); };
  if (arguments.size() != 1 || !std::ranges::all_of(call.at("kwargs").as_map(), is_flag))
    return false;
  return is_tensor(arguments[0]) ||
         (arguments[0].is_list() && std::ranges::all_of(arguments[0].as_list(), is_tensor));
}

bool needs_keras3(const Config& layer, const Config& options) {
  const Config& calls = entry(layer, "inbound_nodes");
  if (calls.is_list() && !std::ranges::all_of(calls.as_list(), is_plain_call)) return true;
  if (!is_model(layer) && entry(layer, "module") != "keras.layers") return true;
  const Config& gate = entry(options, "recurrent_activation");
  const Config& activation = entry(options, "activation");
  if (gate == "hard_sigmoid" || activation == "hard_sigmoid" || activation == kOldHardSigmoid ||
      (gate == kOldHardSigmoid && entry(options, "use_bias") == false)) {
    return true;
  }
  // Keras 2's attention takes no seed.
  if (class_of(layer).ends_with("Attention") && !entry(options, "seed").is_null()) return true;
  // From an old file, Keras 3 takes only one axis.
  const Config* axis = options.is_map() ? options.find("axis") : nullptr;
  return axis != nullptr && (axis->is_null() || (axis->is_list() && axis->as_list().size() != 1));
}

bool makes_mask(const Config& layer, const Config& options) {
  return class_of(layer) == "Masking" || entry(options, "mask_zero") == true;
}

/// Keras's releases differ in what becomes of a mask behind such a layer.
bool changes_mask(const Config& layer, const Config& options) {
  return entry(options, "return_sequences") == true ||
         is_one_of(class_of(layer),
                   {"Add", "AdditiveAttention", "Attention", "Average", "Concatenate", "Maximum",
                    "Minimum", "Multiply", "Subtract", "TimeDistributed"});
}

/// Keras 3 rounds such a layer's output if its input is of integers, and Keras 2 does not.
bool interpolates(const Config& layer, const Config& options) {
  return class_of(layer) == "Resizing" && entry(options, "interpolation") != "nearest";
}

/// Drops the options that Keras 2 lacks, if they ask for nothing new. Keras 2 would refuse them.
void drop_new_options(const std::string& type, Config& options) {
  const auto drop = [&](const char* key, const Config& idle) {
    if (entry(options, key) == idle) options.erase(key);
  };
  for (const char* key : {"antialias", "pad_to_aspect_ratio", "rms_scaling", "synchronized"}) {
    drop(key, false);
  }
  drop("seed", {});
  drop("value_range", Config::List{0, 255});
  if (type.starts_with("Random") || is_one_of(type, {"CenterCrop", "Resizing", "ZeroPadding1D"})) {
    drop("data_format", "channels_last");
  }
  if (type == "Resizing" && options.find("pad_to_aspect_ratio") == nullptr) {
    options.erase("fill_mode");
    options.erase("fill_value");
  }
}

/// Keras 2 counts a nested model's calls from 1, and Keras 3 reads them as counted from 0. So each
/// is listed twice, and referred to by a number that means one of the two to either.
class OldWiring {
 public:
  explicit OldWiring(const Config& layers) {
    for (const Config& layer : layers.as_list()) {
      if (is_model(layer)) nested_[layer.at("name").as_string()] = class_of(layer);
    }
  }

  Config calls(const Config& layer) const {
    Config::List calls;
    for (const Config& call : layer.at("inbound_nodes").as_list()) {
      const Config& first = call.at("args").as_list()[0];
      Config::List inputs;
      for (const Config& tensor : first.is_list() ? first.as_list() : Config::List(1, first)) {
        Config::List input = reference(tensor.at("config").at("keras_history"), false);
        input.push_back(call.at("kwargs"));
        inputs.emplace_back(std::move(input));
      }
      calls.insert(calls.end(), is_model(layer) ? 2 : 1, Config(inputs));
    }
    return calls;
  }

  Config ends(const Config& nest) const {
    if (nest.is_list() && nest.as_list()[0].is_string())
      return Config::List(1, reference(nest, true));
    return change_items(nest, [&](const Config& end) { return Config(reference(end, true)); });
  }

 private:
  Config::List reference(const Config& todays, bool is_end) const {
    Config::List items = todays.as_list();
    const auto nested = nested_.find(items[0].as_string());
    if (nested == nested_.end()) return items;
    const int64_t call = items[1].as_int() - (is_end && nested->second == "Functional" ? 1 : 0);
    items[1] = 2 * call + 1;
    return items;
  }

  std::map<std::string, std::string> nested_;  // The class of each nested model.
};

Config old_layer(const Config& todays) {
  Config layer = todays;
  for (const char* key : {"module", "registered_name", "build_config"}) layer.erase(key);
  const std::string type = class_of(layer);
  Config& options = layer["config"];
  drop_new_options(type, options);
  if (type == "InputLayer") rename_entry(options, "batch_shape", "batch_input_shape");
  if (type == "LeakyReLU") rename_entry(options, "negative_slope", "alpha");
  for (const char* key : {"layer", "backward_layer"}) {
    if (!entry(options, key).is_map()) continue;
    options[key] = old_layer(options.at(key));
    // Keras 3 finds a wrapped layer only by its module, which Keras 2 ignores.
    options[key]["module"] = is_model(options.at(key)) ? "keras" : "keras.layers";
  }
  if (type == "Sequential") options["layers"] = change_items(options.at("layers"), old_layer);
  if (type != "Functional") return layer;
  const OldWiring wiring(options.at("layers"));
  options["layers"] = change_items(options.at("layers"), [&](const Config& member) {
    Config old = old_layer(member);
    old["inbound_nodes"] = wiring.calls(member);
    return old;
  });
  for (const char* key : {"input_layers", "output_layers"})
    options[key] = wiring.ends(options.at(key));
  return layer;
}

}  // namespace

bool is_keras2_optimizer(const Config& optimizer) {
  const Config& options = entry(optimizer, "config");
  return class_of(optimizer) != "Muon" && entry(options, "gradient_accumulation_steps").is_null() &&
         entry(options, "loss_scale_factor").is_null();
}

std::optional<Config> downgrade_optimizer(const Config& optimizer) {
  const bool existed = is_one_of(class_of(optimizer), {"Adadelta", "Adagrad", "Adam", "Adamax",
                                                       "Ftrl", "Nadam", "RMSprop", "SGD"});
  const Config& todays = entry(optimizer, "config");
  if (!existed || !entry(todays, "weight_decay").is_null() || entry(todays, "use_ema") == true)
    return std::nullopt;
  Config options = Config::Map();
  for (const auto& [key, value] : todays.as_map()) {
    if (!value.is_null() && key != "use_ema" && !key.starts_with("ema_")) options[key] = value;
  }
  return Config::Map{{"class_name", class_of(optimizer)}, {"config", std::move(options)}};
}

std::optional<Config> downgrade_model(const Config& model) {
  if (any_layer(model, needs_keras3)) return std::nullopt;
  if (any_layer(model, makes_mask) && any_layer(model, changes_mask)) return std::nullopt;
  if (takes_integer_images(model) && any_layer(model, interpolates)) return std::nullopt;
  return without_old_hard_sigmoid(old_layer(model), Gates::ClippedRelu);
}

}  // namespace tahr::formats
