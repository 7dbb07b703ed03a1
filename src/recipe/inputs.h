#pragma once

#include <tahr/core/config.h>
#include <tahr/data/load.h>
#include <tahr/nn/model.h>

#include <string>

// From a recipe's settings to its model and its data.

namespace tahr::recipe {

/// Checks the whole recipe, then gives the model its weights and compile options. What the recipe
/// sets replaces what a file holds. The same settings always give the same weights.
Model build_model(const Config& settings);

/// Throws InputError unless the model has a loss, saying how to give it one.
void check_has_loss(const Config& settings, const Model& model);

struct Data {
  DatasetParts parts;
  Dataset validation;  ///< What `data.validation` names, if anything.
};

/// Preprocesses as the recipe says, or else as the model was saved, and records that in the model.
Data load_data(const Config& settings, Model& model, bool with_validation);

void warn_of_raw_pixels(const Dataset& dataset, const Model& model);

}  // namespace tahr::recipe
