#pragma once

#include "backend/cpu/kernels/product.h"

namespace tahr::backend::cpu {

/// The floats of scratch that gemm() needs.
inline constexpr int64_t kGemmScratch = 65536;

/// multiply() for operands that lie unpacked, far apart in memory: `b` stands in for product.b.
/// Copies them block by block into `scratch`, where they are contiguous and stay in cache.
void gemm(const Product& product, MatrixView b, float* scratch);

/// As above, where product.b is packed already.
void gemm(const Product& product, float* scratch);

/// As gemm(), for a packed B that has left the cache, with no skipping of zeros. Only a transposed
/// A needs `scratch`.
void gemm_from_afar(const Product& product, float* scratch);

/// Whether a Product may ask for bfloat16.
bool has_bfloat16();

/// gemm() of one block, no deeper and no wider than these, with both factors rounded to bfloat16.
inline constexpr int64_t kBfloat16Depth = 512;
inline constexpr int64_t kBfloat16Width = 128;
void multiply_bfloat16(const Product& product, MatrixView b, float* scratch);

}  // namespace tahr::backend::cpu
