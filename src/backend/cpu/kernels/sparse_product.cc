#include "backend/cpu/kernels/sparse_product.h"

#include <algorithm>
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/sparse_product.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

// A row of C is summed in registers, kWidth columns at a time, from a block of B that stays in L1.
constexpr int kVectors = 8;
constexpr int64_t kPanel = kPanelVectors * kLanes;
constexpr int64_t kWidth = kVectors * kLanes;
constexpr int64_t kMostDepth = std::min<int64_t>(96, 8192 / kWidth);
constexpr int64_t kMostRows = 128;
constexpr int64_t kListSize = kMostRows * kMostDepth + kMostLanes;
static_assert(kMostDepth * kWidth + 3 * kListSize + kMostRows + 1 <= kSparseProductScratch);

// The non-zeros of a block of A: row i has those from starts[i] to starts[i + 1].
struct Lists {
  float* values;
  int32_t* offsets;  // The offsets of the non-zeros' rows in a panel of B.
  int32_t* starts;
};

// Appends the non-zeros of `v` to `values`, and `offset + lane * step` for each to `offsets`.
// Returns how many. May write a whole vector to both.
HWY_INLINE int32_t append_nonzeros(Vec v, int32_t offset, int32_t step, float* values,
                                   int32_t* offsets) {
  const Mask alive = is_nonzero(v);
#if HWY_TARGET == HWY_AVX3
  const auto lanes = hn::Compress(hn::Iota(Ints(), 0), hn::RebindMask(Ints(), alive));
  store(hn::Compress(v, alive), values);
#elif HWY_TARGET == HWY_SCALAR
  const auto lanes = hn::Zero(Ints());
  store(v, values);
#else  // Highway 1.0's own Compress copies its table to the stack at each call.
  static constexpr auto kSetLanes = [] {
    std::array<std::array<uint8_t, 8>, 1 << kLanes> table{};
    for (size_t bits = 0; bits < table.size(); ++bits) {
      for (int lane = 0, count = 0; lane < kLanes; ++lane) {
        if ((bits >> lane & 1) != 0) table[bits][count++] = lane;
      }
    }
    return table;
  }();
  const auto lanes = hn::PromoteTo(
      Ints(), hn::LoadU(hn::Rebind<uint8_t, Ints>(), kSetLanes[bits_of(alive)].data()));
  store(hn::TableLookupLanes(v, hn::IndicesFromVec(Floats(), lanes)), values);
#endif
  hn::StoreU(lanes * hn::Set(Ints(), step) + hn::Set(Ints(), offset), Ints(), offsets);
  return static_cast<int32_t>(hn::CountTrue(Floats(), alive));
}

void make_lists(MatrixView a, int64_t rows, int64_t depth, int64_t step, Lists lists) {
  int32_t count = 0;
  for (int64_t i = 0; i < rows; ++i) {
    lists.starts[i] = count;
    for (int64_t p = 0; p < depth; p += kLanes) {
      prefetch(a.data, (i + 6) * a.row + p);
      count += append_nonzeros(load(a.data + i * a.row + p, depth - p), p * step, step,
                               lists.values + count, lists.offsets + count);
    }
  }
  lists.starts[rows] = count;
}

template <int kCount>
void multiply_rows(const Product& given, const Lists& given_lists) {
  const Product p = given;  // Copies that the stores cannot alias.
  const Lists lists = given_lists;
  const int64_t last = p.n - (kCount - 1) * kLanes;

  constexpr int kPanels = ceil_div(kCount, kPanelVectors);
  const float* panels[kPanels];
  TAHR_UNROLL
  for (int q = 0; q < kPanels; ++q) panels[q] = p.b.data + q * p.b.panel;

  float* c = p.c;
  for (int64_t i = 0; i < p.m; ++i, c += p.c_row) {
    if (p.prefetcher != nullptr) p.prefetcher->advance(p.n * p.k);
    Vec sums[kCount];
    TAHR_UNROLL
    for (int v = 0; v < kCount; ++v) {
      if (v * kLanes % 16 == 0) prefetch(c, 2 * p.c_row + v * kLanes);
      sums[v] = p.accumulate ? load(c + v * kLanes) : zero();
    }
    for (int64_t e = lists.starts[i], end = lists.starts[i + 1]; e < end; ++e) {
      const Vec value = splat(lists.values[e]);
      const int64_t offset = lists.offsets[e];
      TAHR_UNROLL
      for (int v = 0; v < kCount; ++v) {
        const float* b = panels[v / kPanelVectors] + offset + v % kPanelVectors * kLanes;
        sums[v] = hn::MulAdd(value, load(b), sums[v]);
      }
    }
    TAHR_UNROLL
    for (int v = 0; v < kCount; ++v) {
      if (p.bias != nullptr) sums[v] = sums[v] + load(p.bias + v * kLanes);
      if (p.relu) sums[v] = at_least(sums[v], zero());
      store(sums[v], c + v * kLanes, v + 1 < kCount ? kLanes : last);
    }
  }
}

