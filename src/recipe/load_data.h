#pragma once

#include <tahr/core/config.h>
#include <tahr/data/load.h>
#include <tahr/nn/model.h>

#include <string>
#include <vector>

#include "recipe/build_model.h"

// Turns a recipe's settings into its data, and the preprocessing of its model.

namespace tahr::recipe {

struct Data {
  DatasetParts parts;
  Dataset validation;  ///< What `data.validation` names, if anything.
};

/// Preprocesses as the recipe says, or else as the model was saved, and records that in the model.
/// Unless it trains, it may read only the part that is scored. A model that states no input is
/// built anew if the training rows turn out to give another width.
Data load_data(const Config& settings, Model& model, nn::Mode mode, int threads = 0,
               Defaults defaults = Defaults::Current);

/// A row of tokens for each text, by the vocabulary that was saved with the model.
Dataset load_texts(const Config& settings, const Model& model,
                   const std::vector<std::string>& texts);

void warn_of_raw_pixels(const Dataset& dataset, const Model& model);

/// The shape of a row of the recipe's data, or of that which its `weights` were trained on.
Shape input_for_data(const Config& settings);

/// As trained_model(), with the preprocessing that a prediction from this recipe would apply.
Model model_to_export(const Config& settings);

}  // namespace tahr::recipe
