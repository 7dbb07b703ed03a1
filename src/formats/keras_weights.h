#pragma once

#include "formats/hdf5_file.h"
#include "nn/model_impl.h"

// Keras 3's layout of weights and optimizer state, alone in a .weights.h5 or inside a .keras.

namespace tahr::formats {

void write_weights(nn::ModelImpl& model, Hdf5Writer& file);

/// Changes nothing unless every weight fits. The optimizer's state is taken if it is whole and
/// of the model's optimizer; `own_file` says that the model was read from the same archive.
void read_weights(const Hdf5Reader& file, nn::ModelImpl& model, bool own_file);

}  // namespace tahr::formats
