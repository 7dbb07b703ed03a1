#pragma once

#include <cstdint>

#include "graph/attributes.h"

// The kernels of the fused ops that take one token at a time. Outputs may overwrite inputs.

namespace tahr::backend::cpu {

/// Normalizes `rows` runs of `length`. `factors` may be null.
void normalize(graph::Normalizing how, const float* x, int64_t rows, int64_t length, float* y,
               float* factors);
void normalize_backward(bool centred, const float* dy, const float* y, const float* factors,
                        int64_t rows, int64_t length, float* dx);

/// GELU, or with `dy` its gradient.
void gelu(bool approximate, const float* x, const float* dy, int64_t count, float* y);

/// A softmax that has met some of one token's logits.
struct RunningSoftmax {
  float top;
  float total;  ///< The sum of exp(logit - top).
  int32_t top_class;
};

/// Takes in the logits of the classes from `first_class` on, and replaces each with exp(logit -
/// top), for the top so far.
void add_to_softmax(float* logits, int64_t count, int64_t first_class, RunningSoftmax& softmax);

void scale(float* x, int64_t count, float factor);

}  // namespace tahr::backend::cpu
