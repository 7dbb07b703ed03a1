#pragma once

#include <tahr/data/dataset.h>
#include <tahr/nn/model.h>

// Applies a model's preprocessing to rows, wherever they come from.

namespace tahr::train {

/// The rows with the model's scaling applied, unless they are scaled already. Throws InputError if
/// load_dataset() read them otherwise than the model's training data.
Dataset prepared_for(const Model& model, const Dataset& rows);

/// Before training: the model takes on what load_dataset() did to the rows.
void learn_preprocessing(Model& model, const Dataset& rows);

/// Throws InputError if the model's scaling hides the padding of the `prepared` rows from a Masking
/// layer.
void check_padding_is_kept(const Model& model, const Dataset& prepared);

}  // namespace tahr::train
