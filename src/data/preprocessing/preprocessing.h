#pragma once

#include <tahr/core/config.h>
#include <tahr/data/load.h>

#include <string_view>
#include <vector>

// A model's saved preprocessing, and the rows that it is for.

namespace tahr::data {

/// The list under `key`, if there is one. Throws InputError for a number that is not finite.
std::vector<double> numbers_in(const Config& settings, std::string_view key);

/// The rows after the normalize, scale, offset and standardize of `preprocessing`.
Dataset with_arithmetic(Dataset rows, const Config& preprocessing);

/// The same rows, whose targets are their inputs, as an autoencoder needs them.
Dataset with_input_as_target(const Dataset& rows);

/// Notes in each part how it was read, for fit() to give to the model.
void record_preprocessing(DatasetParts& parts);

}  // namespace tahr::data
