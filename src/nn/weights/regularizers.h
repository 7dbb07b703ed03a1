#pragma once

#include <tahr/core/config.h>

#include "graph/graph.h"

namespace tahr::nn {

/// Checks a regularizer, and returns it as a Keras file holds it. Null stays null.
Config resolve_regularizer(const Config& regularizer);

/// The scalar that a resolved regularizer adds to the loss for `x`.
graph::Value penalty(const Config& regularizer, graph::Value x);

}  // namespace tahr::nn
