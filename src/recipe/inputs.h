#pragma once

#include <tahr/core/config.h>
#include <tahr/data/load.h>
#include <tahr/nn/model.h>

#include <string>
#include <vector>

#include "nn/step/step_graph.h"

// Turns a recipe's settings into its model and its data.

namespace tahr::recipe {

/// What holds where a recipe is silent. A run keeps those that it began with, and its checkpoints
/// record their number.
enum class Defaults {
  /// Weights bring only what was learned from data, and Pretrained brings nothing. Only class
  /// folders are stratified, and a new class folder has all the classes numbered anew.
  First = 1,
  Second = 2,  ///< `normalize` leaves a table's label as it is.
  Current = 3,
};

/// Checks the whole recipe, then gives the model its weights and compile options. What the recipe
/// sets replaces what a file holds. The same settings always give the same weights.
Model build_model(const Config& settings, Defaults defaults = Defaults::Current);

/// Builds the model again, with the input and the preprocessing that load_data() has given to
/// `model`.
Model build_again(const Config& settings, Defaults defaults, const Model& model);

/// The shape of a row of the recipe's data, or of that which its `weights` were trained on.
Shape input_for_data(const Config& settings);

/// As build_model(), but all of its weights must come from files.
Model trained_model(const Config& settings);

/// As trained_model(), with the preprocessing that a prediction from this recipe would apply.
Model model_to_export(const Config& settings);

/// Throws InputError, with the remedy, if the model lacks a loss or a file brought something
/// unsupported that `mode` needs.
void check_compiled(const Config& settings, const Model& model, nn::Mode mode);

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

}  // namespace tahr::recipe
