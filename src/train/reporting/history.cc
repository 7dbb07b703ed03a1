#include <tahr/train/history.h>

#include <cmath>

#include "core/config_check.h"
#include "core/fail.h"

namespace tahr {

const double* Logs::find(std::string_view name) const {
  for (const auto& [key, value] : entries_) {
    if (key == name) return &value;
  }
  return nullptr;
}

double Logs::at(std::string_view name) const {
  if (const double* value = find(name)) return *value;
  std::vector<std::string_view> names;
  names.reserve(entries_.size());
  for (const auto& [key, value] : entries_) names.push_back(key);
  reject("'{}' is not logged{}", name, suggest(name, names));
}

double& Logs::operator[](std::string_view name) {
  for (auto& [key, value] : entries_) {
    if (key == name) return value;
  }
  return entries_.emplace_back(name, 0).second;
}

std::string to_string(const Logs& logs) {
  std::string text;
  for (const auto& [name, value] : logs) {
    const bool plain = value == 0 || (std::abs(value) > 0.999e-3 && std::abs(value) < 1e6);
    text.append(text.empty() ? "" : " - ").append(name);
    text += plain ? fmt::format(": {:.4f}", value) : fmt::format(": {:.4e}", value);
  }
  return text;
}

std::vector<double> History::operator[](std::string_view name) const {
  std::vector<double> values;
  values.reserve(epochs.size());
  for (const Epoch& epoch : epochs) values.push_back(epoch.logs.at(name));
  return values;
}

}  // namespace tahr
