#pragma once

#include <tahr/core/config.h>
#include <tahr/strategy/distribute.h>

namespace tahr::strategy {

inline constexpr int64_t kMostReplicas = 16384;
inline constexpr int64_t kMostAccumulated = 1 << 20;

/// The options, with aliases replaced by Tahr's names. Throws InputError for an unknown name, a
/// number out of range, or a setting that the strategy cannot follow.
DistributeOptions checked(DistributeOptions options);

/// The options that the chosen strategy reads.
Config to_config(const DistributeOptions& options);

/// What the rate is multiplied by, `epochs` into the run: its scaling and its warm-up.
double rate_factor(const DistributeOptions& options, double epochs);

}  // namespace tahr::strategy
