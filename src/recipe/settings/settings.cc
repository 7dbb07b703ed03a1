#include "recipe/settings/settings.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/device.h"
#include "core/config_check.h"
#include "core/fail.h"
#include "data/preprocessing/class_weights.h"
#include "data/sources/named.h"
#include "recipe/exports/run_exports.h"
#include "recipe/settings/callbacks.h"
#include "recipe/settings/distribute.h"
#include "recipe/settings/fine_tuning.h"
#include "recipe/settings/image_settings.h"

namespace tahr::recipe {
namespace {

using Names = std::vector<std::string_view>;

struct Section {
  std::string_view name;
  Names keys;
};

const std::array<Section, 3>& sections() {
  static const std::array<Section, 3> all = {{
      {"", {"version",       "model",
            "weights",       "data",
            "optimizer",     "reset_optimizer",
            "learning_rate", "loss",
            "loss_weights",  "metrics",
            "epochs",        "initial_epoch",
            "max_steps",     "steps_per_epoch",
            "batch_size",    "batch_size_per_replica",
            "shuffle",       "seed",
            "callbacks",     "output",
            "distribute",    "augment",
            "class_weight",  "weighted_metrics",
            "trainable",     "export",
            "precision",     "baseline"}},
      {"data",
       {"source",   "validation",  "validation_split", "scale",        "offset",      "num_words",
        "maxlen",   "padding",     "truncating",       "reverse",      "normalize",   "label",
        "text",     "features",    "window",           "horizon",      "decimal",     "vocabulary",
        "prefetch", "stratify",    "resize",           "image_size",   "skip_broken", "cache_mb",
        "header",   "categorical", "ignore",           "shuffle_split"}},
      {"distribute",
       {"strategy", "replicas", "scale_learning_rate", "warmup_epochs", "accumulate", "compression",
        "reduction", "alpha", "change_step", "monitor", "devices", "gradient_scale"}},
  }};
  return all;
}

// The section that the key belongs in, or else the nearest key of its own section.
std::string advise(const std::string& key, const Section& own) {
  for (const Section& other : sections()) {
    if (std::ranges::count(other.keys, key) == 0) continue;
    if (other.name.empty()) return fmt::format("; it belongs at the top, not under '{}'", own.name);
    return fmt::format("; did you mean '{}.{}'?", other.name, key);
  }
  return suggest(key, own.keys);
}

void check_section(const Config& settings, const Section& own, Checks& checks) {
  const Config& map = own.name.empty() ? settings : section(settings, own.name);
  if (map.is_null()) return;
  for (const auto& entry : map.as_map()) {
    checks.run([&] {
      const auto& [key, value] = entry;
      if (std::ranges::count(own.keys, key) > 0) return;
      reject_at(value, fmt::format("unknown key '{}'{}", key, advise(key, own)));
    });
  }
}

void check_not_both(const Config& map, std::string_view one, std::string_view other) {
  if (given(map, one) != nullptr && given(map, other) != nullptr) {
    reject_at(map.at(other), fmt::format("give '{}' or '{}', not both", one, other));
  }
}

void anchor(Config& map, std::string_view key, const std::filesystem::path& folder, bool is_data) {
  const Config* path = map.is_map() ? map.find(key) : nullptr;
  if (path == nullptr || !path->is_string() || path->as_string().empty()) return;
  if (is_data && data::is_named_dataset(path->as_string())) return;
  map[key] = with_origin(path_under(path->as_string(), folder), path->origin());
}

}  // namespace

const Config* given(const Config& map, std::string_view key) {
  const Config* value = map.find(key);
  return value == nullptr || value->is_null() ? nullptr : value;
}

const Config& section(const Config& settings, std::string_view key) {
  static const Config empty;
  const Config* value = settings.find(key);
  return value != nullptr ? *value : empty;
}

Config with_origin(Config value, std::string origin) {
  value.set_origin(std::move(origin));
  return value;
}

int64_t as_count(const Config& value, int64_t lowest) {
  if (value.as_int() < lowest) {
    reject_at(value, fmt::format("expected at least {}, got {}", lowest, value.as_int()));
  }
  return value.as_int();
}

double as_finite(const Config& value) {
  if (!std::isfinite(static_cast<float>(value.as_number()))) {
    reject_at(value, fmt::format("expected a finite number, got {}", value.as_number()));
  }
  return value.as_number();
}

double as_rate(const Config& value) {
  if (as_finite(value) < 0) {
    reject_at(value, fmt::format("expected at least 0, got {}", to_string(value)));
  }
  return value.as_number();
}

void Checks::run(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    constexpr size_t kLongestReport = 20'000;
    if (text_.size() > kLongestReport || text_.find(error.what()) != std::string::npos) return;
    text_.append(text_.empty() ? "" : "\n").append(error.what());
  }
}

