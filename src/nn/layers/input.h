#pragma once

#include "nn/layer_impl.h"

namespace tahr::nn {

/// An input from the options of Keras's InputLayer: batch_shape, dtype and name. Throws InputError.
Symbol input_from_keras(const Config& spec);

/// An input from a recipe's `input`: a row's shape, or {shape, dtype, name}. Throws InputError.
Symbol input_from_recipe(const Config& input, const std::string& default_name);

}  // namespace tahr::nn
