#pragma once

#include <tahr/data/load.h>

#include "data/purpose.h"

namespace tahr::data {

inline bool needs_statistics(const Purpose& purpose, const DataOptions& options) {
  return options.normalize && options.mean.empty() && purpose.learns();
}

/// Sets `mean` and `stddev` for each place on the input's last axis, as Keras's Normalization
/// does. A feature that never varies gets a stddev of 1.
void measure_features(const Dataset& rows, DataOptions& options);

/// The input becomes (value - mean) / stddev. The statistics repeat along a row that has more
/// values.
Dataset normalized(const Dataset& rows, const DataOptions& options);

}  // namespace tahr::data
