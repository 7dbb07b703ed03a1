#include "strategy/options.h"

#include <algorithm>

#include "core/advice.h"
#include "core/config_check.h"
#include "core/fail.h"

namespace tahr::strategy {
namespace {

struct Name {
  std::string_view own;
  std::vector<std::string_view> others;
};

void respell(std::string_view key, std::string& given, std::initializer_list<Name> names) {
  std::vector<std::string_view> known;
  for (const Name& name : names) {
    if (given == name.own || std::ranges::count(name.others, given) > 0) {
      given = name.own;
      return;
    }
    known.push_back(name.own);
  }
  reject("distribute.{}: unknown name '{}'{}", key, given, suggest(given, known));
}

void check_range(std::string_view key, double value, double lowest, double highest) {
  if (value >= lowest && value <= highest) return;
  reject("distribute.{} must be from {} to {}, got {}", key, lowest, highest, value);
}

}  // namespace

DistributeOptions checked(DistributeOptions options) {
  respell("strategy", options.strategy,
          {{"sync", {"sync-sgd"}}, {"sma"}, {"pair", {"async-sgd"}}, {"adaptive", {"ada-sgd"}}});
  respell("compression", options.compression, {{"none"}, {"float16", {"fp16"}}});
  respell("reduction", options.reduction, {{"ordered"}, {"native"}});
  for (std::string& name : options.monitor) {
    respell("monitor", name,
            {{"noise_scale", {"gradient_noise_scale", "noise-scale"}},
             {"variance", {"gradient_variance"}}});
  }
  std::ranges::sort(options.monitor);
  options.monitor.erase(std::unique(options.monitor.begin(), options.monitor.end()),
                        options.monitor.end());
  check_range("replicas", options.replicas.value_or(1), 1, kMostReplicas);
  check_range("devices", options.devices.value_or(1), 1, kMostReplicas);
  check_range("warmup_epochs", options.warmup_epochs, 0, 1e9);
  check_range("accumulate", options.accumulate, 1, kMostAccumulated);
  check_range("gradient_scale", options.gradient_scale, 1e-9, 1e9);
  check_range("alpha", options.alpha, 0, 1);
  check_range("change_step", options.change_step.value_or(0), 0, 1e18);

  const auto only_for_sync = [&](std::string_view key, bool is_set) {
    if (!is_set || options.strategy == "sync") return;
    reject("distribute.{} works on joined gradients, so it needs the strategy sync, not {}", key,
           options.strategy);
  };
  only_for_sync("accumulate", options.accumulate > 1);
  only_for_sync("compression", options.compression != "none");
  only_for_sync("gradient_scale", options.gradient_scale != 1);
  only_for_sync("monitor", !options.monitor.empty());
  if (options.compression != "none" && options.reduction == "native") {
    reject("distribute.compression needs the ordered reduction, since MPI cannot add float16");
  }
  if (!options.monitor.empty() && options.accumulate > 1) {
    reject("distribute.monitor cannot be used with distribute.accumulate");
  }
  if (!options.monitor.empty() && options.replicas == 1) {
    reject("distribute.monitor compares replicas' gradients, so it needs {} or more",
           advice("--replicas 2", "replicas=2"));
  }
  return options;
}

Config to_config(const DistributeOptions& options) {
  Config config =
      Config::Map{{"strategy", options.strategy}, {"replicas", options.replicas.value_or(1)}};
  if (options.scale_learning_rate) config["scale_learning_rate"] = true;
  if (options.warmup_epochs > 0) config["warmup_epochs"] = options.warmup_epochs;
  if (options.accumulate > 1) config["accumulate"] = options.accumulate;
  if (options.gradient_scale != 1) config["gradient_scale"] = options.gradient_scale;
  if (options.compression != "none") config["compression"] = options.compression;
  if (options.reduction != "ordered") config["reduction"] = options.reduction;
  if (!options.monitor.empty()) {
    config["monitor"] = Config::List(options.monitor.begin(), options.monitor.end());
  }
  if (options.strategy == "sma" || options.strategy == "adaptive") config["alpha"] = options.alpha;
  if (options.strategy == "adaptive") config["change_step"] = options.change_step.value_or(0);
  return config;
}

double rate_factor(const DistributeOptions& options, double epochs) {
  const auto replicas = static_cast<double>(options.replicas.value_or(1));
  const double scale = options.scale_learning_rate ? replicas : 1;
  if (epochs >= options.warmup_epochs) return scale;
  return scale / replicas * (1 + (replicas - 1) * epochs / options.warmup_epochs);
}

}  // namespace tahr::strategy
