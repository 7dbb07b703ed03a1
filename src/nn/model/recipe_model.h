#pragma once

#include <tahr/core/config.h>
#include <tahr/nn/model.h>

#include <functional>

namespace tahr::nn {

/// Makes a `Pretrained` layer from its options, and a name for it if they have none.
using PretrainedReader = std::function<Layer(const Config& options, const std::string& name)>;

/// Builds a model from a recipe's `model`: {input: ..., layers: [...]}, and optionally `name` and
/// `outputs`. Throws InputError, listing every unsupported layer and option. Weights are drawn only
/// when they are first needed, from the seed that the model has by then.
Model model_from_recipe(const Config& recipe, const PretrainedReader& read_pretrained = {});

}  // namespace tahr::nn
