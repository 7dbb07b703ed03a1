#include "recipe/settings.h"

#include <algorithm>
#include <cmath>

#include "core/config_check.h"
#include "core/fail.h"
#include "data/named.h"
#include "recipe/callbacks.h"

namespace tahr::recipe {
namespace {

using Names = std::vector<std::string_view>;

// A key of `later` belongs to the format, but would be ignored if it were accepted.
void check_section(const Config& map, const Names& supported, const Names& later, Checks& checks) {
  if (map.is_null()) return;
  Names known = supported;
  known.insert(known.end(), later.begin(), later.end());
  for (const auto& entry : map.as_map()) {
    checks.run([&] {
      const auto& [key, value] = entry;
      if (std::ranges::count(known, key) == 0) {
        reject_at(value, fmt::format("unknown key '{}'{}", key, suggest(key, known)));
      }
      if (std::ranges::count(later, key) > 0 && !value.is_null()) {
        reject_at(value, fmt::format("'{}' is not supported yet", key));
      }
    });
  }
}

void check_not_both(const Config& map, std::string_view one, std::string_view other) {
  if (given(map, one) != nullptr && given(map, other) != nullptr) {
    reject_at(map.at(other), fmt::format("give '{}' or '{}', not both", one, other));
  }
}

void check_distribute(const Config& distribute, Checks& checks) {
  check_section(distribute, {"strategy", "replicas"},
                {"devices", "scale_learning_rate", "warmup_epochs", "accumulate", "compression",
                 "reduction", "alpha", "change_step", "monitor"},
                checks);
  if (const Config* replicas = given(distribute, "replicas");
      replicas != nullptr && as_count(*replicas, 1) > 1) {
    reject_at(*replicas, "more than one replica is not supported yet");
  }
  if (const Config* strategy = given(distribute, "strategy");
      strategy != nullptr && *strategy != "sync" && *strategy != "sync-sgd") {
    reject_at(*strategy, fmt::format("the strategy {} is not supported yet; only 'sync' is",
                                     to_string(*strategy)));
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
  check_section(
      settings,
      {"version",       "model",     "weights",         "data",       "optimizer",
       "learning_rate", "loss",      "loss_weights",    "metrics",    "epochs",
       "initial_epoch", "max_steps", "steps_per_epoch", "batch_size", "batch_size_per_replica",
       "shuffle",       "seed",      "callbacks",       "output",     "distribute"},
      {"augment", "export", "class_weight", "trainable"}, checks);
  checks.run([&] {
    const Config& data = section(settings, "data");
    check_section(data,
                  {"source", "validation", "validation_split", "scale", "offset", "num_words",
                   "maxlen", "padding", "truncating", "reverse"},
                  {"stratify", "normalize", "prefetch", "skip_broken", "resize", "label", "text",
                   "features", "window", "horizon"},
                  checks);
    check_not_both(data, "validation", "validation_split");
    fit_options(settings);
  });
  checks.run([&] { check_distribute(section(settings, "distribute"), checks); });
  checks.run([&] { make_callbacks(settings, {}); });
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
  read("batch_size_per_replica", 1, options.batch_size);
  read("seed", 0, options.seed);
  if (const Config* shuffle = given(settings, "shuffle")) options.shuffle = shuffle->as_bool();
  if (const Config* split = given(section(settings, "data"), "validation_split")) {
    options.validation_split = split->as_number();
    if (!(options.validation_split >= 0 && options.validation_split < 1)) {
      reject_at(*split,
                fmt::format("expected a fraction from 0 to below 1, got {}", to_string(*split)));
    }
  }
  return options;
}

void anchor_inputs(Config& settings, const std::filesystem::path& folder) {
  anchor(settings, "model", folder, false);
  anchor(settings, "weights", folder, false);
  if (settings.find("data") == nullptr) return;
  anchor(settings["data"], "source", folder, true);
  anchor(settings["data"], "validation", folder, true);
}

std::string path_under(const std::string& path, const std::filesystem::path& folder) {
  return path.find("://") != std::string::npos ? path : (folder / path).string();
}

}  // namespace tahr::recipe
