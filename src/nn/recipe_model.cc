#include "nn/recipe_model.h"

#include <algorithm>
#include <map>

#include "core/config_check.h"
#include "core/fail.h"
#include "nn/layers/input.h"
#include "nn/model_impl.h"
#include "nn/registry.h"

namespace tahr::nn {
namespace {

Config::List as_items(const Config& config) {
  return config.is_list() ? config.as_list() : Config::List{config};
}

/// One item of `layers`.
struct Entry {
  Config spec;
  Config inputs;  // Null for the layer before it.
  LayerPtr layer;
};

/// `inputs` may stand among the layer's options or beside its class.
Entry split_inputs(const Config& item) {
  Entry entry{.spec = item};
  const auto take_inputs = [&](Config& map) {
    if (!map.is_map() || map.find("inputs") == nullptr) return;
    entry.inputs = map.at("inputs");
    map.erase("inputs");
  };
  take_inputs(entry.spec);
  if (entry.spec.is_map() && entry.spec.as_map().size() == 1) {
    take_inputs(entry.spec[entry.spec.as_map()[0].first]);
  }
  return entry;
}

/// Gives every layer a name first, so that `inputs` and messages can use those that were left out.
std::vector<Entry> read_entries(const Config& layers, UniqueNames names, Problems& problems) {
  if (layers.as_list().empty()) reject_at(layers, "a model needs a layer");
  if (std::ssize(layers.as_list()) > kMostCalls) {
    reject_at(layers, fmt::format("a model may have {} layer calls", kMostCalls));
  }
  std::vector<Entry> entries;
  std::vector<std::string> stems;
  for (const Config& item : layers.as_list()) {
    entries.push_back(split_inputs(item));
    const Spec spec = Spec::parse(entries.back().spec);
    const Config* name = spec.options.find("name");
    stems.push_back(name == nullptr ? snake_case(spec.name) : "layer");
    if (name != nullptr && name->is_string() && !names.reserve(name->as_string())) {
      problems.add(name->origin(), fmt::format("two layers are named {}", to_string(*name)));
    }
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    entries[i].layer = read_layer(entries[i].spec, problems, names.next(stems[i]));
  }
  return entries;
}

/// The outputs so far, by their layer's name.
class Outputs {
 public:
  void add(const std::vector<Symbol>& symbols) {
    last_ = by_name_[symbols[0].call()->layer->name()] = symbols;
  }

  /// The last layer's if `names` is null.
  std::vector<Symbol> find(const Config& names) const {
    if (names.is_null()) return last_;
    std::vector<Symbol> symbols;
    for (const Config& name : as_items(names)) {
      const auto found = by_name_.find(name.as_string());
      if (found == by_name_.end()) {
        std::vector<std::string_view> known;
        known.reserve(by_name_.size());
        for (const auto& entry : by_name_) known.emplace_back(entry.first);
        reject_at(name, fmt::format("no earlier layer is named {}{}", to_string(name),
                                    suggest(name.as_string(), known)));
      }
      symbols.insert(symbols.end(), found->second.begin(), found->second.end());
    }
    return symbols;
  }

 private:
  std::map<std::string, std::vector<Symbol>> by_name_;
  std::vector<Symbol> last_;
};

std::vector<Symbol> read_inputs(const Config& recipe, UniqueNames& names) {
  const Config* several = recipe.find("inputs");
  if (several != nullptr && recipe.find("input") != nullptr) {
    reject_at(*several, "give either 'input' or 'inputs'");
  }
  std::vector<Symbol> inputs;
  UniqueNames defaults;
  for (const Config& input :
       several != nullptr ? several->as_list() : Config::List{recipe.at("input")}) {
    inputs.push_back(input_from_recipe(input, defaults.next("input")));
    names.reserve(inputs.back().call()->layer->name());
  }
  return inputs;
}

/// Runs `build`, and says where in the recipe an error arose.
template <typename Build>
auto at(const Config& place, const Build& build) {
  try {
    return build();
  } catch (const InputError& error) {
    reject_at(place, error.what());
  }
}

}  // namespace

Model model_from_recipe(const Config& recipe) {
  check_keys(recipe, {"input", "inputs", "layers", "outputs", "name"});
  UniqueNames names;
  Network::Wiring wiring{.inputs = read_inputs(recipe, names)};
  Problems problems;
  const std::vector<Entry> entries = read_entries(recipe.at("layers"), names, problems);
  problems.raise();

  const Config* named_outputs = recipe.find("outputs");
  wiring.sequential = wiring.inputs.size() == 1 && named_outputs == nullptr;
  Outputs outputs;
  for (const Symbol& input : wiring.inputs) outputs.add({input});
  for (const Entry& entry : entries) {
    const std::vector<Symbol> inputs = outputs.find(entry.inputs);
    const std::vector<Symbol> results =
        at(entry.spec, [&] { return Layer(entry.layer).apply(inputs); });
    outputs.add(results);
    if (!entry.inputs.is_null() || results.size() > 1 || entry.layer->takes_list()) {
      wiring.sequential = false;
    }
  }
  wiring.outputs = outputs.find(named_outputs != nullptr ? *named_outputs : Config());

  const std::string name = recipe.find("name") != nullptr ? recipe.at("name").as_string() : "";
  const auto network = at(recipe, [&] { return std::make_shared<Network>(wiring, name); });
  for (const Entry& entry : entries) {
    if (std::ranges::count(network->members(), entry.layer, &Network::Member::layer) == 0) {
      problems.add(entry.spec.origin(),
                   describe_layer(entry.layer->class_name(), entry.layer->name()) +
                       ": it leads to no output of the model");
    }
  }
  problems.raise();
  return at(recipe, [&] { return make_model(network); });
}

}  // namespace tahr::nn
