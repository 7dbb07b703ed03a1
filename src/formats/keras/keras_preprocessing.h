#pragma once

#include <tahr/nn/model.h>

#include <optional>
#include <string>
#include <vector>

#include "formats/keras/model_file.h"
#include "nn/model/model_impl.h"

// How a Keras file holds a model's preprocessing. The arithmetic is layers, so that Keras computes
// it. The settings are also spelled in the names of layers that do nothing, the carriers: a name is
// the one free text that Keras keeps in every file that it saves, weights included.

namespace tahr::formats {

/// What carriers hold.
struct Carried {
  Config preprocessing;

  /// The layers that the labels are for. In Keras, others may have replaced them since.
  std::vector<std::string> outputs;
};

std::vector<std::string> carrier_names(const Carried& carried);

/// Reads what the carriers hold. Nothing unless the names include all those of one carrier_names(),
/// and no other carrier's.
std::optional<Carried> read_carriers(const std::vector<std::string>& layer_names);

/// As above, for the layers that a file lists, in its config or else among its weights.
std::optional<Carried> read_carriers(ModelFile& file);

/// The model as a file has it. It shares the weights and the optimizer.
Model with_preprocessing_layers(const Model& model);

/// Undoes with_preprocessing_layers() for a model that was read: the layers become its
/// preprocessing again.
void take_preprocessing_layers(nn::ModelImpl& model);

/// The name of a layer that scales the network's input, and that the model in `file` lacked. Empty
/// if there is none.
std::string added_scaling(const nn::Network& network, const Hdf5Reader& file);

}  // namespace tahr::formats
