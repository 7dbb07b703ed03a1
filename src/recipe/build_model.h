#pragma once

#include <tahr/core/config.h>
#include <tahr/nn/model.h>

#include <string_view>

#include "nn/step/step_graph.h"

// Turns a recipe's settings into its model.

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

/// As build_model(), but prints no notes. `input` is the shape of a row, for a model that
/// follows_data(). If it is empty, the data is read to find it.
Model build_with_input(const Config& settings, Defaults defaults, const Shape& input);

/// Builds the model again, with the input and the preprocessing that load_data() has given to
/// `model`.
Model build_again(const Config& settings, Defaults defaults, const Model& model);

/// As build_model(), but all of its weights must come from files.
Model trained_model(const Config& settings);

/// Throws InputError, with the remedy, if the model lacks a loss or a file brought something
/// unsupported that `mode` needs.
void check_compiled(const Config& settings, const Model& model, nn::Mode mode);

/// Whether the recipe's model states no input, and so takes the shape of its data.
bool follows_data(const Config& settings);

/// The options of the first layer of a recipe's `model`, if it is of that class.
const Config* first_layer(const Config& model, std::string_view class_name);

}  // namespace tahr::recipe
