#pragma once

#include <tahr/recipe/recipe.h>

#include <string>
#include <vector>

namespace tahr::recipe {

/// The files that a command or its recipe reads, which none of its outputs may replace.
class InputFiles {
 public:
  InputFiles() = default;
  explicit InputFiles(const Recipe& recipe);

  /// Lets `output` be written if it is the model that is trained, or the file of its weights.
  void train_in_place(const std::string& output);

  /// Throws InputError if writing `output` would replace one of the input files.
  void check_not_replaced_by(const std::string& output) const;

 private:
  struct File {
    std::string path;
    std::string role;  // For messages.
    bool is_trained = false;
  };

  void add(const Config& settings);

  std::vector<File> files_;
  std::vector<std::string> data_;
};

}  // namespace tahr::recipe
