#pragma once

#include <tahr/core/config.h>
#include <tahr/nn/model.h>

namespace tahr::nn {

/// From a recipe's `model`: {input: ..., layers: [...]}, and optionally `name` and `outputs`.
/// Throws InputError, listing every unsupported layer and option. Weights are drawn only when they
/// are first needed, so following this with Model::initialize(seed) costs nothing.
Model model_from_recipe(const Config& recipe);

}  // namespace tahr::nn
