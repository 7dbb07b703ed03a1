#pragma once

#include <string_view>
#include <vector>

#include "nn/layer_impl.h"

namespace tahr::nn {

/// The layer that a recipe or a Keras file describes. If anything is added to `problems`, the layer
/// may be null, and must not be called. `name` is for a layer whose options give it none.
LayerPtr read_layer(const Config& config, Problems& problems, const std::string& name = {});

/// The Keras classes that read_layer() knows.
std::vector<std::string_view> layer_classes();

}  // namespace tahr::nn
