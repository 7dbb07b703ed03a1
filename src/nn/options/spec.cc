#include "nn/options/spec.h"

#include <tahr/nn/weight_rules.h>

#include "core/config_check.h"
#include "core/fail.h"

namespace tahr {

Config with_options(const std::string& name, Config::Map options) {
  return Config::Map{{name, std::move(options)}};
}

namespace nn {
namespace {

bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
char lower(char c) { return is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c; }

std::string plain(std::string_view name) {
  std::string letters;
  for (const char c : name) {
    if (c != '_') letters += lower(c);
  }
  return letters;
}

bool is_custom(const Config& config) {
  const Config* module = config.find("module");
  if (module == nullptr) return false;
  if (module->is_null()) return true;
  const std::string& name = module->as_string();
  return name != "keras" && !name.starts_with("keras.");
}

}  // namespace

Spec Spec::parse(const Config& config) {
  if (config.is_string()) {
    return {.name = config.as_string(), .origin = config.origin(), .bare = true};
  }
  Spec spec;
  if (config.is_map() && config.find("class_name") != nullptr) {
    spec = {.name = config.at("class_name").as_string(), .from_keras = true};
    if (const Config* options = config.find("config")) spec.options = *options;
    if (spec.name == "function" && spec.options.is_string()) {
      return {.name = spec.options.as_string(), .bare = true, .from_keras = true};
    }
    spec.custom = is_custom(config);
  } else if (config.is_map() && config.as_map().size() == 1) {
    const auto& [name, options] = config.as_map()[0];
    spec = {.name = name, .options = options, .origin = config.origin()};
  } else {
    reject_at(config, fmt::format("expected NAME or {{NAME: {{OPTION: VALUE, ...}}}}, got {}",
                                  to_string(config)));
  }
  if (!spec.options.is_null() && !spec.options.is_map()) {
    reject_at(spec.options, fmt::format("expected the options of {} as a map, got {}", spec.name,
                                        to_string(spec.options)));
  }
  return spec;
}

bool Spec::is(std::string_view class_name) const {
  return !custom && plain(name) == plain(class_name);
}

void Spec::reject_name(std::string_view kind, const std::vector<std::string_view>& known) const {
  const std::string shown = to_string(Config(name));
  if (custom) reject("the custom {} {} is Python code, which is never run", kind, shown);
  if (from_keras) reject("the {} {} is not supported", kind, shown);
  reject("unknown or unsupported {} {}{}", kind, shown, suggest(name, known));
}

Config keras_spec(std::string_view module, std::string_view class_name, Config options) {
  return Config::Map{{"module", std::string(module)},
                     {"class_name", std::string(class_name)},
                     {"config", options.is_null() ? Config::Map() : std::move(options)},
                     {"registered_name", Config()}};
}

std::string snake_case(std::string_view class_name) {
  std::string name;
  for (size_t i = 0; i < class_name.size(); ++i) {
    const bool starts_word = i + 1 < class_name.size() && is_lower(class_name[i + 1]);
    if (i > 0 && is_upper(class_name[i]) && (starts_word || is_lower(class_name[i - 1]))) {
      name += '_';
    }
    name += lower(class_name[i]);
  }
  return name;
}

std::string UniqueNames::next(const std::string& stem) {
  for (int& suffix = next_suffix_[stem];; ++suffix) {
    std::string name = suffix == 0 ? stem : fmt::format("{}_{}", stem, suffix);
    if (reserve(name)) return name;
  }
}

}  // namespace nn
}  // namespace tahr
