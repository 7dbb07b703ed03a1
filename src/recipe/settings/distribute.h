#pragma once

#include <tahr/core/config.h>
#include <tahr/strategy/distribute.h>

namespace tahr::recipe {

/// The recipe's `distribute` section, checked.
DistributeOptions distribute_options(const Config& settings);

}  // namespace tahr::recipe
