#pragma once

#include <tahr/data/load.h>

namespace tahr::data {

/// The rows of `keras.datasets.imdb.load_data`, in its order; then reversed, cut and padded.
DatasetParts load_imdb(const DataOptions& options);

}  // namespace tahr::data
