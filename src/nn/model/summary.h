#pragma once

#include <tahr/nn/model.h>

namespace tahr::nn {

/// What Model::summary() prints, as data: {name, layers: [{name, class_name, output_shapes,
/// params, inputs}], total_params, trainable_params, non_trainable_params}.
Config summary_data(const Model& model);

/// Whether the model has a layer of this Keras class, at any depth.
bool has_layer(const Model& model, std::string_view class_name);

}  // namespace tahr::nn
