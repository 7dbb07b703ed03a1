#pragma once

#include <tahr/core/config.h>

#include <memory>

#include "nn/model/network.h"

// A model's preprocessing has two parts. Its arithmetic (normalize, scale, offset, standardize) is
// done by the data readers, and becomes layers wherever the model leaves Tahr. The rest says how
// files are read.

namespace tahr::nn {

/// Parts of the settings. Each is null if it would be empty.
Config arithmetic_of(const Config& preprocessing);
Config without_arithmetic(const Config& preprocessing);
Config without_labels(const Config& preprocessing);

/// The preprocessing for another network with the same weights, whose fixed lengths replace the
/// saved ones.
Config fitted_to(const Network& network, Config preprocessing);

bool arithmetic_fits(const Network& network, const Config& preprocessing);

/// The network with Keras layers after each input that do the arithmetic. Throws InputError if the
/// arithmetic does not fit.
std::shared_ptr<Network> with_arithmetic_layers(const Network& network,
                                                const Config& preprocessing);

/// Undoes with_arithmetic_layers(). Null unless all of those layers are there, and nothing bypasses
/// them.
std::shared_ptr<Network> without_arithmetic_layers(const Network& network,
                                                   const Config& preprocessing);

/// Whether the layer holds arithmetic layers, at any depth.
bool has_arithmetic_layers(const LayerImpl& layer);

}  // namespace tahr::nn
