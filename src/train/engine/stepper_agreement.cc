#include <algorithm>
#include <array>
#include <cmath>

#include "core/fail.h"
#include "core/trace.h"
#include "storage/text/json.h"
#include "train/engine/stepper.h"
#include "train/engine/stop_request.h"

namespace tahr::train {

bool Stepper::is_out_of_time() const {
  return options_.time_limit && clock_.seconds() >= *options_.time_limit;
}

bool Stepper::is_checkpoint_overdue(double seconds) const {
  const CheckpointOptions& checkpoints = options_.checkpoints;
  return !checkpoints.folder.empty() && !checkpoints.every && since_saving_.seconds() >= seconds;
}

// An infinite time between checkpoints marks a point at which the run may not be interrupted.
void Stepper::agree(double seconds_between_checkpoints) {
  const bool may_break = seconds_between_checkpoints < INFINITY;
  const bool has_others = group_.size() > 1;
  // The greatest vote wins, so a vote of this number elects the lowest rank that casts it.
  const int64_t reversed_rank = group_.size() - group_.rank();
  std::array<int64_t, 6> votes = {
      state_.stopped ? 1 : 0,
      is_paused_ ? 1 : 0,
      may_break && (is_stop_requested() || is_out_of_time()) ? 1 : 0,
      wants_checkpoint_ || is_checkpoint_overdue(seconds_between_checkpoints) ? 1 : 0,
      has_others && model_state_->scalars_changed() ? reversed_rank : 0,
      has_others && model_state_->variables_changed() ? 1 : 0,
  };
  if (has_others) {
    const trace::Span span(trace::Kind::Waiting, "agree with the others");
    group_.maximum(votes);
  }
  const auto [stop, pause, interrupt, checkpoint, scalars_from, variables_changed] = votes;
  state_.stopped = stop != 0;
  is_paused_ = pause != 0;
  is_interrupted_ |= interrupt != 0;
  wants_checkpoint_ = checkpoint != 0;
  if (scalars_from > 0) model_state_->broadcast_numbers(group_, group_.size() - scalars_from);
  if (variables_changed != 0) model_state_->share_changed_variables(group_);
  if (has_others) model_state_->mark();
}

// A value that the processes log differently becomes the mean of those that log it.
void Stepper::agree_on_logs(Logs& logs) {
  if (group_.size() == 1) return;
  const std::string own = storage::to_json(to_config(logs), {.python_numbers = true});
  // Usually all the logs are equal, which the greatest and the least of their hashes show cheaply.
  const auto hash = static_cast<int64_t>(std::hash<std::string>()(own) >> 1);
  std::array extremes = {hash, -hash};
  group_.maximum(extremes);
  if (extremes[0] == -extremes[1]) return;

  Logs means;
  Logs counts;
  for (const std::string& text : group_.all_gather(own)) {
    for (const auto& [name, value] : train::read_logs(storage::parse_json(text, "the logs"))) {
      means[name] += (value - means[name]) / ++counts[name];
    }
  }
  logs = std::move(means);
}

RunParts Stepper::parts() {
  return {model_, *model_state_, *program_->trainer, state_, options_.callbacks, group_};
}

void Stepper::save_checkpoint() {
  catch_up();
  wants_checkpoint_ = false;
  const CheckpointOptions& checkpoints = options_.checkpoints;
  if (checkpoints.folder.empty()) return;
  const trace::LongSpan span("checkpoint");
  average_weights();
  if (guard_) guard_->check_weights(state_.steps);
  const CheckpointData data = capture(parts(), identity_);
  is_saved_ = true;
  if (group_.leads()) {
    const collective::Group::BusyScope saving(group_);
    try {
      const std::filesystem::path file =
          write_checkpoint(checkpoints.folder, state_.steps, data, checkpoints.keep);
      if (is_interrupted_ && options_.verbose) {
        print_message(
            fmt::format("Saved the run after step {} in {}", state_.steps, file.string()));
      }
    } catch (const Error& error) {
      // The run itself is not lost, and the disk may have room again at the next try.
      if (is_interrupted_) fail("the run was told to stop, but cannot be saved: {}", error.what());
      print_warning(
          fmt::format("cannot save a checkpoint, so the one before stays: {}", error.what()));
    }
  }
  group_.barrier();  // No process may exit before the save is complete.
  since_saving_ = {};
}

}  // namespace tahr::train