template <size_t... kIndex>
constexpr auto kernels_by_width(std::index_sequence<kIndex...> /*indices*/) {
  return std::array{&multiply_rows<kIndex + 1>...};
}

bool is_finite(const float* values, int64_t count) {
  Vec probes[4] = {zero(), zero(), zero(), zero()};  // Zero times anything finite is zero.
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    TAHR_UNROLL
    for (int v = 0; v < 4; ++v)
      probes[v] = hn::Or(probes[v], load(values + i + v * kLanes) * zero());
  }
  for (; i < count; i += kLanes) probes[0] = hn::Or(probes[0], load(values + i) * zero());
  const Vec all = hn::Or(hn::Or(probes[0], probes[1]), hn::Or(probes[2], probes[3]));
  return hn::AllTrue(Floats(), hn::Eq(all, zero()));
}

// At most kMostRows rows and kMostDepth of depth. `b` may go on for `more_depth`.
void multiply_block(const Product& block, MatrixView b, int64_t more_depth, float* scratch) {
  static constexpr auto kKernels = kernels_by_width(std::make_index_sequence<kVectors>());
  float* packed = scratch;
  float* transposed = packed + kMostDepth * kWidth;
  const Lists lists = {transposed + kListSize, as_ints(transposed + 2 * kListSize),
                       as_ints(transposed + 3 * kListSize)};
  MatrixView a = block.a;
  if (a.column != 1) {
    transpose(a.data, a.column, block.k, block.m, transposed, block.k);
    a = {transposed, block.k};
  }
  const int64_t step = b.data != nullptr ? kPanel : block.b.step;
  make_lists(a, block.m, block.k, step, lists);

  for (int64_t j = 0; j < block.n; j += kWidth) {
    Product part = block;
    part.n = std::min(kWidth, block.n - j);
    part.c += j;
    if (part.bias != nullptr) part.bias += j;
    Prefetcher next;
    if (b.data == nullptr) {
      part.b.data += j / kPanel * part.b.panel;
    } else {
      cpu::pack(b.from(0, j), block.k, part.n, kPanel, packed);
      part.b = {packed, kPanel, block.k * kPanel};
      if (!is_finite(packed, block.k * round_up(part.n, kPanel))) {
        cpu::multiply(part);
        continue;
      }
      if (j + kWidth < block.n) {
        b.from(0, j + kWidth).prefetch(block.k, std::min(kWidth, block.n - j - kWidth), next);
      } else if (more_depth > 0) {
        b.from(block.k, 0).prefetch(std::min(block.k, more_depth), kWidth, next);
        block.a.from(0, block.k).prefetch(block.m, std::min(block.k, more_depth), next);
      } else if (block.next_b != nullptr) {
        MatrixView{block.next_b, b.row, b.column}.prefetch(block.k, kWidth, next);
      }
      next.spread_over(part.m * part.n * part.k);
      part.prefetcher = &next;
    }
    kKernels[ceil_div(part.n, kLanes) - 1](part, lists);
  }
}

}  // namespace

bool is_sparse_enough(const Product& p) {
  if (p.n < kWidth * 3 / 4 || p.k < 16 || p.m < 4) return false;
  // Eight runs of adjacent elements, from all over A.
  const bool by_rows = p.a.column == 1;
  const int64_t lines = by_rows ? p.m : p.k;
  const int64_t length = by_rows ? p.k : p.m;
  const int64_t run = std::min<int64_t>(length, 64);
  int64_t alive = 0;
  for (int64_t sample = 0; sample < 8; ++sample) {
    const float* line = p.a.data + lines * sample / 8 * (by_rows ? p.a.row : p.a.column);
    for (int64_t e = 0; e < run; e += kLanes) {
      const Vec v = load(line + (length - run) * sample / 7 + e, run - e);
      alive += hn::CountTrue(Floats(), is_nonzero(v));
    }
  }
  return alive * 10 <= 8 * run * (p.n >= 2 * kWidth ? 5.5 : 4);
}

void multiply_sparse(const Product& product, MatrixView b, float* scratch) {
  const int64_t depth = std::min(kMostDepth, round_up(even_share(product.k, kMostDepth), kLanes));
  const int64_t rows = even_share(product.m, kMostRows);
  for (int64_t i = 0; i < product.m; i += rows) {
    for (int64_t p = 0; p < product.k; p += depth) {
      const Product block = product.rows(i, rows).depth(p, depth);
      multiply_block(block, b.data != nullptr ? b.from(p, 0) : b, product.k - p - block.k, scratch);
    }
  }
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {

HWY_EXPORT(is_sparse_enough);
HWY_EXPORT(multiply_sparse);

bool is_sparse_enough(const Product& product) {
  return HWY_DYNAMIC_DISPATCH(is_sparse_enough)(product);
}

void multiply_sparse(const Product& product, MatrixView b, float* scratch) {
  HWY_DYNAMIC_DISPATCH(multiply_sparse)(product, b, scratch);
}

}  // namespace tahr::backend::cpu
#endif
