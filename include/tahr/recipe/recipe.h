#pragma once

#include <tahr/core/config.h>

#include <string>
#include <string_view>

namespace tahr {

/// The settings of a run: model, data, optimizer, callbacks. They are checked when they are used.
class Recipe {
 public:
  /// `name` starts the name of the run folder. Input paths are relative to the current folder.
  explicit Recipe(Config settings, std::string name = "run");

  /// Reads a YAML recipe, whose input paths are relative to its own folder. A Keras file, told by
  /// its content, gives the recipe {model: source}, and a table gives {data: source}, for which
  /// run() chooses a model.
  static Recipe load(const std::string& source);

  /// Replaces one setting, by its dotted path: "data.maxlen", "model.layers.0.Dense.units". Null
  /// unsets it. A conflicting setting is unset too, as `batch_size_per_replica` is by `batch_size`.
  void set(std::string_view key, Config value);

  /// As set(), with the value written in YAML. Messages about it start with `origin`.
  void set_yaml(std::string_view key, std::string_view yaml, const std::string& origin);

  const Config& settings() const { return settings_; }
  const std::string& name() const { return name_; }

  /// The recipe's YAML file, if it has one, and its settings before any was replaced. No output of
  /// a command may overwrite that file, or a file that those settings name.
  const std::string& file() const { return file_; }
  const Config& first_settings() const { return first_settings_; }

 private:
  Config settings_;
  Config first_settings_;
  std::string file_;
  std::string name_;
};

}  // namespace tahr
