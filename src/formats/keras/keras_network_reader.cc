#include <algorithm>
#include <map>
#include <ranges>

#include "core/config_check.h"
#include "core/fail.h"
#include "formats/keras/keras_calls.h"
#include "formats/keras/keras_masks.h"
#include "formats/keras/keras_network.h"
#include "nn/layers/input.h"
#include "nn/layers/time_distributed.h"
#include "nn/ops/constant.h"
#include "nn/ops/op_layer.h"
#include "nn/options/registry.h"

namespace tahr::formats {
namespace {

using nn::has_class;
using nn::LayerPtr;
using nn::Network;

bool is_network(const Config& config) {
  return has_class(config, "Sequential") || has_class(config, "Functional");
}

std::string name_in(const Config& layer) {
  const Config* options = layer.find("config");
  const Config* name = options != nullptr && options->is_map() ? options->find("name") : nullptr;
  return name != nullptr ? to_string(*name) : "";
}

// A shared layer's initializers and dtype policy are shared too, and carry ids as the layer does.
Config without_ids(const Config& config) {
  if (config.is_list()) {
    Config::List items;
    for (const Config& item : config.as_list()) items.push_back(without_ids(item));
    return items;
  }
  if (!config.is_map()) return config;
  Config kept = Config::Map{};
  for (const auto& [key, value] : config.as_map()) {
    if (key != "shared_object_id") kept[key] = without_ids(value);
  }
  return kept;
}

/// A layer of a Functional model, and its calls, which are made when they are first needed.
struct Wired {
  LayerPtr layer;
  std::vector<StoredCall> arguments;
  std::vector<std::vector<Symbol>> results;
};

class Wirer {
 public:
  std::map<std::string, Wired> layers;

  const std::vector<Symbol>& call(Wired& wired, size_t index, int depth = 0) {
    if (!wired.results[index].empty()) return wired.results[index];
    std::vector<Symbol> inputs;
    const StoredCall& arguments = wired.arguments[index];
    inputs.reserve(arguments.tensors.size());
    for (const Config* tensor : arguments.tensors)
      inputs.push_back(find(*tensor, false, depth + 1));
    calls_ += wired.layer->call_count();
    if (calls_ > nn::kMostCalls) reject("a model may have {} layer calls", nn::kMostCalls);
    nn::Call wanted = arguments.call;
    wanted.inputs = std::move(inputs);
    return wired.results[index] = nn::make_call(std::move(wanted));
  }

  /// The model's inputs or outputs.
  std::vector<Symbol> ends(const Config& nest, std::vector<std::string>& keys) {
    std::vector<const Config*> tensors;
    if (!collect_tensors(nest, tensors, &keys)) reject_at(nest, "expected tensors");
    if (keys.size() != tensors.size()) keys.clear();
    std::vector<Symbol> symbols;
    symbols.reserve(tensors.size());
    for (const Config* tensor : tensors) symbols.push_back(find(*tensor, true, 0));
    return symbols;
  }

 private:
  Symbol find(const Config& tensor, bool is_end, int depth) {
    constexpr int kDeepestWait = 500;  // Keras lists a layer after nearly all that it needs.
    if (depth > kDeepestWait) reject_at(tensor, "the layers form a cycle");
    const Config::List& reference = tensor.as_list();
    const auto found = layers.find(reference[0].as_string());
    if (found != layers.end()) {
      Wired& wired = found->second;
      // Among a model's inputs and outputs, and only there, the calls of a nested Functional count
      // from 1.
      const size_t first = is_end && wired.layer->class_name() == "Functional" ? 1 : 0;
      const size_t index = reference[1].as_int() - first;
      const size_t output = reference[2].as_int();
      if (index < wired.results.size() && output < call(wired, index, depth).size()) {
        return wired.results[index][output];
      }
    }
    reject_at(tensor, fmt::format("no layer gives the tensor {}", to_string(tensor)));
  }

  int64_t calls_ = 0;
};

class NetworkReader {
 public:
  NetworkReader(int minor_version, nn::Problems& problems)
      : minor_version_(minor_version), problems_(problems) {}

  std::shared_ptr<Network> read_network(const Config& config) {
    const Config& options = config.at("config");
    if (std::ssize(options.at("layers").as_list()) > nn::kMostCalls) {
      reject("a model may have {} layer calls", nn::kMostCalls);
    }
    Network::Wiring wiring =
        has_class(config, "Sequential") ? read_chain(config) : read_dag(options);
    if (!problems_.empty()) return nullptr;
    const Config* name = options.find("name");
    const Config* trainable = options.find("trainable");
    return std::make_shared<Network>(std::move(wiring), name != nullptr ? name->as_string() : "",
                                     trainable == nullptr || trainable->as_bool());
  }

