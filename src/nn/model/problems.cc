#include "nn/model/problems.h"

#include <algorithm>

#include "core/fail.h"
#include "nn/errors.h"

namespace tahr::nn {

void Problems::add(const std::string& origin, const std::string& message) {
  std::string line = origin.empty() ? message : origin + ": " + message;
  // Names come from files, and must not reach a terminal as commands.
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' '; }, ' ');
  if (lines_.empty() || lines_.back() != line) lines_.push_back(std::move(line));
}

void Problems::attempt(const std::string& origin, const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    add(origin, error.what());
  }
}

void Problems::raise() const {
  if (lines_.empty()) return;
  if (lines_.size() == 1) throw InputError(lines_[0]);
  std::string list;
  for (const std::string& line : lines_) list.append("\n  ").append(line);
  throw ProblemList(fmt::format("{} problems:{}", lines_.size(), list), lines_);
}

}  // namespace tahr::nn
