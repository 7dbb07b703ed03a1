#include "formats/keras/keras_preprocessing.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "formats/config_edits.h"
#include "formats/keras/keras_model.h"
#include "formats/upgrade/upgrade.h"
#include "nn/model/model_impl.h"
#include "nn/model/rewire.h"
#include "nn/preprocessing.h"
#include "nn/transfer/trained_base.h"
#include "storage/text/json.h"
#include "storage/text/packed_text.h"

namespace tahr::formats {
namespace {

using nn::Call;
using nn::Network;
using NetworkPtr = std::shared_ptr<Network>;

constexpr std::string_view kCarrier = "tahr_preprocessing_";

// Keras cannot save a name of over 64 kB in HDF5.
constexpr size_t kLongestPiece = 60'000;

std::string start_of_name(size_t piece) { return fmt::format("{}{}.", kCarrier, piece); }

bool is_carrier(const std::string& name) { return name.starts_with(kCarrier); }

std::vector<std::string> output_layers(const Network& network) {
  std::vector<std::string> names;
  for (const Symbol& output : network.wiring().outputs) {
    names.push_back(network.member(output).name);
  }
  return names;
}

// In a list of layers the carriers follow the first layer, which scripts take as `layers[0]`. In a
// graph only the place behind an input leaves the order of the weights as it is.
NetworkPtr with_carriers(const Network& network, const std::vector<std::string>& names) {
  const bool is_list = network.wiring().sequential;
  const Call* before = is_list && network.members().size() > 2
                           ? network.members()[1].calls[0]
                           : network.wiring().inputs[0].call().get();
  return nn::rewired(network, [&](const Call& call, std::vector<Symbol> inputs) {
    std::vector<Symbol> outputs = nn::call_again(call, std::move(inputs));
    if (&call != before) return outputs;
    for (const std::string& name : names) {
      // In tf-keras an Identity drops a mask, and an Activation makes floats of integers.
      const Layer carrier =
          is_list ? Activation({.activation = "linear", .name = name})
                  : Layer(Config(Config::Map{{"Identity", Config::Map{{"name", name}}}}));
      outputs = carrier.apply(outputs);
    }
    return outputs;
  });
}

bool has_carriers(const nn::LayerImpl& layer) {
  return is_carrier(layer.name()) || std::ranges::any_of(layer.parts(), [](const auto& part) {
           return has_carriers(*part.layer);
         });
}

// A nested model keeps its layers of arithmetic, and hands its other settings on.
nn::LayerPtr as_base(const NetworkPtr& nested) {
  nn::ModelImpl base{.network = nested};
  take_preprocessing_layers(base);
  return std::make_shared<nn::TrainedBase>(
      *nn::with_arithmetic_layers(*base.network, base.preprocessing),
      nn::without_arithmetic(base.preprocessing));
}

NetworkPtr without_carriers(Network& network) {
  std::map<nn::LayerPtr, nn::LayerPtr> replaced;
  for (const Network::Member& member : network.members()) {
    const auto nested = std::dynamic_pointer_cast<Network>(member.layer);
    if (nested && has_carriers(*nested)) replaced[member.layer] = as_base(nested);
  }
  const auto copy = [&](bool leaves_gaps) {
    return nn::rewired(network, [&](const Call& call, std::vector<Symbol> inputs) {
      if (!is_carrier(call.layer->name())) {
        return nn::call_again(call, std::move(inputs), replaced[call.layer]);
      }
      return leaves_gaps ? Layer(Config("Identity")).apply(inputs) : inputs;
    });
  };
  // In a graph that was changed in Keras, the order of the weights may depend on a carrier.
  NetworkPtr bare = copy(false);
  const bool is_alike = bare->weights() == network.weights() &&
                        std::ranges::none_of(output_layers(network), is_carrier);
  return is_alike ? bare : copy(true);
}

}  // namespace

std::vector<std::string> carrier_names(const Carried& carried) {
  const Config all =
      Config::Map{{"version", kExtrasVersion},
                  {"preprocessing", carried.preprocessing},
                  {"outputs", Config::List(carried.outputs.begin(), carried.outputs.end())}};
  const std::string packed = storage::pack_text(storage::to_json(all, {.python_numbers = true}));
  std::vector<std::string> names;
  for (size_t at = 0; at < packed.size(); at += kLongestPiece) {
    names.push_back(start_of_name(names.size()) + packed.substr(at, kLongestPiece));
  }
  return names;
}

std::optional<Carried> read_carriers(const std::vector<std::string>& layer_names) {
  const auto count = static_cast<size_t>(std::ranges::count_if(layer_names, is_carrier));
  std::string packed;
  for (size_t piece = 0; piece < count; ++piece) {
    const std::string start = start_of_name(piece);
    const auto found = std::ranges::find_if(
        layer_names, [&](const std::string& name) { return name.starts_with(start); });
    if (found == layer_names.end()) return std::nullopt;
    packed += found->substr(start.size());
  }
  const std::optional<std::string> text = storage::unpack_text(packed, storage::kLargestJson);
  if (!text) return std::nullopt;
  const Config all = storage::parse_json(*text, "the saved preprocessing");
  check_extras_version(all);
  Carried carried{all.at("preprocessing")};
  for (const Config& name : all.at("outputs").as_list())
    carried.outputs.push_back(name.as_string());
  return carried;
}

std::optional<Carried> read_carriers(ModelFile& file) {
  std::vector<std::string> names;
  if (const Config& layers = entry(entry(file.texts().model, "config"), "layers");
      layers.is_list()) {
    for (const Config& layer : layers.as_list()) names.push_back(listed_name(layer));
  } else {
    // Keras 2 names a group after each layer, and Keras 3 gives it an attribute.
    for (const std::string& group : file.weights()->groups()) {
      const auto depth = std::ranges::count(group, '/');
      if (depth == 0) names.push_back(group);
      if (depth == 2 && group.starts_with("layers/") && group.ends_with("/vars")) {
        names.push_back(file.weights()->text(group, "name"));
      }
    }
  }
  std::optional<Carried> carried = read_carriers(names);
  const auto is_listed = [&](const std::string& name) { return std::ranges::count(names, name); };
  if (carried && !std::ranges::all_of(carried->outputs, is_listed)) {
    carried->preprocessing = nn::without_labels(carried->preprocessing);
  }
  return carried;
}

std::string added_scaling(const nn::Network& network, const Hdf5Reader& file) {
  const auto is_in_file = [&](const Network::Member& member) {
    const std::string stem =
        member.layer->class_name() == "Rescaling" ? "rescaling" : "normalization";
    // Keras 2 names a group after its layer. Keras 3 names it after the class.
    return std::ranges::any_of(file.groups(), [&](const std::string& group) {
      const std::string name = group.substr(group.rfind('/') + 1);
      if (name != member.name && !name.starts_with(stem)) return false;
      const std::string vars = group + "/vars";
      return !file.groups().contains(vars) || !file.text(vars, "name").starts_with("tahr_");
    });
  };
  for (const Network::Member& member : network.members()) {
    if (!member.layer->weights().empty()) break;
    if (nn::scales(*member.layer) && !is_in_file(member)) return member.name;
  }
  return {};
}

Model with_preprocessing_layers(const Model& model) {
  Config preprocessing = model.preprocessing();
  // Using such a model is refused, but its weights must still be saved.
  if (!nn::arithmetic_fits(*model.impl().network, preprocessing)) {
    preprocessing = nn::without_arithmetic(preprocessing);
  }
  if (preprocessing.is_null() || preprocessing == Config::Map()) return model;
  model.impl().drawn_weights();
  auto stored = std::make_shared<nn::ModelImpl>(model.impl());
  const std::vector<std::string> names =
      carrier_names({preprocessing, output_layers(*stored->network)});
  stored->network =
      nn::with_arithmetic_layers(*with_carriers(*stored->network, names), preprocessing);
  return Model(std::move(stored));
}

void take_preprocessing_layers(nn::ModelImpl& model) {
  if (!has_carriers(*model.network)) return;
  std::vector<std::string> names;
  for (const Network::Member& member : model.network->members()) names.push_back(member.name);
  std::optional<Carried> carried = read_carriers(names);
  model.network = without_carriers(*model.network);
  if (!carried) return nn::inherit_preprocessing(model);

  Config& preprocessing = carried->preprocessing;
  if (NetworkPtr bare = nn::without_arithmetic_layers(*model.network, preprocessing)) {
    model.network = std::move(bare);
  } else {
    preprocessing = nn::without_arithmetic(preprocessing);
  }
  const bool has_own_outputs = carried->outputs == output_layers(*model.network);
  model.preprocessing = has_own_outputs ? preprocessing : nn::without_labels(preprocessing);
}

}  // namespace tahr::formats