  LayerPtr read_layer(const Config& config) {
    const Config* id = config.find("shared_object_id");
    if (id != nullptr && shared_.contains(id->as_int())) return shared_.at(id->as_int());
    LayerPtr layer = id != nullptr ? unmarked_first_use(config, id->as_int()) : nullptr;
    if (layer) return shared_[id->as_int()] = layer;
    if (has_class(config, "TimeDistributed") && !nn::Spec::parse(config).custom) {
      const LayerPtr inner = read_layer(config.at("config").at("layer"));
      if (inner) layer = nn::time_distributed_from_keras(config, inner, problems_);
    } else {
      layer = is_network(config) ? read_network(config) : nn::read_layer(config, problems_);
    }
    if (layer) layer->set_mask_rules(read_mask_rules(config, minor_version_));
    if (id != nullptr) shared_[id->as_int()] = layer;
    if (id == nullptr && layer) unmarked_.emplace(name_in(config), std::pair(&config, layer));
    return layer;
  }

 private:
  // Keras leaves the id off a shared layer's first use, if that is inside a nested model that ends
  // before the second. Its ids are addresses; Tahr counts from 1, and marks every use.
  LayerPtr unmarked_first_use(const Config& config, int64_t id) const {
    if (id <= nn::kMostCalls) return nullptr;
    LayerPtr found;
    const auto [first, last] = unmarked_.equal_range(name_in(config));
    for (const auto& [earlier, layer] : std::ranges::subrange(first, last) | std::views::values) {
      if (earlier->at("class_name") != config.at("class_name") ||
          (!is_network(config) &&
           without_ids(earlier->at("config")) != without_ids(config.at("config")))) {
        continue;
      }
      if (found) {
        reject(
            "the layer {} is shared, but several nested models have one of that name; give them "
            "different names, and save the model again",
            name_in(config));
      }
      found = layer;
    }
    return found;
  }

  std::vector<Symbol> read_input(const Config& config) {
    std::vector<Symbol> input;
    problems_.attempt({}, [&] { input = {nn::input_from_keras(config)}; });
    return input;
  }

  Network::Wiring read_chain(const Config& config) {
    std::optional<std::vector<Symbol>> input;
    std::vector<Layer> layers;
    for (const Config& item : config.at("config").at("layers").as_list()) {
      if (!input && layers.empty() && has_class(item, "InputLayer")) {
        input = read_input(item);
      } else {
        layers.emplace_back(read_layer(item));
      }
    }
    if (!input) {
      problems_.add({},
                    "the model was saved before it was built, so it has no weights; start it with "
                    "keras.Input(shape), and save it again");
    }
    return problems_.empty() ? nn::chain((*input)[0], layers) : Network::Wiring();
  }

  // An op's constants are among the arguments of its call.
  LayerPtr read_op(const Config& entry) {
    LayerPtr op;
    const std::string subject =
        nn::describe_layer(entry.at("class_name").as_string(), entry.at("name").as_string());
    problems_.attempt(subject, [&] {
      const Config::List& calls = entry.at("inbound_nodes").as_list();
      if (calls.empty()) reject("it is never called");
      const Config spec = nn::op_from_keras(entry, calls[0]);
      for (size_t i = 1; i < calls.size(); ++i) {  // A NaN would differ even from itself.
        if (nn::op_from_keras(entry, calls[i]) != spec)
          reject("its calls have different constants");
      }
      op = nn::read_layer(spec, problems_);
    });
    return op;
  }

  Network::Wiring read_dag(const Config& options) {
    Wirer wirer;
    std::vector<Wired*> in_order;
    for (const Config& item : options.at("layers").as_list()) {
      const std::string& name = item.at("name").as_string();
      const auto [entry, is_new] = wirer.layers.try_emplace(name);
      if (!is_new)
        reject_at(item, fmt::format("two layers are named {}", to_string(item.at("name"))));
      Wired& wired = *in_order.emplace_back(&entry->second);
      if (has_class(item, "InputLayer")) {
        wired.results = {read_input(item)};
        if (problems_.empty()) wired.layer = wired.results[0][0].call()->layer;
        continue;
      }
      wired.layer = nn::is_keras_op(item) ? read_op(item) : read_layer(item);
      if (!wired.layer) continue;
      for (const Config& node : item.at("inbound_nodes").as_list()) {
        wired.arguments.push_back(read_call(node, wired.layer, minor_version_, problems_));
      }
      wired.results.resize(wired.arguments.size());
    }
    Network::Wiring wiring;
    if (!problems_.empty()) return wiring;
    for (Wired* wired : in_order) {
      for (size_t index = 0; index < wired->results.size(); ++index) wirer.call(*wired, index);
    }
    wiring.inputs = wirer.ends(options.at("input_layers"), wiring.input_keys);
    wiring.outputs = wirer.ends(options.at("output_layers"), wiring.output_keys);
    return wiring;
  }

  int minor_version_;
  nn::Problems& problems_;
  std::map<int64_t, LayerPtr> shared_;
  std::multimap<std::string, std::pair<const Config*, LayerPtr>> unmarked_;  // By name.
};

}  // namespace

std::shared_ptr<Network> read_network(const Config& config, int minor_version,
                                      nn::Problems& problems) {
  if (!is_network(config)) {
    reject(
        "the model's class {} is Python code, which is never run; only Sequential and "
        "Functional models can be read",
        to_string(config.at("class_name")));
  }
  return NetworkReader(minor_version, problems).read_network(config);
}

LayerPtr read_keras_layer(const Config& config, int minor_version, nn::Problems& problems) {
  return NetworkReader(minor_version, problems).read_layer(config);
}

}  // namespace tahr::formats
