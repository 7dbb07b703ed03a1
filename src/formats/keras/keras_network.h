#pragma once

#include <tahr/core/config.h>

#include <memory>

#include "nn/model/network.h"
#include "nn/model/problems.h"

// The layers and their wiring, as the config.json of a .keras file holds them.

namespace tahr::formats {

/// The release whose files ours are modelled on.
inline constexpr int kKerasMinorVersion = 16;

/// Null if anything is unsupported; all of that is added to `problems`. Throws InputError for a
/// config that makes no sense. `minor_version` is that of the Keras 3 that wrote it.
std::shared_ptr<nn::Network> read_network(const Config& config, int minor_version,
                                          nn::Problems& problems);

/// As read_network(), for one layer, which may be a model.
nn::LayerPtr read_keras_layer(const Config& config, int minor_version, nn::Problems& problems);

Config write_network(const nn::Network& network, const std::string& name);

}  // namespace tahr::formats
