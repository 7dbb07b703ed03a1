#pragma once

#include <tahr/nn/fine_tuning.h>

#include "nn/model/network.h"

namespace tahr::nn {

/// The part of `whole` that leads to a layer, sharing its layers. `layer` is a name, or a path into
/// nested models; empty for all of it. Inputs that are no longer needed are left out.
std::shared_ptr<Network> cut_network(const Network& whole, const std::string& layer,
                                     const std::string& name);

}  // namespace tahr::nn
