#include "backend/cpu/kernels/gemm.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/sparse_product.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kPackedFloats = 32768;
constexpr int64_t kMostDepth = 256;
constexpr int64_t kCopiedRows = 96;
constexpr int64_t kCopiedStride = kCopiedRows + 16;  // An odd number of cache lines.
static_assert(kPackedFloats + kMostDepth * kCopiedStride <= kGemmScratch);
static_assert(kSparseProductScratch <= kGemmScratch);

bool suits_sparse(const Product& product) {
  return product.may_skip_zeros && is_sparse_enough(product);
}

struct BlockOfB {
  int64_t p, depth, j, width;
};

// Prefetches what the block after `now` will read.
Prefetcher prefetcher_after(const Product& product, MatrixView b, BlockOfB now) {
  const bool goes_deeper = now.p + now.depth < product.k;
  const int64_t p = goes_deeper ? now.p + now.depth : 0;
  const int64_t j = goes_deeper ? now.j : now.j + now.width;
  const int64_t depth = std::min(now.depth, product.k - p);
  Prefetcher next(product.prefetcher);
  if (j < product.n) {
    b.from(p, j).prefetch(depth, std::min(now.width, product.n - j), next);
    if (product.k > now.depth && product.a_columns == nullptr &&
        (product.m < kPacedRows || product.a.column != 1 || product.bfloat16)) {
      product.a.from(0, p).prefetch(product.m, depth, next);
    }
  } else if (product.next_b != nullptr) {
    b.data = product.next_b;
    b.prefetch(depth, std::min(now.width, product.n), next);
  }
  return next;
}

void copy_columns(Product& part, float* scratch) {
  for (int64_t column = 0; column < part.k; ++column) {
    std::memcpy(scratch + column * kCopiedStride, part.a.from(0, column).data,
                part.m * sizeof(float));
  }
  part.a = {scratch, 1, kCopiedStride};
}

// Makes the rows that the kernel takes together contiguous. Beside narrow panels of B, a strip that
// takes a cache line for each column does not stay in L1.
void copy_strips(Product& part, float* scratch) {
  constexpr int64_t kStrip = 6;
  constexpr int64_t kStripStride = kStrip * kMostDepth + 16;
  static_assert(kCopiedRows / kStrip * kStripStride <= kMostDepth * kCopiedStride);
  static constexpr auto kRowStarts = [] {
    std::array<int32_t, kCopiedRows> starts{};
    for (int64_t i = 0; i < kCopiedRows; ++i) starts[i] = i / kStrip * kStripStride + i % kStrip;
    return starts;
  }();
  const int64_t strips = part.m / kStrip;
  const int64_t rest = part.m % kStrip;
  for (int64_t column = 0; column < part.k; ++column) {
    const float* from = part.a.from(0, column).data;
    float* to = scratch + column * kStrip;
    for (int64_t strip = 0; strip < strips; ++strip, from += kStrip, to += kStripStride) {
      std::memcpy(to, from, kStrip * sizeof(float));
    }
    if (rest > 0) std::memcpy(to, from, rest * sizeof(float));
  }
  part.a = {scratch, 1, kStrip};
  part.a_rows = kRowStarts.data();
}

void multiply_packed(const Product& product, float* scratch) {
  // The columns of a transposed A may all fall in the same few cache sets.
  if (product.a.row != 1 || product.a.column <= kCopiedStride || product.k == 0) {
    return multiply(product);
  }
  const int64_t depth = even_share(product.k, kMostDepth);
  for (int64_t i = 0; i < product.m; i += kCopiedRows) {
    for (int64_t p = 0; p < product.k; p += depth) {
      Product part = product.rows(i, kCopiedRows).depth(p, depth);
      current_isa().lanes < 16 ? copy_strips(part, scratch) : copy_columns(part, scratch);
      multiply(part);
    }
  }
}

}  // namespace

void gemm_from_afar(const Product& product, float* scratch) {
  const int64_t panel = product.b.step;
  const int64_t depth = even_share(product.k, kMostDepth);
  // Each block copies a transposed A anew.
  const int64_t most = (product.a.column == 1 ? 1 : 2) * kPackedFloats / depth / panel * panel;
  const int64_t width = round_up(even_share(product.n, most), panel);
  for (int64_t j = 0; j < product.n; j += width) {
    for (int64_t p = 0; p == 0 || p < product.k; p += depth) {
      Product block = product.depth(p, depth);
      block.n = std::min(width, product.n - j);
      block.b.data += j * product.k;
      block.c += j;
      if (block.bias != nullptr) block.bias += j;
      const bool goes_deeper = p + depth < product.k;
      Prefetcher next(product.prefetcher);
      if (goes_deeper || j + width < product.n) {
        next.add(block.b.data + (goes_deeper ? depth * panel : width * product.k - p * panel),
                 ceil_div(block.n, panel), depth * panel, product.b.panel);
      }
      if (goes_deeper && product.a.column != 1)
        product.a.from(0, p + depth).prefetch(product.m, depth, next);
      next.spread_over(block.m * block.n * block.k);
      block.prefetcher = &next;
      multiply_packed(block, scratch);
    }
  }
}

void gemm(const Product& product, float* scratch) {
  if (suits_sparse(product)) return multiply_sparse(product, {}, scratch);
  multiply_packed(product, scratch);
}

void gemm(const Product& product, MatrixView b, float* scratch) {
  const bool rounds = product.bfloat16;
  if (!rounds && suits_sparse(product)) return multiply_sparse(product, b, scratch);
  // Blocks of B are long the way that its elements are adjacent.
  const int64_t width = round_up(even_share(product.n, rounds          ? kBfloat16Width
                                                       : b.column == 1 ? 256
                                                                       : 128),
                                 64);
  const int64_t depth =
      even_share(product.k, rounds ? kBfloat16Depth : std::min(kMostDepth, kPackedFloats / width));
  for (int64_t j = 0; j < product.n; j += width) {
    for (int64_t p = 0; p == 0 || p < product.k; p += depth) {
      Product block = product.depth(p, depth);
      block.n = std::min(width, product.n - j);
      block.c += j;
      if (block.bias != nullptr) block.bias += j;
      Prefetcher next = prefetcher_after(product, b, {p, depth, j, width});
      next.spread_over(block.m * block.n * block.k);
      block.prefetcher = &next;
      if (rounds) {
        multiply_bfloat16(block, b.from(p, j), scratch);
        continue;
      }
      block.b = packed_panels(block.k, block.n, scratch);
      pack(b.from(p, j), block.k, block.n, block.b.step, scratch);
      multiply_packed(block, scratch + kPackedFloats);
    }
  }
}

}  // namespace tahr::backend::cpu
