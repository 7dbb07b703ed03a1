#pragma once

#include <tahr/core/config.h>
#include <tahr/train/history.h>

#include "nn/step/step_graph.h"

namespace tahr::train {

/// All that the loop carries from one step to the next. With the model's state, the strategy's and
/// the callbacks', it is the whole run.
struct LoopState {
  int64_t epoch = 0;
  int64_t batch = 0;  ///< The steps taken in this epoch.
  int64_t steps = 0;

  /// The optimizer's step count when the run began. Orders and random draws follow from it, so a
  /// later fit() goes on as the last one would have.
  int64_t origin = 0;

  // The tally and the time of this epoch so far.
  nn::Tally tally;
  double seconds = 0;
  double learning_rate = 0;

  bool stopped = false;
  History history;
};

Config to_config(const LoopState& state);
LoopState read_loop_state(const Config& config);

Config to_config(const Logs& logs);
Logs read_logs(const Config& config);

}  // namespace tahr::train
