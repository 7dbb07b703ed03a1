#include "train/callbacks/monitor.h"

#include <algorithm>
#include <cmath>

#include "core/config_check.h"
#include "core/fail.h"

namespace tahr::train {
namespace {

bool contains(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

// A name ends with what it measures, after "val_" and an output's name.
bool measures(std::string_view name, std::initializer_list<std::string_view> kinds) {
  return std::ranges::any_of(kinds, [&](std::string_view kind) { return name.ends_with(kind); });
}

}  // namespace

std::string logged_name(const std::string& name, const std::vector<std::string>& logged,
                        std::string_view owner) {
  if (contains(logged, name)) return name;
  if (name.ends_with("acc") && contains(logged, name + "uracy")) return name + "uracy";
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
  if (measures(name_, {"loss", "error", "mse", "mae", "crossentropy"})) {
    mode_ = "min";
  } else if (measures(name_, {"accuracy", "acc"})) {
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
