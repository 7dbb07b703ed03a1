#include "formats/keras/keras_calls.h"

#include <algorithm>
#include <map>

#include "core/fail.h"
#include "formats/keras/keras_network.h"
#include "nn/model/call_arguments.h"
#include "nn/ops/constant.h"
#include "nn/ops/op_layer.h"

namespace tahr::formats {
namespace {

using nn::has_class;

std::map<std::string, const Config*> by_key(const Config& map) {
  std::map<std::string, const Config*> sorted;
  for (const auto& [key, item] : map.as_map()) sorted[key] = &item;
  return sorted;
}

/// Adds a null for each tensor, and each array as it is. Returns false if there is anything else.
bool list_operands(const Config& nest, Config::List& operands) {
  if (has_class(nest, "__tuple__")) return list_operands(nest.at("config").at("value"), operands);
  if (has_class(nest, "__keras_tensor__") || nn::is_array(nest)) {
    operands.push_back(nn::is_array(nest) ? nest : Config());
    return true;
  }
  return nest.is_null() ||
         (nest.is_list() && std::ranges::all_of(nest.as_list(), [&](const Config& item) {
            return list_operands(item, operands);
          }));
}

bool read_positional(const Config& args, StoredCall& stored) {
  nn::Call& call = stored.call;
  if (!collect_tensors(args, stored.tensors) && !nn::is_op(*call.layer)) {
    Config::List operands;
    if (!list_operands(args, operands)) return false;
    if (std::ranges::any_of(operands, nn::is_array))
      call.flags[nn::kOperandsFlag] = std::move(operands);
  }
  if (call.layer->takes_keyword("initial_state") && stored.tensors.size() > 1) {
    call.keywords.assign(stored.tensors.size() - 1, "initial_state");
  }
  return true;
}

bool read_keyword(const std::string& key, const Config& value, int minor_version,
                  StoredCall& stored) {
  nn::Call& call = stored.call;
  if (key == "training") {
    // Keras 3's earlier releases record this default for every call, and override it in training.
    call.inference = minor_version >= kKerasMinorVersion || minor_version < 0;
    return value == false;
  }
  if (!nn::is_input_keyword(key) && !call.layer->takes_keyword(key)) return false;
  std::vector<const Config*> tensors;
  if (collect_tensors(value, tensors)) {
    stored.tensors.insert(stored.tensors.end(), tensors.begin(), tensors.end());
    call.keywords.insert(call.keywords.end(), tensors.size(), key);
    return true;
  }
  // Where Keras records masks for only some of a call's inputs, they are the masks that come with
  // those inputs.
  if (key == "mask" && !nn::is_array(value)) return true;
  call.flags[key] = value;
  return value.is_bool() || nn::is_array(value);
}

Config::List write_positional(const nn::Call& call, Config::List tensors) {
  if (nn::is_op(*call.layer)) return nn::op_arguments_to_keras(*call.layer, tensors);
  if (const Config* operands = call.flags.find(nn::kOperandsFlag)) {
    Config::List all = operands->as_list();
    auto next = tensors.begin();
    for (Config& operand : all) {
      if (operand.is_null()) operand = *next++;
    }
    tensors = std::move(all);
  }
  if (tensors.empty() || call.layer->takes_keyword("attention_mask")) return tensors;
  const auto* nested = dynamic_cast<const nn::Network*>(call.layer.get());
  Config::List args(1);
  args[0] = nest(std::move(tensors),
                 nested != nullptr ? nested->wiring().input_keys : std::vector<std::string>(),
                 call.layer->takes_list());
  return args;
}

}  // namespace

bool collect_tensors(const Config& nest, std::vector<const Config*>& tensors,
                     std::vector<std::string>* keys) {
  if (has_class(nest, "__keras_tensor__"))
    return collect_tensors(nest.at("config").at("keras_history"), tensors);
  if (has_class(nest, "__tuple__")) return collect_tensors(nest.at("config").at("value"), tensors);
  bool pure = true;
  if (nest.is_list()) {
    const Config::List& items = nest.as_list();
    if (items.size() == 3 && items[0].is_string()) {
      tensors.push_back(&nest);
      return true;
    }
    for (const Config& item : items) pure = collect_tensors(item, tensors) && pure;
    return pure;
  }
  if (!nest.is_map() || nn::is_array(nest)) return false;
  for (const auto& [key, item] : by_key(nest)) {
    if (keys != nullptr) keys->push_back(key);
    pure = collect_tensors(*item, tensors) && pure;
  }
  return pure;
}

StoredCall read_call(const Config& node, const nn::LayerPtr& layer, int minor_version,
                     nn::Problems& problems) {
  StoredCall stored = {{.layer = layer}};
  const std::string subject = nn::describe_layer(layer->class_name(), layer->name());
  if (!read_positional(node.at("args"), stored)) {
    problems.add({}, subject + ": arguments that are neither tensors nor arrays are not supported");
  }
  for (const auto& [key, value] : by_key(node.at("kwargs"))) {
    if (nn::is_op(*layer)) {  // An op holds its constants itself.
      collect_tensors(*value, stored.tensors);
    } else if (!value->is_null() && !read_keyword(key, *value, minor_version, stored)) {
      problems.add({}, fmt::format("{}: the call's argument '{}' is not supported", subject, key));
    }
  }
  return stored;
}

Config write_call(const nn::Call& call, const Config::List& tensors) {
  const auto named = tensors.end() - std::ssize(call.keywords);
  std::map<std::string, Config::List> lists;
  for (size_t i = 0; i < call.keywords.size(); ++i) lists[call.keywords[i]].push_back(named[i]);
  Config kwargs = call.flags.is_null() ? Config::Map() : call.flags;
  kwargs.erase(nn::kOperandsFlag);
  for (auto& [keyword, items] : lists) {
    const bool as_list = keyword == "initial_state" || items.size() > 1;
    kwargs[keyword] = nest(std::move(items), {}, as_list);
  }
  if (call.inference && !nn::is_op(*call.layer)) kwargs["training"] = false;
  return Config::Map{{"args", write_positional(call, {tensors.begin(), named})},
                     {"kwargs", std::move(kwargs)}};
}

Config nest(Config::List items, const std::vector<std::string>& keys, bool as_list) {
  if (keys.empty()) return as_list ? Config(std::move(items)) : items[0];
  Config::Map entries;
  for (size_t i = 0; i < items.size(); ++i) entries.emplace_back(keys[i], std::move(items[i]));
  return entries;
}

}  // namespace tahr::formats
