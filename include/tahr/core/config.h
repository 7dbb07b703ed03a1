#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace tahr {

/// A JSON-like tree of settings. Recipes, Keras configs and C++ options all pass through it.
/// Maps keep their order. A failed look-up or conversion throws InputError, naming origin().
class Config {
 public:
  using List = std::vector<Config>;
  using Map = std::vector<std::pair<std::string, Config>>;

  Config();
  Config(bool value);
  Config(int64_t value);
  template <std::integral Integer>
  Config(Integer value) : Config(static_cast<int64_t>(value)) {}
  Config(double value);
  Config(const char* value);
  Config(std::string value);
  Config(List items);
  Config(Map entries);

  // Out of line, so that no user of this header compiles the recursive variant's members.
  Config(const Config& other);
  Config(Config&& other) noexcept;
  Config& operator=(const Config& other);
  Config& operator=(Config&& other) noexcept;
  ~Config();

  bool is_null() const { return std::holds_alternative<std::monostate>(value_); }
  bool is_bool() const { return std::holds_alternative<bool>(value_); }
  bool is_int() const { return std::holds_alternative<int64_t>(value_); }
  bool is_number() const { return is_int() || std::holds_alternative<double>(value_); }
  bool is_string() const { return std::holds_alternative<std::string>(value_); }
  bool is_list() const { return std::holds_alternative<List>(value_); }
  bool is_map() const { return std::holds_alternative<Map>(value_); }

  bool as_bool() const;
  int64_t as_int() const;  ///< Also takes a whole number written as 3.0.
  double as_number() const;
  const std::string& as_string() const;
  const List& as_list() const;
  const Map& as_map() const;

  /// The entry of a map; null if it is missing or this is null.
  const Config* find(std::string_view key) const;
  const Config& at(std::string_view key) const;

  /// Adds the entry if it is missing. A null Config becomes a map.
  Config& operator[](std::string_view key);
  void erase(std::string_view key);

  /// Where the value was written, such as "train.yaml:12: epochs". May be empty.
  const std::string& origin() const { return origin_; }
  void set_origin(std::string origin) { origin_ = std::move(origin); }

  /// Compares values, not origins or the order of keys; 1 equals 1.0.
  bool operator==(const Config& other) const;

 private:
  std::variant<std::monostate, bool, int64_t, double, std::string, List, Map> value_;
  std::string origin_;
};

/// A short rendering for messages.
std::string to_string(const Config& config);

}  // namespace tahr
