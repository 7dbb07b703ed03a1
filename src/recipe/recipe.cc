#include <tahr/recipe/recipe.h>

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "core/config_check.h"
#include "core/fail.h"
#include "data/tables/table_files.h"
#include "formats/keras/model_file.h"
#include "recipe/settings/settings.h"
#include "recipe/tables/chosen_model.h"
#include "recipe/yaml/yaml.h"
#include "storage/files/local_copy.h"

namespace tahr {
namespace {

using Path = std::span<const std::string>;

// "a.b[2].c" and "a.b.2.c" are the same.
std::vector<std::string> split_key(std::string_view key, const Config& value) {
  std::vector<std::string> path(1);
  for (const char c : key) {
    if (c == '.' || c == '[') {
      path.emplace_back();
    } else if (c != ']') {
      path.back() += c;
    }
  }
  if (path.size() > recipe::kMaxYamlDepth || std::ranges::count(path, "") > 0) {
    reject_at(value, "expected a dotted path to a key, such as data.maxlen");
  }
  return path;
}

void assign(Config& node, Path path, Config value) {
  if (path.empty()) {
    node = std::move(value);
    return;
  }
  const std::string& key = path.front();
  if (node.is_list()) {
    Config::List items = node.as_list();
    size_t index = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), index);
    if (error != std::errc() || *end != '\0' || index >= items.size()) {
      reject_at(value, fmt::format("expected an index below {} into the list, got '{}'",
                                   items.size(), key));
    }
    assign(items[index], path.subspan(1), std::move(value));
    node = recipe::with_origin(std::move(items), node.origin());
    return;
  }
  // `optimizer: adam` is short for {Adam: {}}.
  if (node.is_null() ||
      (node.is_string() && strcasecmp(node.as_string().c_str(), key.c_str()) == 0)) {
    node = recipe::with_origin(Config::Map{}, value.origin());
  }
  if (!node.is_map()) {
    reject_at(value,
              fmt::format("cannot set '{}' inside {}, which is not a map", key, to_string(node)));
  }
  assign(node[key], path.subspan(1), std::move(value));
}

// `data: mnist` is short for {source: mnist}.
void expand_data(Config& settings) {
  if (const Config* data = settings.find("data"); data != nullptr && data->is_string()) {
    settings["data"] = recipe::with_origin(Config::Map{{"source", *data}}, data->origin());
  }
}

bool sets_optimizers_rate(Path path, const Config& value) {
  if (path.front() != "optimizer") return false;
  const auto names_rate = [](const Config& options) {
    return options.is_map() && options.find("learning_rate") != nullptr;
  };
  return path.back() == "learning_rate" || names_rate(value) ||
         (value.is_map() && value.as_map().size() == 1 && names_rate(value.as_map()[0].second));
}

void unset_rival(Config& map, std::string_view key, std::string_view one, std::string_view other) {
  if (map.is_map() && (key == one || key == other)) map.erase(key == one ? other : one);
}

}  // namespace

Recipe::Recipe(Config settings, std::string name)
    : settings_(std::move(settings)), name_(std::move(name)) {
  if (!settings_.is_map()) {
    reject_at(settings_, fmt::format("expected a Keras file, or a recipe with keys such as 'model' "
                                     "and 'data'; got {}",
                                     settings_.is_null() ? "nothing" : to_string(settings_)));
  }
  expand_data(settings_);
  first_settings_ = settings_;
}

Recipe Recipe::load(const std::string& source) {
  const std::filesystem::path path = source;
  const std::string local = storage::local_copy(source);
  data::refuse_binary_table(local);
  if (formats::is_model_file(local))
    return Recipe(Config::Map{{"model", source}}, path.stem().string());
  if (recipe::is_table_source(local)) {
    return Recipe(recipe::with_origin(Config::Map{{"data", source}}, source), path.stem().string());
  }
  Recipe loaded(recipe::read_yaml(local), path.stem().string());
  recipe::anchor_inputs(loaded.settings_, path.parent_path());
  loaded.first_settings_ = loaded.settings_;
  loaded.file_ = source;
  return loaded;
}

void Recipe::set(std::string_view key, Config value) {
  if (value.origin().empty()) value.set_origin(std::string(key));
  std::vector<std::string> path = split_key(key, value);
  if (key == "optimizer.learning_rate") path = {"learning_rate"};

  Config changed = settings_;
  if (!value.is_null()) {
    if (sets_optimizers_rate(path, value)) changed.erase("learning_rate");
    unset_rival(changed, key, "batch_size", "batch_size_per_replica");
    if (path.size() == 2 && path[0] == "data") {
      unset_rival(changed["data"], path[1], "validation", "validation_split");
    }
  }
  assign(changed, path, std::move(value));
  expand_data(changed);
  settings_ = std::move(changed);
}

void Recipe::set_yaml(std::string_view key, std::string_view yaml, const std::string& origin) {
  const std::string_view in_data = key.starts_with("data.") ? key.substr(5) : "";
  set(key, recipe::parse_yaml_value(yaml, origin, in_data));
}

}  // namespace tahr
