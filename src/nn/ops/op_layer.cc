#include "nn/ops/op_layer.h"

#include <tahr/nn/math_layers.h>

#include <algorithm>

#include "nn/ops/constant.h"
#include "nn/ops/function.h"
#include "nn/ops/subscript.h"

namespace tahr {
namespace nn {
namespace {

using ops::find_function;
using ops::Function;

const std::vector<std::pair<std::string, const Function*>>& all_functions() {
  static const auto kAll = [] {
    std::vector<std::pair<std::string, const Function*>> all;
    for (const auto family :
         {ops::arithmetic_functions(), ops::real_functions(), ops::activation_functions(),
          ops::loss_functions(), ops::reducing_functions(), ops::shaping_functions()}) {
      for (const Function& function : family)
        all.emplace_back(snake_case(function.class_name), &function);
    }
    return all;
  }();
  return kAll;
}

std::vector<std::string_view> words(std::string_view text) {
  std::vector<std::string_view> found;
  while (!text.empty()) {
    found.push_back(text.substr(0, text.find(' ')));
    text.remove_prefix(std::min(found.back().size() + 1, text.size()));
  }
  return found;
}

bool is_list_operand(std::string_view name) { return name == "xs" || name == "operands"; }
bool is_tensor(const Config& argument) { return has_class(argument, "__keras_tensor__"); }

/// Keras takes the shape of an operand only from an array.
Config as_keras_operand(std::string_view name, const Config& constant) {
  if (name == "key") return ops::keras_key(constant);
  if (!constant.is_list()) return constant;
  const Config array =
      Config::Map{{"value", constant},
                  {"dtype", name == "indices" || fits_int32(constant) ? "int32" : "float32"}};
  return Config::Map{{"class_name", "__numpy__"}, {"config", array}};
}

class OpLayer : public LayerImpl {
 public:
  OpLayer(OptionReader& reader, const Function& function, std::string name)
      : LayerImpl(reader.spec().name, {.name = std::move(name)}), function_(function) {
    for (const auto names : {function.operands, function.options}) {
      for (const std::string_view key : words(names)) {
        const Config* given = reader.take(key);
        if (given == nullptr) continue;
        Config value = without_origins(*given);
        try {
          if (names == function.operands && !is_list_operand(key))
            value = as_keras_operand(key, value);
          settings_[key] = without_wrappers(value);
        } catch (const InputError& error) {
          reader.refuse(key, error.what());
        }
        reader.record(key, std::move(value));
      }
    }
  }

  bool takes_list() const override { return true; }

 private:
  bool takes_integers() const override { return true; }

  Values forward(ForwardContext& context, const Values& inputs) override {
    ops::Given given = {context.graph(), std::string_view(class_name()).substr(kOpPrefix.size()),
                        settings_};
    auto next = inputs.begin();
    for (const std::string_view name : words(function_.operands)) {
      const bool is_open =
          settings_.find(name) == nullptr && name != "key" && name != "constant_values";
      if (is_open && next != inputs.end()) given.tensors.emplace_back(name, *next++);
      while (is_list_operand(name) && next != inputs.end())
        given.tensors.emplace_back(name, *next++);
    }
    if (next != inputs.end())
      reject("it takes {} inputs, got {}", given.tensors.size(), inputs.size());
    Values results = function_.apply(given);
    if (!std::ranges::all_of(results, &graph::Value::batched))
      reject_mixing("a result with no batch axis");
    return results;
  }

