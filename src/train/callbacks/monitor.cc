#include "train/callbacks/monitor.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "core/config_check.h"
#include "core/fail.h"

namespace tahr::train {
namespace {

bool contains(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

std::string in_lower_case(std::string name) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return name;
}

// A logged name ends with what it measures. "val_" and an output's name may come before that, and a
// number that tells duplicates apart may follow.
bool measures(const std::string& logged, std::initializer_list<std::string_view> kinds) {
  const std::string name =
      in_lower_case(logged.substr(0, logged.find_last_not_of("_0123456789") + 1));
  return std::ranges::any_of(kinds, [&](std::string_view kind) { return name.ends_with(kind); });
}

}  // namespace

std::string logged_name(const std::string& name, const std::vector<std::string>& logged,
                        std::string_view owner) {
  if (contains(logged, name)) return name;
  if (name.ends_with("acc") && contains(logged, name + "uracy")) return name + "uracy";
  const auto alike = std::ranges::find(logged, in_lower_case(name), in_lower_case);
  if (alike != logged.end()) return *alike;
  if (name.starts_with("val_") && !contains(logged, "val_loss")) {
    reject(
        "{}: '{}' is not logged: it needs validation data or a validation split, and exists "
        "only at an epoch's end",
        owner, name);
  }
  reject("{}: '{}' is not logged{}", owner, name, suggest(name, {logged.begin(), logged.end()}));
}

Monitor::Monitor(std::string owner, std::string name, std::string mode, double min_delta)
    : owner_(std::move(owner)),
      name_(std::move(name)),
      mode_(std::move(mode)),
      min_delta_(std::abs(min_delta)) {
  if (mode_ != "auto" && mode_ != "min" && mode_ != "max") {
    reject("{}: mode must be auto, min or max, got '{}'", owner_, mode_);
  }
}

void Monitor::bind(const std::vector<std::string>& logged) {
  name_ = logged_name(name_, logged, owner_);
  if (mode_ != "auto") return;
  if (measures(name_, {"loss", "error", "mse", "mae", "mape", "msle", "crossentropy", "divergence",
                       "kld", "hinge", "huber", "cosh", "poisson"})) {
    mode_ = "min";
  } else if (measures(name_, {"accuracy", "acc", "auc", "precision", "recall", "sensitivity",
                              "specificity", "f1_score", "f1score", "beta_score", "r2_score",
                              "r2score", "iou", "io_u"})) {
    mode_ = "max";
  } else {
    reject("{}: cannot tell whether '{}' should rise or fall; set mode to max or min", owner_,
           name_);
  }
}

bool Monitor::beats(double value, std::optional<double> reference) const {
  if (!reference) return true;
  return mode_ == "min" ? value + min_delta_ < *reference : value - min_delta_ > *reference;
}

void check_not_negative(std::string_view owner, std::string_view option, double value) {
  if (!(value >= 0)) reject("{}: {} must be at least 0, got {}", owner, option, value);
}

}  // namespace tahr::train
