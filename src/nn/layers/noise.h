#pragma once

#include <optional>

#include "nn/step/forward_context.h"

namespace tahr::nn {

/// Draws from the standard normal distribution. The arguments are those of ForwardContext::uniform.
graph::Value normal_draws(ForwardContext& context, const Shape& shape, std::optional<int64_t> seed);

}  // namespace tahr::nn