  const Function& function_;
  Config settings_;
};

/// Leaves out an operand that is a tensor, and puts null for one in a list.
void add_operand(Config& options, std::string_view name, const Config& argument) {
  if (!is_list_operand(name)) {
    if (!is_tensor(argument) && !argument.is_null()) options[name] = argument;
    return;
  }
  Config::List items =
      (has_class(argument, "__tuple__") ? argument.at("config").at("value") : argument).as_list();
  if (std::ranges::all_of(items, is_tensor)) return;
  std::ranges::replace_if(items, is_tensor, Config());
  options[name] = std::move(items);
}

}  // namespace

const Function* ops::find_function(std::string_view name) {
  if (name.starts_with(kOpPrefix)) name.remove_prefix(kOpPrefix.size());
  for (const auto& [known, function] : all_functions()) {
    if (known == name) return function;
  }
  return nullptr;
}

LayerPtr read_op(OptionReader& reader) {
  const Spec& spec = reader.spec();
  std::string name;
  reader.text("name", name);
  check_name(reader, name);
  if (const Function* function = find_function(spec.name))
    return std::make_shared<OpLayer>(reader, *function, name);
  const std::vector<std::string> names = op_names();
  Spec bare = spec;
  bare.name.erase(0, kOpPrefix.size());
  bare.reject_name("op", {names.begin(), names.end()});
}

std::vector<std::string> op_names() {
  std::vector<std::string> names;
  for (const auto& entry : all_functions()) names.push_back(entry.first);
  std::ranges::sort(names);
  return names;
}

bool is_keras_op(const Config& entry) {
  const Config* module = entry.find("module");
  if (module == nullptr) {  // As in an HDF5 file. Every layer has the option 'trainable'.
    return entry.at("config").find("trainable") == nullptr &&
           find_function(snake_case(entry.at("class_name").as_string())) != nullptr;
  }
  const std::string name = module->is_string() ? module->as_string() : "";
  return name.starts_with("keras.src.ops.") || name.starts_with("keras.ops") ||
         name.starts_with("keras.src.activations");
}

Config op_from_keras(const Config& entry, const Config& call) {
  const std::string name = std::string(kOpPrefix) + snake_case(entry.at("class_name").as_string());
  Config options = entry.at("config");
  options["name"] = entry.at("name");
  // Some releases give every op a layer's policy.
  if (options.find("dtype") != nullptr && options.at("dtype").is_map()) options.erase("dtype");
  if (const Function* function = find_function(name)) {
    if (options["dtype"].is_null() ||
        (options.at("dtype") == "float32" && !function->options.ends_with("dtype"))) {
      options.erase("dtype");
    }
    const Config::List& arguments = call.at("args").as_list();
    const std::vector<std::string_view> operands = words(function->operands);
    if (operands[0] == "operands") {
      add_operand(options, operands[0], arguments);
    } else {
      if (arguments.size() > operands.size())
        reject("it takes {} arguments, got {}", operands.size(), arguments.size());
      for (size_t i = 0; i < arguments.size(); ++i) add_operand(options, operands[i], arguments[i]);
    }
    for (const auto& [key, value] : call.at("kwargs").as_map()) add_operand(options, key, value);
  }
  return Config::Map{{"class_name", name}, {"config", std::move(options)}};
}

Config op_to_keras(const LayerImpl& op, const std::string& name) {
  const Function& function = *find_function(op.class_name());
  Config options = op.options();
  for (const std::string_view operand : words(function.operands)) options.erase(operand);
  options["name"] = name;
  Config entry = keras_spec("keras.src." + std::string(function.module), function.class_name,
                            std::move(options));
  entry["registered_name"] = std::string(function.class_name);
  return entry;
}

Config::List op_arguments_to_keras(const LayerImpl& op, const Config::List& tensors) {
  Config::List arguments;
  auto next = tensors.begin();
  for (const std::string_view name : words(find_function(op.class_name())->operands)) {
    const Config* constant = op.options().find(name);
    if (!is_list_operand(name)) {
      if (constant != nullptr || next != tensors.end())
        arguments.push_back(constant != nullptr ? *constant : *next++);
      continue;
    }
    Config::List items = constant != nullptr ? constant->as_list() : Config::List(tensors.size());
    for (Config& item : items) item = item.is_null() ? *next++ : as_keras_operand(name, item);
    if (name == "operands") return items;
    arguments.emplace_back(std::move(items));
  }
  return arguments;
}

}  // namespace nn

Layer KerasOp(const std::string& function, Config::Map arguments) {
  return Layer(Config(Config::Map{{std::string(nn::kOpPrefix) + function, std::move(arguments)}}));
}

}  // namespace tahr
