#include <algorithm>

#include "core/fail.h"
#include "formats/config_edits.h"
#include "formats/upgrade/parts.h"
#include "nn/layer_impl.h"

namespace tahr::formats {
namespace {

/// The layers of one model. Those that the upgrade adds get names that no other has.
class Layers {
 public:
  explicit Layers(const Config::List& listed) {
    if (std::ssize(listed) > nn::kMostCalls) reject("a model may have {} layers", nn::kMostCalls);
    for (const Config& layer : listed) names_.reserve(listed_name(layer));
  }

  /// Returns the new layer's name.
  std::string add_after(const std::string& other, Config layer) {
    const std::string name = names_.next(other + "_" + nn::snake_case(class_of(layer)));
    layer["config"]["name"] = name;
    all.push_back(std::move(layer));
    return name;
  }

  Config::List all;

 private:
  nn::UniqueNames names_;
};

Config input_layer(const Config& shape, const Config& dtype) {
  return nn::keras_spec("keras.layers", "InputLayer",
                        Config::Map{{"batch_shape", shape}, {"dtype", dtype}});
}

/// The input of a Sequential model that lists none. Null if nothing tells its shape.
Config implied_input(const Config& model, const Config& first, const Config& upgraded_first) {
  const Config& options = entry(first, "config");
  const Config& dtype = entry(options, "dtype");
  for (const Config* shape :
       {&entry(options, "batch_input_shape"), &entry(model.at("config"), "build_input_shape"),
        &entry(entry(model, "build_config"), "input_shape")}) {
    if (shape->is_list()) return input_layer(*shape, dtype.is_string() ? dtype : "float32");
  }
  const Config& nested = entry(entry(upgraded_first, "config"), "layers");
  if (!nested.is_list() || nested.as_list().empty()) return {};
  const Config& input = nested.as_list()[0];
  if (class_of(input) != "InputLayer") return {};
  return input_layer(entry(input.at("config"), "batch_shape"), entry(input.at("config"), "dtype"));
}

/// After adapt(), tf-keras gave a Normalization layer's model an input of no known length.
void take_adapted_length(const Config& first, Config& input) {
  const Config& built = entry(entry(first, "build_config"), "input_shape");
  if (class_of(first) != "Normalization" || class_of(input) != "InputLayer" || !built.is_list())
    return;
  Config::List shape = input.at("config").at("batch_shape").as_list();
  if (shape.size() != built.as_list().size() || shape.empty() || !shape.back().is_null()) return;
  shape.back() = built.as_list().back();
  input["config"]["batch_shape"] = std::move(shape);
}

Config::List upgrade_chain(const Config& model, Upgrade& upgrade) {
  const Config::List& listed = model.at("config").at("layers").as_list();
  Layers layers(listed);
  for (const Config& layer : listed) {
    Config::List upgraded = upgrade_layer(layer, upgrade);
    if (layers.all.empty() && class_of(layer) != "InputLayer") {
      Config input = implied_input(model, layer, upgraded[0]);
      if (!input.is_null()) layers.add_after(listed_name(layer), std::move(input));
    }
    if (layers.all.size() == 1) take_adapted_length(layer, layers.all[0]);
    layers.all.push_back(std::move(upgraded[0]));
    for (size_t i = 1; i < upgraded.size(); ++i) layers.add_after(listed_name(layer), upgraded[i]);
  }
  return layers.all;
}

/// Keras 3 used to record a default of `training=True` for each call of an image layer, and
/// override it. CenterCrop and Resizing never heed it.
Config without_default_training(const Config& call) {
  Config changed = call;
  if (entry(entry(call, "kwargs"), "training") == true) changed["kwargs"].erase("training");
  return changed;
}

Config with_todays_calls(Config layer, const Upgrade& upgrade) {
  const std::string type = class_of(layer);
  const bool takes_state = is_one_of(
      type, {"Bidirectional", "CuDNNGRU", "CuDNNLSTM", "GRU", "LSTM", "RNN", "SimpleRNN"});
  layer["inbound_nodes"] =
      change_items(layer.at("inbound_nodes").as_list(), [&](const Config& call) {
        if (upgrade.version.is_keras2()) return upgrade_call(call, takes_state);
        const bool overridden = is_one_of(type, {"CenterCrop", "Resizing"}) ||
                                (upgrade.version.is_before(3, 16) && type.starts_with("Random"));
        return overridden ? without_default_training(call) : call;
      });
  return layer;
}

bool has_mixed_policy(const Config& layer) {
  const Config& options = entry(layer, "config");
  const Config& layers = entry(options, "layers");
  if (layers.is_list()) return std::ranges::any_of(layers.as_list(), has_mixed_policy);
  const Config& policy = entry(options, "dtype");
  const Config& name = policy.is_map() ? entry(entry(policy, "config"), "name") : policy;
  return name == "mixed_float16" || name == "mixed_bfloat16";
}

/// Some releases record the cast before a layer of a mixed policy. Here its input stays float32.
void widen_cast(Config& layer) {
  const Config& dtype = entry(entry(layer, "config"), "dtype");
  if (class_of(layer) == "Cast" && (dtype == "float16" || dtype == "bfloat16")) {
    layer["config"]["dtype"] = "float32";
  }
}

class Graph {
 public:
  Graph(const Config& options, Upgrade& upgrade) : options_(options), upgrade_(upgrade) {
    for (const Config& layer : options.at("layers").as_list()) {
      listed_.push_back(with_todays_calls(layer, upgrade));
      Target& target = targets_[listed_name(layer)];
      target.name = listed_name(layer);
      target.is_functional = is_one_of(class_of(layer), {"Functional", "Model"});
      target.is_nested = target.is_functional || class_of(layer) == "Sequential";
      target.calls = std::ssize(layer.at("inbound_nodes").as_list());
    }
    for (const Config& layer : listed_) find_first_calls(layer.at("inbound_nodes"));
    find_first_calls(options.at("output_layers"));
  }

