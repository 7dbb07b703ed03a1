#pragma once

#include <tahr/core/config.h>

#include <optional>

namespace tahr::formats {

/// Today's config of a model, in a form that Keras 2 and Keras 3 both read from HDF5, and alike.
/// None if there is no such form. Its old gates are Gates::ClippedRelu.
std::optional<Config> downgrade_model(const Config& model);

/// False if its class or one of its options came with Keras 3.
bool is_keras2_optimizer(const Config& optimizer);

/// In the form from before Keras 2.11, if it had this optimizer. tf-keras takes a newer form only
/// with a flag that Keras 3 refused until 3.16.
std::optional<Config> downgrade_optimizer(const Config& optimizer);

}  // namespace tahr::formats
