#include "recipe/settings/distribute.h"

#include "core/config_check.h"
#include "core/fail.h"
#include "recipe/settings/settings.h"
#include "strategy/options.h"

namespace tahr::recipe {
namespace {

std::vector<std::string> read_monitors(const Config& value) {
  if (value.is_bool()) {
    return value.as_bool() ? std::vector<std::string>{"noise_scale", "variance"}
                           : std::vector<std::string>{};
  }
  if (value.is_string()) return {value.as_string()};
  std::vector<std::string> names;
  for (const Config& name : value.as_list()) names.push_back(name.as_string());
  return names;
}

}  // namespace

DistributeOptions distribute_options(const Config& settings) {
  const Config& map = section(settings, "distribute");
  DistributeOptions options;
  // Checked key by key, so that a fault is reported where it was written.
  const auto read = [&](std::string_view key, auto& option, const auto& convert) {
    const Config* value = given(map, key);
    if (value == nullptr) return;
    option = std::invoke(convert, *value);
    reported_at(*value, [&] { options = strategy::checked(options); });
  };
  read("strategy", options.strategy, &Config::as_string);
  read("replicas", options.replicas, &Config::as_int);
  read("devices", options.devices, &Config::as_int);
  read("scale_learning_rate", options.scale_learning_rate, &Config::as_bool);
  read("warmup_epochs", options.warmup_epochs, as_finite);
  read("accumulate", options.accumulate, &Config::as_int);
  read("gradient_scale", options.gradient_scale, as_finite);
  read("compression", options.compression, &Config::as_string);
  read("reduction", options.reduction, &Config::as_string);
  read("alpha", options.alpha, as_finite);
  read("change_step", options.change_step, &Config::as_int);
  read("monitor", options.monitor, read_monitors);
  return options;
}

}  // namespace tahr::recipe
