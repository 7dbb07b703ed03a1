#include "nn/transfer/trained_base.h"

#include <algorithm>
#include <array>
#include <map>

#include "core/fail.h"
#include "nn/model/rewire.h"
#include "nn/preprocessing.h"

namespace tahr::nn {
namespace {

/// Whether a base gets the same input if its scaling comes before this layer.
bool only_moves_values(const LayerImpl& layer) {
  constexpr auto kClasses =
      std::to_array<std::string_view>({"CenterCrop", "Identity", "RandomFlip", "RandomRotation",
                                       "RandomTranslation", "RandomZoom", "Resizing"});
  if (layer.class_name() != "Sequential") {
    return std::ranges::count(kClasses, layer.class_name()) > 0;
  }
  return std::ranges::all_of(layer.parts(),
                             [](const auto& part) { return only_moves_values(*part.layer); });
}

/// Whether a layer that scales leads to `call`, with no layer that has weights between them.
bool is_scaled_before(const Call& call) {
  for (const Call* at = &call; at->inputs.size() == 1;) {
    at = at->inputs[0].call().get();
    if (scales(*at->layer)) return true;
    if (!at->layer->weights().empty()) break;
  }
  return false;
}

/// Whether all of the model's inputs go to `call`, in their order, and nowhere else.
bool takes_inputs_alone(const Network& network, const Call& call) {
  std::map<const Call*, int> uses;
  for (const Network::Member& member : network.members()) {
    for (const Call* user : member.calls) {
      for (const Symbol& input : user->inputs) ++uses[input.call().get()];
    }
  }
  for (const Symbol& output : network.wiring().outputs) ++uses[output.call().get()];
  return std::ranges::equal(call.inputs, network.wiring().inputs,
                            [&](const Symbol& given, const Symbol& input) {
                              const Call* at = given.call().get();
                              while (uses[at] == 1 && only_moves_values(*at->layer))
                                at = at->inputs[0].call().get();
                              return uses[at] == 1 && at == input.call().get();
                            });
}

bool gives_the_outputs(const Network& network, const Call& call) {
  return std::ranges::all_of(network.wiring().outputs,
                             [&](const Symbol& output) { return output.call().get() == &call; });
}

void add_settings(const Config& settings, const std::string& base, Config& all) {
  if (settings.is_null()) return;
  for (const auto& [key, value] : settings.as_map()) {
    const Config* other = all.find(key);
    if (other != nullptr && *other != value && (key == "vocabulary" || key == "features")) {
      reject("'{}' was trained with another '{}' than a model beside it that takes the same input",
             base, key);
    }
    all[key] = value;
  }
}

}  // namespace

bool scales(const LayerImpl& layer) {
  return layer.class_name() == "Rescaling" || layer.class_name() == "Normalization";
}

TrainedBase::TrainedBase(const Network& network, Config preprocessing)
    : Network(network.wiring(), network.name(), network.trainable()),
      preprocessing_(std::move(preprocessing)) {
  set_mask_rules(network.mask_rules());
}

void inherit_preprocessing(ModelImpl& model) {
  const Network& network = *model.network;
  const std::vector<Symbol>& inputs = network.wiring().inputs;
  std::map<const LayerImpl*, LayerPtr> replaced;
  for (const Network::Member& member : network.members()) {
    const auto* base = dynamic_cast<const TrainedBase*>(member.layer.get());
    if (base == nullptr) continue;
    const Call& call = *member.calls[0];
    Config settings = base->preprocessing();
    if (!gives_the_outputs(network, call)) settings = without_labels(settings);
    if (member.calls.size() > 1 || !takes_inputs_alone(network, call)) {
      if (!arithmetic_of(settings).is_null() && is_scaled_before(call)) {
        model.notes.push_back(
            fmt::format("the layers before '{}' scale its input, in place of the scaling that it "
                        "was saved with",
                        member.name));
      } else if (!arithmetic_of(settings).is_null()) {
        replaced[base] = with_arithmetic_layers(*base, settings);
      }
      const bool reads_alike =
          inputs.size() == 1 && fits(inputs[0].shape(), base->wiring().inputs[0].shape());
      settings = reads_alike ? without_arithmetic(settings) : Config();
    }
    add_settings(fitted_to(network, settings), member.name, model.preprocessing);
  }
  if (replaced.empty()) return;
  model.network = rewired(network, [&](const Call& call, std::vector<Symbol> given) {
    return call_again(call, std::move(given), replaced[call.layer.get()]);
  });
}

}  // namespace tahr::nn
