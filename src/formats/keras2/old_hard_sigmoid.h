#pragma once

#include "formats/hdf5/hdf5_file.h"
#include "formats/keras/stored_weights.h"
#include "nn/layer_impl.h"

// Keras 2's hard_sigmoid is clip(0.2 x + 0.5, 0, 1), and Keras 3 gave its name to another function.
// We compute and train with the old one. A file that we write has, in the gates of an LSTM or GRU,
// a function that its reader knows and the weights that give the same values with it. Beside those
// it has the true option and weights, where Keras does not look.

namespace tahr::formats {

inline constexpr const char* kOldHardSigmoid = "hard_sigmoid_keras2";

enum class Gates {
  Unchanged,
  HardSigmoid,  ///< Keras 3's.
  ClippedRelu,  ///< ReLU(max_value=1), which every Keras reads alike. It needs a bias.
};

/// A model's or a layer's config with no old hard sigmoid.
Config without_old_hard_sigmoid(const Config& config, Gates gates);

/// Puts back into `options` what without_old_hard_sigmoid() replaced, and takes its record from
/// `layer`. Keras drops the record when it saves the model again.
void restore_old_hard_sigmoid(Config& layer, Config& options);

bool has_old_gates(const nn::LayerImpl& layer);

/// Writes the layer's own weight number `place`, as `gates` need it.
void write_weight(nn::LayerImpl& layer, size_t place, Gates gates, const std::string& path,
                  Hdf5Writer& file);

/// Where write_weight() keeps the true values, if they differ.
std::string true_weight_path(const std::string& path);

/// The weight that has, with the old function, the effect of `values` with Keras 3's.
Tensor for_old_gates(const nn::LayerImpl& layer, const Tensor& values);

/// Whether Keras saved a model with ClippedRelu gates again, so that the true weights are gone.
/// `config` is null for a file of weights alone.
bool has_only_clipped_gates(const Config& config, const Hdf5Reader& weights);

/// Has the weights of such a file converted to the true ones.
void undo_clipped_gates(nn::LayerImpl& layer, std::vector<StoredWeight>& weights);

}  // namespace tahr::formats