void Checks::throw_if_failed() const {
  if (!text_.empty()) throw InputError(text_);
}

void check_settings(const Config& settings) {
  if (const Config* version = given(settings, "version");
      version != nullptr && *version != kRecipeVersion) {
    reject_at(*version, fmt::format("this program reads recipes of version {}, got {}",
                                    kRecipeVersion, to_string(*version)));
  }
  Checks checks;
  for (const Section& own : sections()) checks.run([&] { check_section(settings, own, checks); });
  checks.run([&] {
    check_not_both(section(settings, "data"), "validation", "validation_split");
    fit_options(settings);
    if (const Config* baseline = given(settings, "baseline")) baseline->as_bool();
  });
  checks.run([&] { check_image_settings(settings); });
  checks.run([&] { make_callbacks(settings, {}); });
  checks.run([&] { export_targets(settings, {}); });
  checks.throw_if_failed();
}

FitOptions fit_options(const Config& settings) {
  check_not_both(settings, "batch_size", "batch_size_per_replica");
  FitOptions options;
  const auto read = [&](std::string_view key, int64_t lowest, auto& option) {
    if (const Config* value = given(settings, key)) option = as_count(*value, lowest);
  };
  read("epochs", 0, options.epochs);
  read("initial_epoch", 0, options.initial_epoch);
  read("max_steps", 0, options.max_steps);
  read("steps_per_epoch", 1, options.steps_per_epoch);
  read("batch_size", 1, options.batch_size);
  read("batch_size_per_replica", 1, options.batch_size_per_replica);
  options.distribute = distribute_options(settings);
  if (const Config* prefetch = given(section(settings, "data"), "prefetch"))
    options.prefetch = as_count(*prefetch, 0);
  read("seed", 0, options.seed);
  if (const Config* shuffle = given(settings, "shuffle")) options.shuffle = shuffle->as_bool();
  if (const Config* precision = given(settings, "precision")) {
    options.precision = precision->as_string();
    reported_at(*precision, [&] { backend::check_precision(options.precision); });
  }
  options.class_weight = section(settings, "class_weight");
  data::check_class_weight(options.class_weight);
  if (const Config* split = given(section(settings, "data"), "validation_split")) {
    options.validation_split = split->as_number();
    if (!(options.validation_split >= 0 && options.validation_split < 1)) {
      reject_at(*split,
                fmt::format("expected a fraction from 0 to below 1, got {}", to_string(*split)));
    }
  }
  return options;
}

InferenceOptions inference_options(const Config& settings, const RunOptions& options) {
  const FitOptions fit = fit_options(settings);
  InferenceOptions inference{.batch_size = fit.batch_size_per_replica,
                             .threads = options.threads,
                             .verbose = options.verbose,
                             .timeout = options.timeout,
                             .prefetch = fit.prefetch,
                             .device = options.device,
                             .precision = fit.precision};
  if (given(settings, "batch_size") != nullptr) inference.batch_size = fit.batch_size;
  return inference;
}

void anchor_inputs(Config& settings, const std::filesystem::path& folder) {
  anchor(settings, "model", folder, false);
  anchor(settings, "weights", folder, false);
  if (settings.find("model") != nullptr) {
    change_pretrained(settings["model"], [&](Config& options) {
      for (const char* key : {"file", "weights"}) anchor(options, key, folder, false);
    });
  }
  if (settings.find("data") == nullptr) return;
  anchor(settings["data"], "source", folder, true);
  anchor(settings["data"], "validation", folder, true);
}

std::string path_under(const std::string& path, const std::filesystem::path& folder) {
  return path.find("://") != std::string::npos ? path : (folder / path).string();
}

}  // namespace tahr::recipe
