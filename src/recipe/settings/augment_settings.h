#pragma once

#include <tahr/core/config.h>
#include <tahr/data/augment.h>

#include <optional>

#include "data/augment/standardize.h"

namespace tahr::recipe {

/// A recipe's `augment`, which has the arguments of Keras's ImageDataGenerator.
struct AugmentSettings {
  std::optional<Augmentation> random;  ///< Nothing if no key asks for a random change.
  const Config* rescale = nullptr;

  data::Standardization steps;  ///< Lacks `mean` and `stddev`, which the next two flags ask for.
  bool featurewise_center = false;
  bool featurewise_std_normalization = false;

  bool standardizes() const { return steps.samplewise_center || featurewise_center; }
};

/// Reads `augment` from the whole recipe. Throws InputError with the line of a wrong key or value.
AugmentSettings read_augment(const Config& settings);

}  // namespace tahr::recipe
