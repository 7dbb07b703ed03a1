#pragma once

#include <tahr/core/config.h>
#include <tahr/data/load.h>
#include <tahr/nn/model.h>

#include "data/purpose.h"

// Between a recipe's `data`, the preprocessing that is saved with a model, and DataOptions.

namespace tahr::recipe {

/// `saved`, with what `data` sets or unsets.
Config merged_preprocessing(const Config& data, Config saved, bool trains);

/// The options in a recipe's `data`.
DataOptions read_data_options(const Config& settings);

/// The options in a model's preprocessing.
DataOptions saved_data_options(Config preprocessing);

data::ModelFacts facts_of(const Model& model);

/// The preprocessing, with a vocabulary or any other long list replaced by its length.
Config abridged(Config preprocessing);

}  // namespace tahr::recipe
