#pragma once

#include <tahr/train/fit.h>

#include <optional>

#include "strategy/strategy.h"
#include "train/checkpoints/checkpoint_files.h"
#include "train/engine/loop_state.h"
#include "train/engine/model_state.h"

// Captures a run in progress as a checkpoint, and restores it. Every process must make each call;
// only the leader touches a file.

namespace tahr::train {

struct RunParts {
  const Model& model;
  ModelState& model_state;
  strategy::Strategy& strategy;
  LoopState& loop;
  const std::vector<CallbackPtr>& callbacks;
  collective::Group& group;
};

/// The checkpoint to resume from, if any. Only the leader's result has the replicas' copies.
std::optional<CheckpointData> open_checkpoint(const CheckpointOptions& options,
                                              collective::Group& group);

/// The replicas' weights must have been averaged. The result is complete only on the leader, and
/// shares the model's memory.
CheckpointData capture(const RunParts& run, const Config& identity);

/// The states of the callbacks that keep one. Their arrays follow the model's `variables` tensors.
std::vector<CallbackState> callback_states(const CheckpointData& checkpoint, size_t variables);

void restore(const RunParts& run, const CheckpointData& checkpoint, Training& training);

}  // namespace tahr::train
