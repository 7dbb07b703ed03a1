#include "nn/options/option_reader.h"

#include <algorithm>

#include "core/config_check.h"
#include "core/fail.h"

namespace tahr::nn {
namespace {

template <typename T>
Config optional_config(const std::optional<T>& value) {
  return value ? Config(*value) : Config();
}

int64_t as_count(const Config& given) {
  const int64_t count = given.as_int();
  if (count < 1 || count > kLargestCount) {
    reject("expected a whole number from 1 to {}, got {}", kLargestCount, count);
  }
  return count;
}

/// Keras wraps tuples and arrays in a map that names their Python type.
const Config& unwrap_sequence(const Config& config) {
  const Config* type = config.is_map() ? config.find("class_name") : nullptr;
  const bool wrapped =
      type != nullptr && (*type == "__tuple__" || *type == "__numpy__" || *type == "__tensor__");
  return wrapped ? config.at("config").at("value") : config;
}

}  // namespace

double Interval::check(double value) const {
  if (value >= low && (below_high ? value < high : value <= high)) return value;
  constexpr Interval kAll;
  if (high < kAll.high) {
    reject("expected a number from {} to {}{}, got {}", low, below_high ? "below " : "", high,
           value);
  }
  if (low > kAll.low) reject("expected a finite number of at least {}, got {}", low, value);
  reject("expected a finite number, got {}", value);
}

OptionReader::OptionReader(Spec spec, std::string subject, Problems& problems)
    : spec_(std::move(spec)), subject_(std::move(subject)), problems_(problems) {}

const Config* OptionReader::take(std::string_view key) {
  declared_.push_back(key);
  return spec_.options.find(key);
}

void OptionReader::read(std::string_view key, const Config& otherwise, const Accept& accept) {
  const Config* given = take(key);
  try {
    record(key, accept(without_origins(given != nullptr ? unwrap_sequence(*given) : otherwise)));
  } catch (const InputError& error) {
    refuse(key, error.what());
  }
}

void OptionReader::flag(std::string_view key, bool& value) {
  read(key, value, [&](const Config& given) { return value = given.as_bool(); });
}

void OptionReader::count(std::string_view key, int64_t& value) {
  read(key, value == 0 ? Config() : value, [&](const Config& given) {
    if (given.is_null()) reject("it is required, and must be at least 1");
    return value = as_count(given);
  });
}

void OptionReader::integer(std::string_view key, int64_t& value) {
  read(key, value, [&](const Config& given) { return value = given.as_int(); });
}

void OptionReader::integer(std::string_view key, std::optional<int64_t>& value) {
  read(key, optional_config(value), [&](const Config& given) {
    value = given.is_null() ? std::nullopt : std::optional(given.as_int());
    return optional_config(value);
  });
}

void OptionReader::integers(std::string_view key, std::vector<int64_t>& value) {
  read(key, Config::List(value.begin(), value.end()), [&](const Config& given) {
    value.clear();
    for (const Config& item : given.is_number() ? Config::List{given} : given.as_list()) {
      value.push_back(item.is_null() ? kUnknown : item.as_int());
    }
    return Config::List(value.begin(), value.end());
  });
}

void OptionReader::number(std::string_view key, double& value, Interval interval) {
  read(key, value, [&](const Config& given) { return value = interval.check(given.as_number()); });
}

void OptionReader::number(std::string_view key, std::optional<double>& value, Interval interval) {
  read(key, optional_config(value), [&](const Config& given) {
    value = given.is_null() ? std::nullopt : std::optional(interval.check(given.as_number()));
    return optional_config(value);
  });
}

void OptionReader::text(std::string_view key, std::string& value) {
  read(key, value, [&](const Config& given) {
    if (!given.is_null()) value = given.as_string();
    return value;
  });
}

void OptionReader::choice(std::string_view key, std::string& value,
                          const std::vector<std::string_view>& choices) {
  read(key, value, [&](const Config& given) {
    const Spec named{.name = given.is_null() ? value : given.as_string()};
    const auto found = std::ranges::find_if(choices, [&](auto name) { return named.is(name); });
    if (found == choices.end()) {
      reject("{} is not supported{}", to_string(Config(named.name)), suggest(named.name, choices));
    }
    return value = *found;
  });
}

void OptionReader::any(std::string_view key, Config& value, const Accept& accept) {
  read(key, value, [&](const Config& given) { return value = accept(given); });
}

void OptionReader::only(std::string_view key, const Config& supported) {
  const Config* given = take(key);
  if (given == nullptr || given->is_null() || *given == supported) return;
  refuse(key, fmt::format("{} is not supported, only {}", to_string(*given), to_string(supported)));
}

void OptionReader::ignore(std::string_view key) { take(key); }

void OptionReader::refuse(std::string_view key, const std::string& why) {
  const Config* given = spec_.from_keras ? nullptr : spec_.options.find(key);
  problems_.add(given != nullptr ? given->origin() : spec_.origin,
                fmt::format("{}: {}: {}", subject_, key, why));
}

void OptionReader::require(std::string_view key) {
  if (spec_.options.find(key) == nullptr) refuse(key, "it is required");
}

Config OptionReader::finish() {
  if (spec_.options.is_null()) return recorded_;
  for (const auto& [key, value] : spec_.options.as_map()) {
    if (std::ranges::find(declared_, key) != declared_.end()) continue;
    if (!spec_.from_keras) {
      refuse(key, "unknown key" + suggest(key, declared_));
    } else if (!value.is_null() && value != false) {  // Keras adds options that are off by default.
      refuse(key, fmt::format("{} is not supported", to_string(value)));
    }
  }
  return recorded_;
}

Config read_options(const Spec& spec, const std::function<void(OptionReader&)>& declare) {
  Problems problems;
  OptionReader reader(spec, spec.name, problems);
  declare(reader);
  Config options = reader.finish();
  problems.raise();
  return options;
}

Config without_origins(const Config& config) {
  if (config.is_list()) {
    Config::List items;
    for (const Config& item : config.as_list()) items.push_back(without_origins(item));
    return items;
  }
  if (config.is_map()) {
    Config::Map entries;
    for (const auto& [key, item] : config.as_map())
      entries.emplace_back(key, without_origins(item));
    return entries;
  }
  Config copy = config;
  copy.set_origin({});
  return copy;
}

Config shape_config(const Shape& shape) {
  Config::List axes;
  for (const int64_t length : shape) axes.push_back(length < 0 ? Config() : Config(length));
  return axes;
}

}  // namespace tahr::nn
