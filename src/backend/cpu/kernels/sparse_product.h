#pragma once

#include "backend/cpu/kernels/product.h"

// Products that skip the zeros of their left factor. Behind ReLU and dropout most activations and
// most gradients are zero, and a non-zero costs little more here than in the dense kernel.

namespace tahr::backend::cpu {

/// The floats of scratch that multiply_sparse() needs.
inline constexpr int64_t kSparseProductScratch = 61440;

/// Whether, going by a sample of A, multiply_sparse() would be the faster.
bool is_sparse_enough(const Product& product);

/// Takes B from `b` if that has data, else from product.b. No tables of offsets, and no series. A
/// NaN or infinity in `b` is not skipped. One in product.b may be skipped, so that form suits only
/// gradients.
void multiply_sparse(const Product& product, MatrixView b, float* scratch);

}  // namespace tahr::backend::cpu
