#include "nn/model/recipe_model.h"

#include <algorithm>
#include <map>
#include <span>

#include "core/config_check.h"
#include "core/fail.h"
#include "nn/layers/input.h"
#include "nn/model/model_impl.h"
#include "nn/options/registry.h"

namespace tahr::nn {
namespace {

Config::List as_items(const Config& config) {
  return config.is_list() ? config.as_list() : Config::List{config};
}

/// One item of `layers`.
struct Entry {
  Config spec;
  Config inputs;  // Null for the layer before it.
  Config call;    // Its keyword arguments.
  std::string name;
  LayerPtr layer;
};

/// `inputs` and `call` may stand among the layer's options or beside its class.
Entry split_inputs(const Config& item) {
  Entry entry{.spec = item};
  const auto take_inputs = [&](Config& map) {
    for (const auto& [key, value] :
         {std::pair("inputs", &entry.inputs), std::pair("call", &entry.call)}) {
      if (!map.is_map() || map.find(key) == nullptr) continue;
      *value = map.at(key);
      map.erase(key);
    }
  };
  take_inputs(entry.spec);
  if (entry.spec.is_map() && entry.spec.as_map().size() == 1) {
    take_inputs(entry.spec[entry.spec.as_map()[0].first]);
  }
  return entry;
}

/// The earlier layer that a `Reuse` names.
LayerPtr find_reused(const Config& options, std::span<const Entry> earlier) {
  check_keys(options, {"layer", "name"});
  const Config& name = options.at("layer");
  const auto found = std::ranges::find(earlier, name.as_string(), &Entry::name);
  if (found == earlier.end())
    reject_at(name, fmt::format("no earlier layer is named {}", to_string(name)));
  return found->layer;
}

/// Gives every layer a name first, so that `inputs` and messages can use the names that were not
/// given.
std::vector<Entry> read_entries(const Config& layers, UniqueNames names,
                                const PretrainedReader& read_pretrained, Problems& problems) {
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
    const Spec spec = Spec::parse(entries[i].spec);
    const std::string name = names.next(stems[i]);
    const Config* given = spec.options.find("name");
    entries[i].name = given != nullptr && given->is_string() ? given->as_string() : name;
    if (spec.name == "Reuse") {
      entries[i].layer = find_reused(spec.options, std::span(entries).first(i));
    } else if (spec.name == "Pretrained" && read_pretrained) {
      problems.attempt({}, [&] { entries[i].layer = read_pretrained(spec.options, name).impl(); });
    } else {
      entries[i].layer = read_layer(entries[i].spec, problems, name);
    }
  }
  return entries;
}

/// The outputs so far, by their layer's name.
class Outputs {
 public:
  void add(const std::string& name, const std::vector<Symbol>& symbols) {
    last_ = by_name_[name] = symbols;
    for (size_t i = 0; i < symbols.size(); ++i)
      singly_[fmt::format("{}:{}", name, i)] = {symbols[i]};
  }

  /// The named outputs, or the last layer's if `names` is null.
  std::vector<Symbol> find(const Config& names) const {
    if (names.is_null()) return last_;
    std::vector<Symbol> symbols;
    for (const Config& name : as_items(names)) {
      const auto& table = by_name_.contains(name.as_string()) ? by_name_ : singly_;
      const auto found = table.find(name.as_string());
      if (found == table.end()) {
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
  std::map<std::string, std::vector<Symbol>> singly_;  // As "NAME:0", "NAME:1".
  std::vector<Symbol> last_;
};

CallOptions read_call(const Config& call, const Outputs& outputs) {
  CallOptions options;
  if (call.is_null()) return options;
  check_keys(call, {"initial_state", "mask", "attention_mask", "use_causal_mask",
                    "return_attention_scores", "training"});
  for (const auto& [key, value] : call.as_map()) {
    if (value.is_null()) continue;
    if (key == "initial_state") {
      options.initial_state = outputs.find(value);
    } else if (key == "mask" || key == "attention_mask") {
      const std::vector<Symbol> masks = outputs.find(value);
      if (masks.size() != 1)
        reject_at(value, fmt::format("expected one tensor, got {}", masks.size()));
      (key == "mask" ? options.mask : options.attention_mask) = masks[0];
    } else if (key == "training") {
      if (value.as_bool()) reject_at(value, "only false is supported");
      options.training = false;
    } else {
      (key == "use_causal_mask" ? options.use_causal_mask : options.return_attention_scores) =
          value.as_bool();
    }
  }
  return options;
}

std::vector<Symbol> read_inputs(const Config& recipe, UniqueNames& names) {
  const Config* several = recipe.find("inputs");
  if (several != nullptr && recipe.find("input") != nullptr) {
    reject_at(*several, "give either 'input' or 'inputs'");
  }
  std::vector<Symbol> inputs;
  if (several == nullptr && recipe.find("input") == nullptr) return inputs;
  UniqueNames defaults;
  for (const Config& input :
       several != nullptr ? several->as_list() : Config::List{recipe.at("input")}) {
    inputs.push_back(input_from_recipe(input, defaults.next("input")));
    names.reserve(inputs.back().call()->layer->name());
  }
  return inputs;
}

/// A recipe may leave its input out if its first layer is a model with one input.
Symbol implied_input(const Config& recipe, const Entry& first) {
  const auto* nested = dynamic_cast<const Network*>(first.layer.get());
  if (nested == nullptr || nested->takes_list()) reject_at(recipe, "'input' is missing");
  const graph::Type& type = nested->wiring().inputs[0].call()->outputs[0];
  return Input({type.shape.begin() + 1, type.shape.end()}, type.dtype, "input");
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

Model model_from_recipe(const Config& recipe, const PretrainedReader& read_pretrained) {
  check_keys(recipe, {"input", "inputs", "layers", "outputs", "name"});
  UniqueNames names;
  Network::Wiring wiring{.inputs = read_inputs(recipe, names)};
  Problems problems;
  const std::vector<Entry> entries =
      read_entries(recipe.at("layers"), names, read_pretrained, problems);
  problems.raise();
  if (wiring.inputs.empty()) wiring.inputs = {implied_input(recipe, entries[0])};

  const Config* named_outputs = recipe.find("outputs");
  wiring.sequential = wiring.inputs.size() == 1 && named_outputs == nullptr;
  Outputs outputs;
  for (const Symbol& input : wiring.inputs) outputs.add(input.call()->layer->name(), {input});
  for (const Entry& entry : entries) {
    const std::vector<Symbol> inputs = outputs.find(entry.inputs);
    const CallOptions call = read_call(entry.call, outputs);
    const std::vector<Symbol> results =
        at(entry.spec, [&] { return Layer(entry.layer).apply(inputs, call); });
    outputs.add(entry.name, results);
    if (!entry.inputs.is_null() || !entry.call.is_null() || entry.name != entry.layer->name() ||
        results.size() > 1 || entry.layer->takes_list()) {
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
