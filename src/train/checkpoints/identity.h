#pragma once

#include <tahr/train/fit.h>

#include <string>

#include "collective/group.h"

// What decides a run's result, for telling whether two are the same run.

namespace tahr::train {

/// `options` must be resolved. An identity leaves out how long the run goes on, and where it is
/// placed.
Config identify(const FitOptions& options);
Config identify(const Model& model, const Dataset& rows, const Dataset& validation,
                const FitOptions& options);

/// What the processes must have in common to share out an evaluation or a prediction.
Config identify_scoring(const Model& model, const Dataset& rows, int64_t batch_size);

/// The optimizer's identity, with its present scalars.
Config identify_optimizer(const Model& model);

/// Throws InputError, naming what differs, unless all the processes give the same identity.
void check_processes_agree(collective::Group& group, const Config& own);

/// Throws InputError, naming what differs, unless the run's identity is that of the checkpoint in
/// `file`.
void check_unchanged(const Config& saved, const Config& now, const std::string& file);

}  // namespace tahr::train
