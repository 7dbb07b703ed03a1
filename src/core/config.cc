#include <tahr/core/config.h>

#include <algorithm>
#include <cmath>

#include "core/config_check.h"
#include "core/fail.h"

namespace tahr {
namespace {

[[noreturn]] void reject_kind(const Config& value, std::string_view expected) {
  reject_at(value, fmt::format("expected {}, got {}", expected, to_string(value)));
}

}  // namespace

Config::Config() = default;
Config::Config(bool value) : value_(value) {}
Config::Config(int64_t value) : value_(value) {}
Config::Config(double value) : value_(value) {}
Config::Config(const char* value) : value_(std::string(value)) {}
Config::Config(std::string value) : value_(std::move(value)) {}
Config::Config(List items) : value_(std::move(items)) {}
Config::Config(Map entries) : value_(std::move(entries)) {}
Config::Config(const Config& other) = default;
Config::Config(Config&& other) noexcept = default;
Config::~Config() = default;

// Both assignments allow `other` to be a part of this tree.
Config& Config::operator=(const Config& other) {
  if (this != &other) *this = Config(other);
  return *this;
}

Config& Config::operator=(Config&& other) noexcept {
  Config taken(std::move(other));
  value_ = std::move(taken.value_);
  origin_ = std::move(taken.origin_);
  return *this;
}

bool Config::as_bool() const {
  if (!is_bool()) reject_kind(*this, "true or false");
  return std::get<bool>(value_);
}

int64_t Config::as_int() const {
  if (is_int()) return std::get<int64_t>(value_);
  const double* number = std::get_if<double>(&value_);
  if (number == nullptr || std::floor(*number) != *number || std::abs(*number) > 0x1p53) {
    reject_kind(*this, "a whole number");
  }
  return static_cast<int64_t>(*number);
}

double Config::as_number() const {
  if (!is_number()) reject_kind(*this, "a number");
  return is_int() ? static_cast<double>(std::get<int64_t>(value_)) : std::get<double>(value_);
}

const std::string& Config::as_string() const {
  if (!is_string()) reject_kind(*this, "text");
  return std::get<std::string>(value_);
}

const Config::List& Config::as_list() const {
  if (!is_list()) reject_kind(*this, "a list");
  return std::get<List>(value_);
}

const Config::Map& Config::as_map() const {
  if (!is_map()) reject_kind(*this, "a map of keys and values");
  return std::get<Map>(value_);
}

const Config* Config::find(std::string_view key) const {
  if (is_null()) return nullptr;
  for (const auto& [name, value] : as_map()) {
    if (name == key) return &value;
  }
  return nullptr;
}

const Config& Config::at(std::string_view key) const {
  const Config* value = find(key);
  if (value == nullptr) reject_at(*this, fmt::format("'{}' is missing", key));
  return *value;
}

Config& Config::operator[](std::string_view key) {
  if (is_null()) value_ = Map();
  if (const Config* value = find(key)) return const_cast<Config&>(*value);
  return std::get<Map>(value_).emplace_back(std::string(key), Config()).second;
}

void Config::erase(std::string_view key) {
  if (find(key) == nullptr) return;
  std::erase_if(std::get<Map>(value_), [&](const auto& entry) { return entry.first == key; });
}

bool Config::operator==(const Config& other) const {
  if (is_number() && other.is_number() && is_int() != other.is_int()) {
    return as_number() == other.as_number();
  }
  if (!is_map() || !other.is_map()) return value_ == other.value_;
  return as_map().size() == other.as_map().size() &&
         std::ranges::all_of(as_map(), [&](const auto& entry) {
           const Config* twin = other.find(entry.first);
           return twin != nullptr && *twin == entry.second;
         });
}

std::string to_string(const Config& config) {
  constexpr size_t kLongest = 80;
  if (config.is_null()) return "null";
  if (config.is_bool()) return config.as_bool() ? "true" : "false";
  if (config.is_int()) return std::to_string(config.as_int());
  if (config.is_number()) return fmt::format("{}", config.as_number());
  if (config.is_string()) {
    const std::string& text = config.as_string();
    return fmt::format("'{}{}'", text.substr(0, kLongest), text.size() > kLongest ? "..." : "");
  }
  std::string text;
  const size_t count = config.is_list() ? config.as_list().size() : config.as_map().size();
  for (size_t i = 0; i < count; ++i) {
    if (i > 0) text += ", ";
    if (text.size() > kLongest) {
      text += "...";
      break;
    }
    if (config.is_map()) text += config.as_map()[i].first + ": ";
    text += to_string(config.is_list() ? config.as_list()[i] : config.as_map()[i].second);
  }
  return config.is_list() ? "[" + text + "]" : "{" + text + "}";
}

}  // namespace tahr
