#include <algorithm>
#include <map>

#include "formats/keras_network.h"

namespace tahr::formats {
namespace {

using nn::Network;

/// [layer, call, output]. See the reader for `is_end`.
Config reference(const Network& network, const Symbol& symbol, bool is_end) {
  const Network::Member& member = network.member(symbol);
  const int first = is_end && member.layer->class_name() == "Functional" ? 1 : 0;
  const auto index = std::ranges::find(member.calls, symbol.call().get()) - member.calls.begin();
  return Config::List{member.name, first + index, symbol.output()};
}

/// As a dict if there are keys, else as a list, or as the one item by itself.
Config nest(Config::List items, const std::vector<std::string>& keys, bool as_list) {
  if (keys.empty()) return as_list ? Config(std::move(items)) : items[0];
  Config::Map entries;
  for (size_t i = 0; i < items.size(); ++i) entries.emplace_back(keys[i], std::move(items[i]));
  return entries;
}

Config write_ends(const Network& network, const std::vector<Symbol>& symbols,
                  const std::vector<std::string>& keys) {
  Config::List references;
  for (const Symbol& symbol : symbols) references.push_back(reference(network, symbol, true));
  return nest(std::move(references), keys, symbols.size() > 1);
}

Config write_call(const Network& network, const nn::Call& call) {
  Config::List tensors;
  for (const Symbol& input : call.inputs) {
    const graph::Type& type = input.call()->outputs[input.output()];
    const Config tensor = Config::Map{{"shape", nn::shape_config(type.shape)},
                                      {"dtype", std::string(to_string(type.dtype))},
                                      {"keras_history", reference(network, input, false)}};
    tensors.emplace_back(Config::Map{{"class_name", "__keras_tensor__"}, {"config", tensor}});
  }
  const auto* nested = dynamic_cast<const Network*>(call.layer.get());
  Config::List args(1);
  args[0] = nest(std::move(tensors),
                 nested != nullptr ? nested->wiring().input_keys : std::vector<std::string>(),
                 call.layer->takes_list());
  Config kwargs = Config::Map();
  if (call.inference) kwargs["training"] = false;
  return Config::Map{{"args", std::move(args)}, {"kwargs", std::move(kwargs)}};
}

class NetworkWriter {
 public:
  explicit NetworkWriter(const Network& network) { find_shared(network); }

  Config write_network(const Network& network, const std::string& name) const {
    const Network::Wiring& wiring = network.wiring();
    Config::List layers;
    for (const Network::Member& member : network.members()) {
      Config& layer = layers.emplace_back(write_layer(*member.layer, member.name));
      if (wiring.sequential) continue;
      Config::List calls;
      for (const nn::Call* call : member.calls) {
        if (!call->inputs.empty()) calls.push_back(write_call(network, *call));
      }
      layer["name"] = member.name;
      layer["inbound_nodes"] = std::move(calls);
    }
    Config options = Config::Map{{"name", name}, {"trainable", network.trainable()}};
    options["layers"] = std::move(layers);
    if (wiring.sequential) {
      Config spec = nn::keras_spec("keras", "Sequential", std::move(options));
      spec["build_config"]["input_shape"] = nn::shape_config(wiring.inputs[0].shape());
      return spec;
    }
    options["input_layers"] = write_ends(network, wiring.inputs, wiring.input_keys);
    options["output_layers"] = write_ends(network, wiring.outputs, wiring.output_keys);
    Config spec = nn::keras_spec("keras.src.models.functional", "Functional", std::move(options));
    spec["registered_name"] = "Functional";
    return spec;
  }

 private:
  /// Numbers the layers that belong to more than one of the nested models.
  void find_shared(const Network& network) {
    for (const Network::Member& member : network.members()) {
      const auto [entry, is_new] = shared_ids_.try_emplace(member.layer.get(), 0);
      if (!is_new && entry->second == 0) entry->second = ++last_id_;
      const auto* nested = dynamic_cast<const Network*>(member.layer.get());
      if (is_new && nested != nullptr) find_shared(*nested);
    }
  }

  Config write_layer(const nn::LayerImpl& layer, const std::string& name) const {
    Config spec;
    if (const auto* nested = dynamic_cast<const Network*>(&layer)) {
      spec = write_network(*nested, name);
    } else {
      spec = nn::keras_spec("keras.layers", layer.class_name(), layer.options());
      spec["config"]["name"] = name;
    }
    if (const int id = shared_ids_.at(&layer); id != 0) spec["shared_object_id"] = id;
    return spec;
  }

  std::map<const nn::LayerImpl*, int> shared_ids_;  // 0 if it is not shared.
  int last_id_ = 0;
};

}  // namespace

Config write_network(const Network& network, const std::string& name) {
  return NetworkWriter(network).write_network(network, name);
}

}  // namespace tahr::formats
