#pragma once

#include "formats/keras/stored_weights.h"
#include "formats/keras2/old_hard_sigmoid.h"

// Keras 2's layout of weights: a group for each layer, and attributes that list the layers and
// their arrays. It is at the root of a file of weights, or in a group beside a whole model.

namespace tahr::formats {

inline constexpr const char* kLegacyWeightsGroup = "model_weights";

bool has_legacy_weights(const Hdf5Reader& file);

/// Where each of the model's weights is. Throws InputError unless they and the file's match one to
/// one. `own_file` says that the model was read from `file`.
std::vector<StoredWeight> find_legacy_weights(const Hdf5Reader& file, nn::ModelImpl& model,
                                              bool own_file);

/// The shape of a layer's first array; empty if the file has none for a layer of that name.
Shape first_legacy_shape(const Hdf5Reader& file, const std::string& layer);

std::vector<std::string> find_legacy_state(const Hdf5Reader& file);

void write_legacy_weights(nn::ModelImpl& model, const std::string& group,
                          const std::string& version, Gates gates, Hdf5Writer& file);

/// How an optimizer's state is listed: up to Keras 2.10, from 2.11, and with the rate in Keras 3.
enum class StateOrder { SlotBySlot, TfKeras, Keras3 };

void write_legacy_state(nn::ModelImpl& model, StateOrder order, Hdf5Writer& file);

}  // namespace tahr::formats
