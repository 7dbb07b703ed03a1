#pragma once

#include <tahr/core/config.h>

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace tahr::nn {

/// A class and its options, from any of the three ways to write one: "Dense",
/// {Dense: {units: 1}}, or Keras's {class_name: "Dense", config: {units: 1}}.
struct Spec {
  /// Throws InputError if `config` has none of the three forms.
  static Spec parse(const Config& config);

  std::string name;
  Config options;  ///< A map, or null.
  std::string origin;
  bool bare = false;        ///< Only a name was written.
  bool from_keras = false;  ///< Written Keras's way.
  bool custom = false;      ///< A class of the user's, whatever its name.

  /// Whether this is Keras's `class_name`, in any letter case and with or without underscores.
  bool is(std::string_view class_name) const;

  /// Throws InputError, saying that there is no such `kind` among `known`.
  [[noreturn]] void reject_name(std::string_view kind,
                                const std::vector<std::string_view>& known) const;
};

/// The row of `table` whose `name` the spec has.
template <typename Table>
const auto& find_named(const Table& table, const Spec& spec, std::string_view kind) {
  std::vector<std::string_view> known;
  for (const auto& row : table) {
    if (spec.is(row.name)) return row;
    known.push_back(row.name);
  }
  spec.reject_name(kind, known);
}

/// As a Keras file holds an object. `module` is such as "keras.layers".
Config keras_spec(std::string_view module, std::string_view class_name, Config options);

/// Keras's rule, oddities included: "MaxPooling2D" is "max_pooling2d", and "ReLU" is "re_lu".
std::string snake_case(std::string_view class_name);

/// Hands out "dense", "dense_1", "dense_2".
class UniqueNames {
 public:
  /// False if the name is already taken.
  bool reserve(const std::string& name) { return taken_.insert(name).second; }
  std::string next(const std::string& stem);

 private:
  std::set<std::string> taken_;
  std::map<std::string, int> next_suffix_;
};

}  // namespace tahr::nn
