#include "backend/cpu/kernels/product.h"

#include <algorithm>
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/product.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kPanel = kPanelVectors * kLanes;
constexpr int kMostRows = 8;             // Each row of A takes a general register.
constexpr int64_t kMostDepth = 384;      // A strip of A then stays in L1,
constexpr int64_t kBlockFloats = 49152;  // and a block of B in L2.

constexpr int rows_for(int vectors) {
  return std::min(kMostRows, (kRegisters - vectors - 2) / vectors);
}

// Rows from `i`, depth `k0` to `k1`, columns `j0` to `j1`.
struct Strip {
  int64_t i, k0, k1, j0, j1;
};

template <int kRows, int kVectors>
HWY_INLINE void add_outer_product(const float* const* a, int64_t column, const float* b,
                                  Vec (&sums)[kRows][kVectors]) {
  Vec right[kVectors];
  TAHR_UNROLL
  for (int v = 0; v < kVectors; ++v) right[v] = load(b + v * kLanes);
  TAHR_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const Vec left = splat(a[r][column]);
    TAHR_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
  }
}

template <int kRows, int kVectors>
void multiply_strip(const Product& p, const Strip& strip) {
  const float* a[kRows];
  float* c[kRows];
  TAHR_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const int64_t i = strip.i + r;
    a[r] = p.a.data + (p.a_rows != nullptr ? p.a_rows[i] : i * p.a.row);
    c[r] = p.c + (p.c_rows != nullptr ? p.c_rows[i] : i * p.c_row);
  }
  const bool accumulate = p.accumulate || strip.k0 > 0;
  const float* bias = strip.k0 == 0 ? p.bias : nullptr;
  const bool relu = p.relu && strip.k1 == p.k;
  const int64_t b_step = p.b.step;
  const int64_t a_step = p.a.column;
  const int64_t depth = strip.k1 - strip.k0;
  const int32_t* columns = p.a_columns;
  const float* panel = p.b.data + strip.j0 / kPanel * p.b.panel + strip.k0 * b_step;

  for (int64_t j = strip.j0; j < strip.j1; j += kPanel, panel += p.b.panel) {
    Vec sums[kRows][kVectors];
    TAHR_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Vec start = bias != nullptr ? load(bias + j + v * kLanes) : zero();
      TAHR_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r][v] = start;
    }
    const float* b = panel;
    if (columns != nullptr) {
      for (const int32_t *k = columns + strip.k0, *end = k + depth; k != end; ++k, b += b_step) {
        add_outer_product(a, *k, b, sums);
      }
    } else {
      int64_t k = strip.k0 * a_step;
      for (int64_t left = depth; left != 0; --left, k += a_step, b += b_step) {
        add_outer_product(a, k, b, sums);
      }
    }
    if (accumulate) {
      TAHR_UNROLL
      for (int r = 0; r < kRows; ++r) {
        TAHR_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[r][v] = sums[r][v] + load(c[r] + j + v * kLanes);
      }
    }
    if (relu) {
      TAHR_UNROLL
      for (int r = 0; r < kRows; ++r) {
        TAHR_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[r][v] = at_least(sums[r][v], zero());
      }
    }
    const int64_t last = strip.j1 - j - (kVectors - 1) * kLanes;
    float edge[kRows][kLanes];
    TAHR_UNROLL
    for (int r = 0; r < kRows; ++r) {
      TAHR_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        store(sums[r][v], v + 1 < kVectors || last >= kLanes ? c[r] + j + v * kLanes : edge[r]);
      }
    }
    if (last >= kLanes) continue;
    for (int r = 0; r < kRows; ++r) store(load(edge[r]), c[r] + strip.j1 - last, last);
  }
}

using StripKernel = void(const Product&, const Strip&);

template <int kRows, int kVectors>
constexpr StripKernel* strip_kernel() {
  if constexpr (kRows <= rows_for(kVectors)) return multiply_strip<kRows, kVectors>;
  return nullptr;
}

template <size_t... kIndex>
constexpr auto strip_kernels(std::index_sequence<kIndex...> /*indices*/) {
  return std::array{strip_kernel<kIndex % kMostRows + 1, kIndex / kMostRows + 1>()...};
}

StripKernel* kernel_for(int64_t rows, int64_t vectors) {
  static constexpr auto kKernels =
      strip_kernels(std::make_index_sequence<kMostRows * kPanelVectors>());
  return kKernels[(vectors - 1) * kMostRows + rows - 1];
}

void multiply_block(const Product& p, Strip block) {
  const int64_t whole_end = block.j0 + (block.j1 - block.j0) / kPanel * kPanel;
  const int64_t edge_vectors = ceil_div(block.j1 - whole_end, kLanes);
  const int64_t most = rows_for(whole_end > block.j0 ? kPanelVectors : edge_vectors);
  for (int64_t i = 0, rows = 0; i < p.m; i += rows) {
    // The last two strips share their rows: a thin one could not hide the latency of its sums.
    const int64_t left = p.m - i;
    rows = left <= most ? left : std::min(most, (left + 1) / 2);
    if (whole_end > block.j0) {
      kernel_for(rows, kPanelVectors)(p, {i, block.k0, block.k1, block.j0, whole_end});
    }
    if (edge_vectors > 0) {
      kernel_for(rows, edge_vectors)(p, {i, block.k0, block.k1, whole_end, block.j1});
    }
  }
}

