#pragma once

#include <tahr/core/config.h>
#include <tahr/data/load.h>
#include <tahr/nn/model.h>

#include "recipe/load_data.h"

// What a recipe says about images, and what of it is saved with the model as its preprocessing.

namespace tahr::recipe {

/// Checks `augment` and the keys of `data` that are for images.
void check_image_settings(const Config& settings);

/// The image options of `data` alone: what the user asked for.
ImageOptions read_image_options(const Config& data);

/// Adds what the recipe sets, and removes what it unsets.
void merge_image_settings(const Config& settings, Config& preprocessing);

/// The image options for files that are to reach this model.
ImageOptions image_options(const Config& data, const Config& preprocessing, const Model& model,
                           int threads);

/// For DataOptions::train_transform. Empty if the recipe asks for no random change.
std::function<Dataset(const Dataset&)> augmentation_of(const Config& settings);

/// Applies the samplewise and featurewise steps to every part. In training, the steps of `augment`
/// replace the saved ones, and their statistics come from the rows that are not held out.
void standardize_images(const Config& settings, bool trains, Config& preprocessing, Data& loaded);

}  // namespace tahr::recipe
