#pragma once

#include <tahr/core/config.h>
#include <tahr/train/history.h>

#include <optional>
#include <string>
#include <vector>

namespace tahr::train {

/// The name in `logged` that `name` stands for: itself, or "accuracy" for "acc".
/// Otherwise throws InputError, starting with `owner`.
std::string logged_name(const std::string& name, const std::vector<std::string>& logged,
                        std::string_view owner);

/// One logged number that a callback watches, and which way is better.
class Monitor {
 public:
  Monitor(std::string owner, std::string name, std::string mode, double min_delta = 0);

  /// Throws InputError unless the name is logged and its direction is known.
  void bind(const std::vector<std::string>& logged);

  const std::string& name() const { return name_; }
  double read(const Logs& logs) const { return logs.at(name_); }

  /// Whether `value` is better than `reference` by more than min_delta. Anything beats a missing
  /// reference.
  bool beats(double value, std::optional<double> reference) const;

 private:
  std::string owner_;
  std::string name_;
  std::string mode_;
  double min_delta_;
};

/// A best value so far, as a checkpoint holds it.
inline Config save_best(std::optional<double> best) { return best ? Config(*best) : Config(); }
inline std::optional<double> load_best(const Config& best) {
  return best.is_null() ? std::nullopt : std::optional(best.as_number());
}

void check_not_negative(std::string_view owner, std::string_view option, double value);

}  // namespace tahr::train
