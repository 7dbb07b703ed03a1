#include "backend/cpu/kernels/gemm.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels/isa.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kPackedFloats = 32768;
constexpr int64_t kMostDepth = 256;
constexpr int64_t kCopiedRows = 96;
constexpr int64_t kCopiedStride = kCopiedRows + 16;  // An odd number of cache lines.
static_assert(kPackedFloats + kMostDepth * kCopiedStride <= kGemmScratch);

// Depth p to p + count of a product, but for its right factor.
Product depth_of(const Product& product, int64_t p, int64_t count) {
  Product part = product;
  part.k = std::min(count, product.k - p);
  if (part.a_columns != nullptr) {
    part.a_columns += p;
  } else {
    part.a = product.a.from(0, p);
  }
  part.accumulate = product.accumulate || p > 0;
  if (p > 0) part.bias = nullptr;
  part.relu = product.relu && p + part.k == product.k;
  return part;
}

int64_t even_share(int64_t total, int64_t most) {
  return total <= most ? most : ceil_div(total, ceil_div(total, most));
}

}  // namespace

void gemm(const Product& product, float* scratch) {
  // The columns of a transposed A may all fall in the same few cache sets.
  if (product.a.row != 1 || product.a.column <= kCopiedStride || product.k == 0 ||
      product.a_rows != nullptr || product.c_rows != nullptr) {
    return multiply(product);
  }
  const int64_t depth = even_share(product.k, kMostDepth);
  for (int64_t i = 0; i < product.m; i += kCopiedRows) {
    for (int64_t p = 0; p < product.k; p += depth) {
      Product part = depth_of(product, p, depth);
      part.m = std::min(kCopiedRows, product.m - i);
      for (int64_t column = 0; column < part.k; ++column) {
        std::memcpy(scratch + column * kCopiedStride, part.a.from(i, column).data,
                    part.m * sizeof(float));
      }
      part.a = {scratch, 1, kCopiedStride};
      part.b.data += p * part.b.step;
      part.c += i * part.c_row;
      multiply(part);
    }
  }
}

void gemm(const Product& product, MatrixView b, float* scratch) {
  // Blocks of B are long the way that its elements are adjacent.
  const int64_t width = std::min<int64_t>(b.column == 1 ? 256 : 128, round_up(product.n, 64));
  const int64_t depth = even_share(product.k, std::min(kMostDepth, kPackedFloats / width));
  for (int64_t j = 0; j < product.n; j += width) {
    for (int64_t p = 0; p == 0 || p < product.k; p += depth) {
      Product block = depth_of(product, p, depth);
      block.n = std::min(width, product.n - j);
      block.b = packed_panels(block.k, block.n, scratch);
      pack(b.from(p, j), block.k, block.n, block.b.step, scratch);
      block.c += j;
      if (block.bias != nullptr) block.bias += j;
      gemm(block, scratch + kPackedFloats);
    }
  }
}

}  // namespace tahr::backend::cpu
