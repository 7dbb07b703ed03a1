#pragma once

#include "backend/cpu/kernels/sliding.h"

namespace tahr::backend::cpu {

// Both work on the rows of the output from `begin` to `end`, numbered across images.

/// `argmax`, which may be null, gets each maximum's place in its window as an int32.
void max_pool(const Sliding& pool, const float* x, int64_t begin, int64_t end, float* y,
              float* argmax);

/// Sends each element of `dy` to the place in `dx` that `argmax` names; the rest becomes zero.
void max_unpool(const Sliding& pool, const float* dy, const float* argmax, int64_t begin,
                int64_t end, float* dx);

}  // namespace tahr::backend::cpu
