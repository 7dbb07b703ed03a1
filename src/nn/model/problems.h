#pragma once

#include <functional>
#include <string>
#include <vector>

namespace tahr::nn {

/// Collects what is wrong with a model, so that its author learns all of it at once.
class Problems {
 public:
  /// `origin`, which may be empty, is a file's name or a place in it.
  void add(const std::string& origin, const std::string& message);

  /// Runs `action`, and adds any InputError that it throws.
  void attempt(const std::string& origin, const std::function<void()>& action);

  bool empty() const { return lines_.empty(); }
  const std::vector<std::string>& lines() const { return lines_; }

  /// Throws InputError if there are any problems: one line for a single problem, else a list.
  void raise() const;

 private:
  std::vector<std::string> lines_;
};

}  // namespace tahr::nn
