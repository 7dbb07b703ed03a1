#pragma once

#include <tahr/train/fit.h>

#include <memory>

#include "backend/backend.h"
#include "collective/world.h"

// The back end that a call's options ask for. Every process of the group must call these.

namespace tahr::train {

/// These throw InputError, with a remedy, if the back end is not available.
std::unique_ptr<backend::Backend> open_backend(const Model& model, const FitOptions& options);
std::unique_ptr<backend::Backend> open_backend(const Model& model, const InferenceOptions& options,
                                               collective::Group& group = collective::world());

/// The devices of all the processes. The CPU counts as one device for each process.
int64_t count_devices(const backend::Backend& backend);

}  // namespace tahr::train
