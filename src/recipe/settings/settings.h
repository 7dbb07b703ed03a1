#pragma once

#include <tahr/core/config.h>
#include <tahr/core/error.h>
#include <tahr/recipe/run.h>
#include <tahr/train/fit.h>

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "core/config_check.h"

// Reading a recipe's keys.

namespace tahr::recipe {

inline constexpr int kRecipeVersion = 1;

/// The setting; null if it is missing or set to null.
const Config* given(const Config& map, std::string_view key);

/// The map under `key`, or an empty Config.
const Config& section(const Config& settings, std::string_view key);

Config with_origin(Config value, std::string origin);

/// A whole number of at least `lowest`.
int64_t as_count(const Config& value, int64_t lowest);
double as_finite(const Config& value);
double as_rate(const Config& value);

/// Returns what `action` does. An InputError that it throws is reported where `value` was written.
template <typename Action>
auto reported_at(const Config& value, const Action& action) {
  try {
    return action();
  } catch (const InputError& error) {
    reject_at(value, error.what());
  }
}

/// Gathers the InputErrors of several checks, so that all are reported at once.
class Checks {
 public:
  void run(const std::function<void()>& action);
  void throw_if_failed() const;

 private:
  std::string text_;
};

/// Checks all but the model and its compile options, and touches no file.
void check_settings(const Config& settings);

/// The recipe's FitOptions, without validation data and callbacks.
FitOptions fit_options(const Config& settings);

InferenceOptions inference_options(const Config& settings, const RunOptions& options);

/// Puts `folder` before each relative input path: the model's, the weights' and the data's.
void anchor_inputs(Config& settings, const std::filesystem::path& folder);

/// `path` with `folder` before it, unless it is absolute or a URL.
std::string path_under(const std::string& path, const std::filesystem::path& folder);

}  // namespace tahr::recipe
