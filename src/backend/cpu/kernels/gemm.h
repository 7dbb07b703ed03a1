#pragma once

#include "backend/cpu/kernels/product.h"

namespace tahr::backend::cpu {

/// The floats of scratch that gemm() needs.
inline constexpr int64_t kGemmScratch = 65536;

/// multiply() for operands that lie unpacked, far apart in memory: `b` stands in for product.b.
/// Copies them block by block into `scratch`, where they are contiguous and stay in cache.
void gemm(const Product& product, MatrixView b, float* scratch);

/// The same where product.b is packed already.
void gemm(const Product& product, float* scratch);

}  // namespace tahr::backend::cpu
