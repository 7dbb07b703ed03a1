#include "formats/upgrade/upgrade.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "formats/config_edits.h"
#include "formats/upgrade/parts.h"

namespace tahr::formats {
namespace {

std::string todays_module(const std::string& module) {
  for (const std::string_view package : {"tf_keras", "keras_core", "tensorflow.python.keras"}) {
    if (module.starts_with(package)) return "keras" + module.substr(package.size());
  }
  return module;
}

std::vector<std::string> output_names(const Config& model) {
  const Config& outputs = entry(entry(model, "config"), "output_layers");
  std::vector<std::string> names;
  if (!outputs.is_list()) return names;
  change_references(outputs, [&](const Config& reference) {
    names.push_back(reference.as_list()[0].as_string());
    return reference;
  });
  return names;
}

}  // namespace

Config plain_config(const Config& config) {
  const std::string& type = class_of(config);
  const Config& inside = entry(config, "config");
  if (is_one_of(type, {"__tuple__", "TensorShape", "__numpy__", "__tensor__"})) {
    if (inside.is_null()) return plain_config(entry(config, "items"));
    return plain_config(inside.is_map() ? entry(inside, "value") : inside);
  }
  if (type == "function" && inside.is_string()) return inside;
  if (entry(config, "type") == "ndarray") return entry(config, "value");
  Config plain = change_items(config, plain_config);
  if (const Config& module = entry(config, "module"); module.is_string()) {
    plain["module"] = todays_module(module.as_string());
  }
  return plain;
}

void to_flags(Config& options, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    const Config* value = options.find(key);
    if (value == nullptr || value->is_bool() || value->is_list() || value->is_map()) continue;
    options[key] = !value->is_null() && *value != 0 && *value != "";
  }
}

bool takes_integer_images(const Config& model) {
  const Config& options = entry(model, "config");
  const Config& layers = options.is_list() ? options : entry(options, "layers");
  if (layers.is_list()) return std::ranges::any_of(layers.as_list(), takes_integer_images);
  const Config& dtype = entry(options, "dtype");
  if (!dtype.is_string() || dtype.as_string().find("int") == std::string::npos) return false;
  return std::ranges::any_of(std::array{"batch_shape", "batch_input_shape"}, [&](const char* key) {
    const Config& shape = entry(options, key);
    return shape.is_list() && shape.as_list().size() > 2;
  });
}

std::string upgrade_name(std::string name) {
  std::ranges::replace(name, '/', '_');
  return name;
}

std::string listed_name(const Config& layer) {
  const Config* listed = layer.find("name");
  const Config& name = listed != nullptr ? *listed : entry(entry(layer, "config"), "name");
  return name.is_null() ? "" : upgrade_name(name.as_string());
}

std::vector<std::string> Upgrade::notes() const {
  constexpr size_t kMostNamed = 3;
  std::vector<std::string> lines;
  for (const auto& [remark, layers] : remarks) {
    std::string names;
    for (size_t i = 0; i < std::min(layers.size(), kMostNamed); ++i) {
      names += (i > 0 ? ", " : " (") + to_string(Config(layers[i]));
    }
    if (layers.size() > kMostNamed)
      names += fmt::format(" and {} more", layers.size() - kMostNamed);
    lines.push_back(fmt::format("from Keras {}: {}{}{}", version.text, remark, names,
                                names.empty() ? "" : ")"));
  }
  return lines;
}

Config upgrade_model(const Config& model, Upgrade& upgrade) {
  const Config plain = upgrade.version.is_keras2() ? plain_config(model) : model;
  upgrade.outputs = output_names(plain);
  upgrade.may_take_integer_images = !upgrade.is_ours && takes_integer_images(plain);
  return upgrade_layer(plain, upgrade)[0];
}

}  // namespace tahr::formats
