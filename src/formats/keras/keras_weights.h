#pragma once

#include "formats/keras/stored_weights.h"

// Keras 3's layout of weights and optimizer state, alone in a .weights.h5 or inside a .keras.
// tf-keras has it too, from 2.12.

namespace tahr::formats {

void write_weights(nn::ModelImpl& model, Hdf5Writer& file);

/// Where each of the model's weights is. Throws InputError unless they and the file's match one to
/// one. `listed` is the model as the same archive has it, or null.
std::vector<StoredWeight> find_weights(const Hdf5Reader& file, const nn::ModelImpl& model,
                                       const Config& listed, bool is_keras3);

/// The optimizer's variables. For a LossScaleOptimizer, they are the inner optimizer's.
std::vector<std::string> find_state(const Hdf5Reader& file);

/// A LossScaleOptimizer lists four variables first: its count, its rate, the steps since the scale
/// last changed, and the scale.
inline constexpr int64_t kLossScalingVariables = 4;

/// Whether the optimizer is a LossScaleOptimizer. The config does not list one that compile()
/// added.
bool has_inner_optimizer(const Hdf5Reader& file);

/// The loss scale of a file that has_inner_optimizer(). None if the optimizer was never built.
std::optional<float> find_loss_scale(const Hdf5Reader& file);

/// Adam's slots have the number and the shapes of Adadelta's: only the optimizer's name tells.
bool names_optimizer(const Hdf5Reader& file, const nn::Optimizer& optimizer);

}  // namespace tahr::formats
