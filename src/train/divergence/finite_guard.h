#pragma once

#include <tahr/nn/model.h>

#include <deque>
#include <optional>
#include <string>

#include "train/divergence/backup.h"

namespace tahr::train {

/// Ends a run whose numbers are no longer finite, and leaves it finite weights. Steps update in
/// place, so it keeps a copy of what they change: for a small model after every step, and for a
/// large one less often.
class FiniteGuard {
 public:
  /// `steps` is how many the run has taken. A device's variables are costly to read, so they are
  /// copied less often.
  FiniteGuard(Model model, int64_t steps, bool is_on_device);
  FiniteGuard(const FiniteGuard&) = delete;
  FiniteGuard& operator=(const FiniteGuard&) = delete;

  /// Both checks throw Error. `loss` is the mean over an epoch so far; `step` and `epoch` count
  /// from 1.
  void check_loss(double loss, std::string_view name, int64_t step, int64_t epoch);
  void check_weights(int64_t steps);

  /// Calls check_weights() if a copy is due.
  void after_step(int64_t steps) {
    if (steps - kept_steps_ >= interval_) check_weights(steps);
  }

 private:
  bool are_weights_finite() const;
  void note_first_weights();
  bool has_diverged() const;
  [[noreturn]] void give_up(const std::string& what);

  Model model_;
  std::deque<Backup> backups_;
  int64_t kept_steps_;
  int64_t interval_ = 1;
  std::optional<float> first_largest_;
  std::optional<double> first_loss_;
  double last_loss_ = 0;
};

}  // namespace tahr::train
