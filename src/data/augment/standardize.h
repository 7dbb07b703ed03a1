#pragma once

#include <tahr/core/config.h>
#include <tahr/data/dataset.h>

#include <optional>
#include <vector>

namespace tahr::data {

/// The steps of ImageDataGenerator that are not random, and so apply to every use of the model.
struct Standardization {
  bool samplewise_center = false;
  bool samplewise_std_normalization = false;

  /// One for each channel, or none. They apply after the two steps above.
  std::vector<double> mean, stddev;

  std::optional<bool> channels_first;  ///< By default the shape tells.
};

/// Converts to and from the entry "standardize" of a model's preprocessing.
Config to_config(const Standardization& steps);
Standardization standardization_in(const Config& saved);

/// Sets `mean` and `stddev` to those of the first input, channel by channel.
void learn_channels(const Dataset& dataset, Standardization& steps);

/// The same rows, with the first input standardized.
Dataset standardized(const Dataset& dataset, const Standardization& steps);

}  // namespace tahr::data
