#pragma once

#include "backend/cpu/kernels/sliding.h"

namespace tahr::backend::cpu {

/// `argmax`, which may be null, gets each maximum's place in its window as an int32.
void max_pool(const Sliding& pool, const float* x, int64_t images, float* y, float* argmax);

/// Sends each element of `dy` to the place in `dx` that `argmax` names; the rest becomes zero.
void max_unpool(const Sliding& pool, const float* dy, const float* argmax, int64_t images,
                float* dx);

}  // namespace tahr::backend::cpu
