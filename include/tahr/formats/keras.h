#pragma once

#include <tahr/nn/model.h>

#include <optional>
#include <string>

// The files of Keras 2.0 to 3. A file's format is detected from its content, and no file is left
// half written. Each holds the model's preprocessing, which is read with the weights.

namespace tahr {

/// Writes a .keras file: the layers, weights, compile options and optimizer state.
void save(const Model& model, const std::string& path);

/// Writes the whole model as one HDF5 file, as Keras 2 did.
void save_legacy(const Model& model, const std::string& path);

/// Reads a .keras file, a whole model in HDF5, or an architecture in JSON, which has no weights.
/// Throws InputError, listing every unsupported layer and option. An unsupported optimizer, loss or
/// metric is refused only when it is needed.
Model load_model(const std::string& path);

/// Writes a .weights.h5 file, with the optimizer's state if the model has an optimizer.
void save_weights(const Model& model, const std::string& path);

/// Writes the weights alone, as Keras 2 did.
void save_legacy_weights(const Model& model, const std::string& path);

/// Reads the weights of any Keras file, and its optimizer state if that fits the model's optimizer.
/// Changes nothing unless all of the weights fit.
void load_weights(Model& model, const std::string& path);

struct PretrainedOptions {
  std::string file;
  std::string weights;  ///< For an architecture in JSON, or to replace the file's.
  std::string output;   ///< The layer to cut at, such as "pool" or "base/pool". By default, none.
  std::optional<bool> trainable;  ///< By default each layer stays as it was saved.
  std::string name;
};

/// The model of a Keras file, with its weights and preprocessing, as a layer of another.
Layer Pretrained(const PretrainedOptions& options);

}  // namespace tahr
