#pragma once

#include <tahr/core/config.h>
#include <tahr/strategy/distribute.h>

namespace tahr::recipe {

/// The recipe's `distribute` section, checked.
DistributeOptions distribute_options(const Config& settings);

/// The settings that shape the result and that fit() cannot see for itself.
Config settings_behind_result(const Config& settings);

}  // namespace tahr::recipe
