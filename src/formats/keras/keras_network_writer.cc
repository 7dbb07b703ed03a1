#include <algorithm>
#include <map>

#include "formats/keras/keras_calls.h"
#include "formats/keras/keras_masks.h"
#include "formats/keras/keras_network.h"
#include "nn/ops/op_layer.h"

namespace tahr::formats {
namespace {

using nn::Network;

/// A reference [layer, call, output]. `is_end` marks one among the model's inputs or outputs, where
/// a nested Functional's calls count from 1.
Config reference(const Network& network, const Symbol& symbol, bool is_end) {
  const Network::Member& member = network.member(symbol);
  const int first = is_end && member.layer->class_name() == "Functional" ? 1 : 0;
  const auto index = std::ranges::find(member.calls, symbol.call().get()) - member.calls.begin();
  return Config::List{member.name, first + index, symbol.output()};
}

Config write_ends(const Network& network, const std::vector<Symbol>& symbols,
                  const std::vector<std::string>& keys) {
  Config::List references;
  for (const Symbol& symbol : symbols) references.push_back(reference(network, symbol, true));
  return nest(std::move(references), keys, symbols.size() > 1);
}

Config::List write_inputs(const Network& network, const nn::Call& call) {
  Config::List tensors;
  for (const Symbol& input : call.inputs) {
    const graph::Type& type = input.call()->outputs[input.output()];
    const Config tensor = Config::Map{{"shape", nn::shape_config(type.shape)},
                                      {"dtype", std::string(to_string(type.dtype))},
                                      {"keras_history", reference(network, input, false)}};
    tensors.emplace_back(Config::Map{{"class_name", "__keras_tensor__"}, {"config", tensor}});
  }
  return tensors;
}

class NetworkWriter {
 public:
  explicit NetworkWriter(const Network& network) : has_masks_(has_masks(network)) {
    find_shared(network);
  }

  Config write_network(const Network& network, const std::string& name) const {
    const Network::Wiring& wiring = network.wiring();
    Config::List layers;
    for (const Network::Member& member : network.members()) {
      Config& layer = layers.emplace_back(write_layer(*member.layer, member.name));
      if (wiring.sequential) continue;
      Config::List calls;
      for (const nn::Call* call : member.calls) {
        if (!call->inputs.empty()) calls.push_back(write_call(*call, write_inputs(network, *call)));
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
  void find_shared(const nn::LayerImpl& owner) {
    for (const nn::LayerImpl::Part& part : owner.parts()) {
      const auto [entry, is_new] = shared_ids_.try_emplace(part.layer.get(), 0);
      if (!is_new && entry->second == 0) entry->second = ++last_id_;
      if (is_new) find_shared(*part.layer);
    }
  }

  Config write_layer(const nn::LayerImpl& layer, const std::string& name) const {
    if (nn::is_op(layer)) return nn::op_to_keras(layer, name);
    Config spec;
    if (const auto* nested = dynamic_cast<const Network*>(&layer)) {
      spec = write_network(*nested, name);
    } else {
      spec = nn::keras_spec("keras.layers", layer.class_name(), layer.options());
      spec["config"]["name"] = name;
      if (has_masks_) write_mask_rules(layer.mask_rules(), spec);
    }
    if (layer.class_name() == "TimeDistributed") {
      spec["config"]["layer"] = write_layer(*layer.parts()[0].layer, layer.parts()[0].name);
    }
    const auto shared = shared_ids_.find(&layer);
    if (shared != shared_ids_.end() && shared->second != 0)
      spec["shared_object_id"] = shared->second;
    return spec;
  }

  std::map<const nn::LayerImpl*, int> shared_ids_;  // 0 if it is not shared.
  int last_id_ = 0;
  bool has_masks_;
};

}  // namespace

Config write_network(const Network& network, const std::string& name) {
  return NetworkWriter(network).write_network(network, name);
}

}  // namespace tahr::formats
