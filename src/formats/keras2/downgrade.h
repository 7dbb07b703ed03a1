#pragma once

#include <tahr/core/config.h>

#include <optional>

namespace tahr::formats {

/// Today's config of a model, in a form that Keras 2 and Keras 3 both read from HDF5, and alike.
/// None if there is no such form. Gates with the old hard sigmoid become Gates::ClippedRelu.
std::optional<Config> downgrade_model(const Config& model);

/// False if the optimizer's class or one of its options came with Keras 3.
bool is_keras2_optimizer(const Config& optimizer);

/// The optimizer's config in the form from before Keras 2.11, if Keras had it then. tf-keras takes
/// a newer form only with a flag that Keras 3 refused until 3.16.
std::optional<Config> downgrade_optimizer(const Config& optimizer);

}  // namespace tahr::formats
