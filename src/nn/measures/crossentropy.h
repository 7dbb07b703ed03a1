#pragma once

#include "graph/ops.h"
#include "nn/weights/constraints.h"

// The cross-entropies of the losses, the metrics and keras.ops. Where `p` comes straight from a
// softmax or a sigmoid, they use its logits, so that a confident mistake still has a gradient.

namespace tahr::nn {

/// The cross-entropy along the last axis, which the result lacks.
graph::Value categorical_crossentropy(graph::Value y, graph::Value p, double epsilon = kEpsilon);

/// The cross-entropy of each element.
graph::Value binary_crossentropy(graph::Value y, graph::Value p, double epsilon = kEpsilon);

}  // namespace tahr::nn
