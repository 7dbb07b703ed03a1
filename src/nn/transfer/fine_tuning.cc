#include "nn/transfer/fine_tuning.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/config_check.h"
#include "core/fail.h"
#include "nn/model/call_order.h"
#include "nn/model/compile.h"
#include "nn/model/model_impl.h"

namespace tahr {
namespace nn {
namespace {

/// A layer of a model or of one nested in it.
struct Located {
  std::vector<const Network::Member*> members;  // From the outermost model inwards.
  std::string path;

  const Network::Member& own() const { return *members.back(); }
};

const Network* as_network(const Network::Member& member) {
  return dynamic_cast<const Network*>(member.layer.get());
}

/// A nested model comes before its layers.
void locate(const Network& network, const Located& owner, std::vector<Located>& all) {
  for (const Network::Member& member : network.members()) {
    Located located{owner.members,
                    owner.path.empty() ? member.name : owner.path + "/" + member.name};
    located.members.push_back(&member);
    all.push_back(located);
    if (const Network* nested = as_network(member)) locate(*nested, located, all);
  }
}

std::vector<Located> locate_layers(const Network& network) {
  std::vector<Located> all;
  locate(network, {}, all);
  return all;
}

[[noreturn]] void reject_name(std::string_view fault, const std::string& name,
                              const std::vector<Located>& all) {
  constexpr size_t kMostListed = 30;
  std::vector<std::string_view> known;
  known.reserve(all.size());
  for (const Located& layer : all) known.emplace_back(layer.own().name);
  const std::string advice = suggest(name, known);
  const bool is_short = known.size() <= kMostListed || advice.ends_with('?');
  reject("no layer {} {}{}", fault, to_string(Config(name)),
         is_short ? advice : "; 'tahr summary' lists them");
}

const Located& find_layer(const std::vector<Located>& all, const std::string& name) {
  const auto by_path = std::ranges::find(all, name, &Located::path);
  if (by_path != all.end()) return *by_path;
  const auto has_name = [&](const Located& layer) { return layer.own().name == name; };
  const auto first = std::ranges::find_if(all, has_name);
  if (first == all.end()) reject_name("is named", name, all);
  const auto second = std::find_if(first + 1, all.end(), has_name);
  if (second == all.end()) return *first;
  reject("two layers are named '{}'; say '{}' or '{}'", name, first->path, second->path);
}

/// The wiring up to these members, with all of the network's inputs.
Network::Wiring wiring_up_to(const Network& network,
                             std::span<const Network::Member* const> members) {
  const Network::Member& member = *members[0];
  if (member.calls.size() != 1) {
    reject("the model cannot be cut at '{}', which it calls {} times", member.name,
           member.calls.size());
  }
  Call call = *member.calls[0];
  if (call.inputs.empty())
    reject("the model cannot be cut at '{}', which is an input", member.name);
  if (members.size() > 1) {
    const Network& nested = *as_network(member);
    call.layer = std::make_shared<Network>(wiring_up_to(nested, members.subspan(1)), member.name,
                                           nested.trainable());
  }
  call.outputs.clear();
  Network::Wiring wiring = network.wiring();
  wiring.outputs = make_call(std::move(call));
  wiring.output_keys.clear();
  wiring.sequential = wiring.sequential && wiring.outputs.size() == 1;
  return wiring;
}

void drop_unused_inputs(Network::Wiring& wiring) {
  const std::vector<const Call*> used = order_calls({}, wiring.outputs).calls;
  for (size_t i = wiring.inputs.size(); i-- > 0;) {
    if (std::ranges::count(used, wiring.inputs[i].call().get()) > 0) continue;
    wiring.inputs.erase(wiring.inputs.begin() + static_cast<int64_t>(i));
    if (wiring.input_keys.empty()) continue;
    wiring.input_keys.erase(wiring.input_keys.begin() + static_cast<int64_t>(i));
  }
}

/// Whether the glob matches the layer's name or path, or those of a model that holds it.
bool matches(const std::string& glob, const Located& layer) {
  std::string path;
  return std::ranges::any_of(layer.members, [&](const Network::Member* member) {
    path += (path.empty() ? "" : "/") + member->name;
    return fnmatch(glob.c_str(), member->name.c_str(), 0) == 0 ||
           fnmatch(glob.c_str(), path.c_str(), FNM_PATHNAME) == 0;
  });
}

}  // namespace

std::shared_ptr<Network> cut_network(const Network& whole, const std::string& layer,
                                     const std::string& name) {
  Network::Wiring wiring = whole.wiring();
  if (!layer.empty()) {
    const std::vector<Located> all = locate_layers(whole);
    wiring = wiring_up_to(whole, find_layer(all, layer).members);
    drop_unused_inputs(wiring);
  }
  return std::make_shared<Network>(std::move(wiring), name, whole.trainable());
}

}  // namespace nn

void set_trainable(Model& model, const std::vector<std::string>& patterns) {
  nn::Network& network = *model.impl().network;
  const std::vector<nn::Located> all = nn::locate_layers(network);
  std::map<const nn::LayerImpl*, bool> trains;
  for (const std::string& pattern : patterns) {
    const bool freezes = pattern.starts_with('!');
    const std::string glob = pattern.substr(freezes ? 1 : 0);
    bool has_match = false;
    for (const nn::Located& layer : all) {
      if (!nn::matches(glob, layer)) continue;
      trains[layer.own().layer.get()] = !freezes;
      has_match = true;
    }
    if (!has_match) nn::reject_name("matches", glob, all);
  }

  const std::vector<nn::Weight*> before = network.trainable_weights();
  network.set_trainable(false);
  network.set_trainable(true, /*alone=*/true);
  for (const nn::Located& layer : all) {
    if (!trains[layer.own().layer.get()] || nn::as_network(layer.own()) != nullptr) continue;
    layer.own().layer->set_trainable(true);
    // Keras 2 trains nothing in a model that is frozen as a whole.
    for (const nn::Network::Member* holder : layer.members)
      holder->layer->set_trainable(true, /*alone=*/true);
  }
  if (model.impl().optimizer && network.trainable_weights() != before) {
    nn::set_optimizer(model, nn::compile_options(model).optimizer);
  }
}

}  // namespace tahr
