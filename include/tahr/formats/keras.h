#pragma once

#include <tahr/nn/model.h>

#include <string>

// Keras 3's files. They are told by their content, and never left half written.

namespace tahr {

/// Writes a .keras file: the layers, weights, compile options, optimizer state and preprocessing.
void save(const Model& model, const std::string& path);

/// Reads a .keras file. Throws InputError, listing every unsupported layer and option. An
/// unsupported optimizer, loss or metric is refused only when it is needed.
Model load_model(const std::string& path);

/// Writes a .weights.h5 file, with the optimizer's state if the model has an optimizer.
void save_weights(const Model& model, const std::string& path);

/// Reads the weights of a .weights.h5 or .keras file, and its optimizer state if that fits the
/// model's optimizer. Changes nothing unless all of the weights fit.
void load_weights(Model& model, const std::string& path);

}  // namespace tahr