  Config upgraded() {
    Layers layers(listed_);
    std::vector<size_t> own;
    for (const Config& layer : listed_) {
      own.push_back(layers.all.size());
      add(layer, layers);
    }
    const bool is_mixed = std::ranges::any_of(listed_, has_mixed_policy);
    for (const size_t place : own) {
      if (is_mixed) widen_cast(layers.all[place]);
      Config& calls = layers.all[place]["inbound_nodes"];
      calls = redirected(calls, false);
    }
    options_["layers"] = std::move(layers.all);
    for (const char* ends : {"input_layers", "output_layers"}) {
      options_[ends] = redirected(options_.at(ends), true);
    }
    return options_;
  }

 private:
  /// The upgraded layer that gives the tensors which the file expects of a layer.
  struct Target {
    std::string name;
    bool is_nested = false;
    bool is_functional = false;
    int64_t calls = 0;
    // A nested model's first call. Releases of Keras 2 count from 0 or from 1.
    int64_t first_call = 1;
  };

  Target* find(const Config& reference) {
    const auto found = targets_.find(upgrade_name(reference.as_list()[0].as_string()));
    return found != targets_.end() ? &found->second : nullptr;
  }

  void find_first_calls(const Config& nest) {
    change_references(nest, [&](const Config& reference) {
      Target* target = find(reference);
      if (target != nullptr && reference.as_list()[1] == 0) target->first_call = 0;
      return reference;
    });
  }

  void add(const Config& layer, Layers& layers) {
    Config::List upgraded = upgrade_layer(layer, upgrade_);
    const std::string name = listed_name(layer);
    upgraded[0]["name"] = name;
    layers.all.push_back(std::move(upgraded[0]));
    Target& target = targets_.at(name);
    for (size_t i = 1; i < upgraded.size(); ++i) {
      Config::List calls;
      for (int64_t call = 0; call < target.calls; ++call) {
        Config::List arguments(1, tensor_config(Config::List{target.name, call, 0}));
        calls.emplace_back(Config::Map{{"args", std::move(arguments)}, {"kwargs", Config::Map()}});
      }
      target.name = layers.add_after(name, upgraded[i]);
      layers.all.back()["name"] = target.name;
      layers.all.back()["inbound_nodes"] = std::move(calls);
    }
  }

  Config redirected(const Config& nest, bool is_end) {
    return change_references(nest, [&](const Config& reference) {
      const Target* target = find(reference);
      const int64_t listed = reference.as_list()[1].as_int();
      if (target == nullptr || listed < 0 || listed > nn::kMostCalls) return reference;
      // Among a model's inputs and outputs, and only there, today's calls of a nested Functional
      // count from 1.
      const int64_t first = is_end && target->is_functional ? 1 : 0;
      int64_t call = listed;
      if (target->is_nested && upgrade_.version.is_keras2()) {
        call = listed - target->first_call + first;
      } else if (target->calls == 1 && upgrade_.version.is_before(3, 4)) {
        call = first;  // These releases also counted the calls that other models made.
      }
      return Config(Config::List{target->name, call, reference.as_list()[2]});
    });
  }

  Config options_;
  Upgrade& upgrade_;
  Config::List listed_;
  std::map<std::string, Target> targets_;
};

/// In Keras 2 a frozen model froze its layers, whatever they said themselves.
Config frozen(const Config& config) {
  Config changed = change_items(config, frozen);
  if (entry(changed, "trainable") == true) changed["trainable"] = false;
  return changed;
}

}  // namespace

Config upgrade_network(const Config& network, Upgrade& upgrade) {
  Config model = network;
  Config& options = model["config"];
  if (options.is_list()) options = Config::Map{{"layers", options}};
  if (const Config& name = entry(options, "name"); name.is_string()) {
    options["name"] = upgrade_name(name.as_string());
  }
  if (upgrade.version.is_keras2() && entry(options, "trainable") == false) {
    options = frozen(options);
  }
  if (class_of(model) == "Sequential") {
    Config::List layers = upgrade_chain(model, upgrade);
    options["layers"] = std::move(layers);
  } else {
    options = Graph(options, upgrade).upgraded();
    model["class_name"] = "Functional";
  }
  return model;
}

}  // namespace tahr::formats