// to[j * to_row + i] = from[i * from_row + j]
void transpose(const float* from, int64_t from_row, int64_t rows, int64_t columns, float* to,
               int64_t to_row) {
  int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<float, 4> quad;
  for (; i + 4 <= rows; i += 4) {
    const float* in = from + i * from_row;
    int64_t j = 0;
    for (; j + 4 <= columns; j += 4) {
      const auto r0 = hn::LoadU(quad, in + j);
      const auto r1 = hn::LoadU(quad, in + j + from_row);
      const auto r2 = hn::LoadU(quad, in + j + 2 * from_row);
      const auto r3 = hn::LoadU(quad, in + j + 3 * from_row);
      const auto low02 = hn::InterleaveLower(quad, r0, r2);
      const auto low13 = hn::InterleaveLower(quad, r1, r3);
      const auto high02 = hn::InterleaveUpper(quad, r0, r2);
      const auto high13 = hn::InterleaveUpper(quad, r1, r3);
      float* out = to + j * to_row + i;
      hn::StoreU(hn::InterleaveLower(quad, low02, low13), quad, out);
      hn::StoreU(hn::InterleaveUpper(quad, low02, low13), quad, out + to_row);
      hn::StoreU(hn::InterleaveLower(quad, high02, high13), quad, out + 2 * to_row);
      hn::StoreU(hn::InterleaveUpper(quad, high02, high13), quad, out + 3 * to_row);
    }
    for (; j < columns; ++j) {
      for (int r = 0; r < 4; ++r) to[j * to_row + i + r] = in[r * from_row + j];
    }
  }
#endif
  for (; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) to[j * to_row + i] = from[i * from_row + j];
  }
}

}  // namespace

void multiply(const Product& p) {
  if (p.k <= kMostDepth && p.k * p.n <= kBlockFloats) return multiply_block(p, {0, 0, p.k, 0, p.n});
  const int64_t depth = ceil_div(p.k, ceil_div(p.k, kMostDepth));
  const int64_t width = kBlockFloats / depth / kPanel * kPanel;
  for (int64_t j = 0; j < p.n; j += width) {
    for (int64_t k = 0; k < p.k; k += depth) {
      multiply_block(p, {0, k, std::min(k + depth, p.k), j, std::min(j + width, p.n)});
    }
  }
}

void pack(MatrixView b, int64_t k, int64_t n, int64_t width, float* packed) {
  if (b.column != 1) {
    for (int64_t j = 0; j < n; j += width, packed += k * width) {
      if (n - j < width) std::fill_n(packed, k * width, 0.F);
      transpose(b.data + j * b.column, b.column, std::min(width, n - j), k, packed, width);
    }
    return;
  }
  const int64_t whole = n / kPanel * kPanel;
  constexpr int64_t kBand = 8;  // Rows read side by side, so that writes come in long runs too.
  for (int64_t p0 = 0; p0 < k; p0 += kBand) {
    const int64_t p1 = std::min(p0 + kBand, k);
    for (int64_t j = 0; j < whole; j += kPanel) {
      for (int64_t p = p0; p < p1; ++p) {
        TAHR_UNROLL
        for (int64_t v = 0; v < kPanel; v += kLanes) {
          store(load(b.data + p * b.row + j + v), packed + j * k + p * kPanel + v);
        }
      }
    }
    for (int64_t p = p0; p < p1 && whole < n; ++p) {
      for (int64_t v = 0; v < width; v += kLanes) {
        const int64_t count = n - whole - v;
        store(count > 0 ? load(b.data + p * b.row + whole + v, count) : zero(),
              packed + whole * k + p * width + v);
      }
    }
  }
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {

HWY_EXPORT(multiply);
HWY_EXPORT(pack);

void multiply(const Product& product) { HWY_DYNAMIC_DISPATCH(multiply)(product); }

void pack(MatrixView b, int64_t k, int64_t n, int64_t width, float* packed) {
  HWY_DYNAMIC_DISPATCH(pack)(b, k, n, width, packed);
}

int64_t panel_width(int64_t n) {
  const Isa isa = current_isa();
  return std::min(isa.panel_vectors * isa.lanes, round_up(n, isa.lanes));
}

int64_t packed_size(int64_t k, int64_t n) { return k * round_up(n, panel_width(n)); }

Panels packed_panels(int64_t k, int64_t n, const float* packed) {
  const int64_t width = panel_width(n);
  return {packed, width, k * width};
}

Panels plain_panels(int64_t n, int64_t row, const float* data) {
  return {data, row, panel_width(n)};
}

}  // namespace tahr::backend::cpu
#endif
