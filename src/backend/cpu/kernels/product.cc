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
constexpr int64_t kMostDepth = 384;      // Keeps a strip of A in L1.
constexpr int64_t kBlockFloats = 49152;  // Keeps a block of B in L2.
constexpr int64_t kPace = 32;            // The depth between two rounds of prefetching.

constexpr int rows_for(int vectors) {
  return std::min(kMostRows, (kRegisters - vectors - 2) / vectors);
}

// Rows `i0` to `i1`, depth `k0` to `k1`, columns `j0` to `j1`, of products `s0` to `s1`.
struct Block {
  int64_t i0, i1, k0, k1, j0, j1, s0, s1;
};

// The sums of a few rows of one panel, which live in registers.
template <int kRows, int kVectors>
struct Sums {
  Vec at[kRows][kVectors];

  template <typename Function>
  HWY_INLINE void for_each(const Function& function) {
    TAHR_UNROLL
    for (int r = 0; r < kRows; ++r) {
      TAHR_UNROLL
      for (int v = 0; v < kVectors; ++v) function(at[r][v], r, v * kLanes);
    }
  }

  HWY_INLINE void add_outer_product(const float* const* a, int64_t column, const float* b) {
    Vec right[kVectors];
    TAHR_UNROLL
    for (int v = 0; v < kVectors; ++v) right[v] = load(b + v * kLanes);
    TAHR_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vec left = splat(a[r][column]);
      TAHR_UNROLL
      for (int v = 0; v < kVectors; ++v) at[r][v] = hn::MulAdd(left, right[v], at[r][v]);
    }
  }
};

template <int kRows, typename Float>
HWY_INLINE void find_rows(Float* matrix, int64_t i, int64_t stride, const int32_t* table,
                          Float* (&rows)[kRows]) {
  if (table != nullptr) {
    TAHR_UNROLL
    for (int r = 0; r < kRows; ++r) rows[r] = matrix + table[i + r];
  } else {
    TAHR_UNROLL
    for (int r = 0; r < kRows; ++r) rows[r] = r == 0 ? matrix + i * stride : rows[r - 1] + stride;
  }
}

// The block's rows are a multiple of kRows.
template <int kRows, int kVectors>
void multiply_strips(const Product& given, const Block& range) {
  const Product p = given;  // Copies that the stores cannot alias.
  const Block block = range;
  const bool accumulate = p.accumulate || block.k0 > 0;
  const float* bias = block.k0 == 0 ? p.bias : nullptr;
  const bool relu = p.relu && block.k1 == p.k;
  const int64_t depth = block.k1 - block.k0;
  const int64_t last = block.j1 - (kVectors - 1) * kLanes;
  const float* first_panel = p.b.data + block.j0 / kPanel * p.b.panel + block.k0 * p.b.step;

  for (int64_t s = block.s0; s < block.s1; ++s) {
    for (int64_t i = block.i0; i < block.i1; i += kRows) {
      const float* a[kRows];
      float* c[kRows];
      find_rows(p.a.data + s * p.series.a, i, p.a.row, p.a_rows, a);
      find_rows(p.c + s * p.series.c, i, p.c_row, p.c_rows, c);
      const float* panel = first_panel + s * p.series.b;

      for (int64_t j = block.j0; j < block.j1; j += kPanel, panel += p.b.panel) {
        const bool paces = kVectors == kPanelVectors && p.prefetcher != nullptr &&
                           p.m >= kPacedRows && p.a_columns == nullptr && p.series.count == 1;
        if (p.prefetcher != nullptr && !paces)
          p.prefetcher->advance(kRows * kVectors * kLanes * depth);
        Sums<kRows, kVectors> sums = {};
        sums.for_each([](Vec& sum, int, int64_t) HWY_ATTR { sum = zero(); });
        const float* b = panel;
        if (p.a_columns != nullptr) {
          const int32_t* k = p.a_columns + block.k0;
          for (const int32_t* end = k + depth; k != end; ++k, b += p.b.step) {
            sums.add_outer_product(a, *k, b);
          }
        } else if (paces) {
          // A burst of prefetches would stall the arithmetic, so they go a few at a time.
          sums.for_each([&](Vec&, int r, int64_t v) HWY_ATTR { prefetch(c[r], j + v); });
          const bool asks_for_a = j == block.j0 && p.a.column == 1;
          int64_t k = block.k0 * p.a.column;
          for (int64_t done = 0; done < depth; done += kPace) {
            int64_t left = std::min(kPace, depth - done);
            p.prefetcher->advance(kRows * kVectors * kLanes * left);
            TAHR_UNROLL
            for (int r = 0; r < 2 * kRows; ++r) {
              if (asks_for_a) prefetch(a[r / 2], kRows * p.a.row + k + r % 2 * kPace / 2);
            }
            for (; left != 0; --left, k += p.a.column, b += p.b.step)
              sums.add_outer_product(a, k, b);
          }
        } else {
          int64_t k = block.k0 * p.a.column;
          for (int64_t left = depth; left != 0; --left, k += p.a.column, b += p.b.step) {
            sums.add_outer_product(a, k, b);
          }
        }
        if (bias != nullptr) {
          sums.for_each([&](Vec& sum, int, int64_t v) HWY_ATTR { sum = sum + load(bias + j + v); });
        }
        if (accumulate) {
          sums.for_each([&](Vec& sum, int r, int64_t v)
                            HWY_ATTR { sum = sum + load(c[r] + j + v); });
        }
        if (relu)
          sums.for_each([](Vec& sum, int, int64_t) HWY_ATTR { sum = at_least(sum, zero()); });
        if (HWY_LIKELY(last - j >= kLanes)) {
          sums.for_each([&](Vec& sum, int r, int64_t v) HWY_ATTR { store(sum, c[r] + j + v); });
          continue;
        }
        sums.for_each([&](Vec& sum, int r, int64_t v) HWY_ATTR {
          store(sum, c[r] + j + v, v + kLanes < kVectors * kLanes ? kLanes : last - j);
        });
      }
    }
  }
}

using StripKernel = void(const Product&, const Block&);

template <int kRows, int kVectors>
constexpr StripKernel* strip_kernel() {
  if constexpr (kRows <= rows_for(kVectors)) return multiply_strips<kRows, kVectors>;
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

void multiply_columns(const Product& p, Block block, int64_t vectors) {
  const int64_t most = rows_for(static_cast<int>(vectors));
  // The last two strips share their rows: a thin one could not hide the latency of its sums.
  const int64_t spare = (block.i1 - block.i0) % most;
  const int64_t rest = spare == 0 ? 0 : std::min(block.i1 - block.i0, spare + most);
  const int64_t end = block.i1;
  const auto take = [&](int64_t count, int64_t rows) {
    block.i1 = block.i0 + count;
    if (count > 0) kernel_for(rows, vectors)(p, block);
    block.i0 = block.i1;
  };
  take(end - block.i0 - rest, most);
  if (rest > most) take(rest / 2, rest / 2);
  take(end - block.i0, end - block.i0);
}

void multiply_block(const Product& p, Block block) {
  const int64_t end = block.j1;
  block.j1 = block.j0 + (end - block.j0) / kPanel * kPanel;
  if (block.j1 > block.j0) multiply_columns(p, block, kPanelVectors);
  block.j0 = std::exchange(block.j1, end);
  if (block.j1 > block.j0) multiply_columns(p, block, ceil_div(block.j1 - block.j0, kLanes));
}

#if HWY_TARGET != HWY_SCALAR
// Four floats from each of the rows 0, 4, 8 and so on.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> load_quads(Tag tag, const float* from, int64_t row) {
  constexpr int64_t kHalf = hn::MaxLanes(Tag()) / 2;
  if constexpr (kHalf == 2) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_quads(half, from + kHalf * row, row), load_quads(half, from, row));
  }
}

// Transposes a row for each of the tag's lanes, from row `i` on, for as long as there are so many.
template <typename Tag>
HWY_INLINE void transpose_bands(Tag tag, const float* from, int64_t from_row, int64_t& i,
                                int64_t rows, int64_t columns, float* to, int64_t to_row) {
  constexpr int64_t kBand = hn::MaxLanes(Tag());
  for (; i + kBand <= rows; i += kBand) {
    const float* in = from + i * from_row;
    int64_t j = 0;
    for (; j + 4 <= columns; j += 4) {
      const auto r0 = load_quads(tag, in + j, from_row);
      const auto r1 = load_quads(tag, in + j + from_row, from_row);
      const auto r2 = load_quads(tag, in + j + 2 * from_row, from_row);
      const auto r3 = load_quads(tag, in + j + 3 * from_row, from_row);
      const auto low02 = hn::InterleaveLower(tag, r0, r2);
      const auto low13 = hn::InterleaveLower(tag, r1, r3);
      const auto high02 = hn::InterleaveUpper(tag, r0, r2);
      const auto high13 = hn::InterleaveUpper(tag, r1, r3);
      float* out = to + j * to_row + i;
      hn::StoreU(hn::InterleaveLower(tag, low02, low13), tag, out);
      hn::StoreU(hn::InterleaveUpper(tag, low02, low13), tag, out + to_row);
      hn::StoreU(hn::InterleaveLower(tag, high02, high13), tag, out + 2 * to_row);
      hn::StoreU(hn::InterleaveUpper(tag, high02, high13), tag, out + 3 * to_row);
    }
    for (; j < columns; ++j) {
      for (int r = 0; r < kBand; ++r) to[j * to_row + i + r] = in[r * from_row + j];
    }
  }
}
#endif

}  // namespace

void transpose(const float* from, int64_t from_row, int64_t rows, int64_t columns, float* to,
               int64_t to_row) {
  int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  transpose_bands(hn::CappedTag<float, 8>(), from, from_row, i, rows, columns, to, to_row);
  transpose_bands(hn::FixedTag<float, 4>(), from, from_row, i, rows, columns, to, to_row);
#endif
  for (; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) to[j * to_row + i] = from[i * from_row + j];
  }
}

void multiply(const Product& p) {
  if (p.k <= kMostDepth && p.k * p.n <= kBlockFloats) {
    // Several products go together while their right factors stay in L1 for the last rows.
    const int64_t together = std::max<int64_t>(1, 4096 / (p.k * p.n + 1));
    for (int64_t s = 0; s < p.series.count; s += together) {
      multiply_block(p, {0, p.m, 0, p.k, 0, p.n, s, std::min(s + together, p.series.count)});
    }
    return;
  }
  const int64_t depth = even_share(p.k, kMostDepth);
  const int64_t width = round_up(even_share(p.n, kBlockFloats / depth / kPanel * kPanel), kPanel);
  for (int64_t s = 0; s < p.series.count; ++s) {
    for (int64_t j = 0; j < p.n; j += width) {
      for (int64_t k = 0; k < p.k; k += depth) {
        multiply_block(
            p, {0, p.m, k, std::min(k + depth, p.k), j, std::min(j + width, p.n), s, s + 1});
      }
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
HWY_EXPORT(transpose);

Product Product::rows(int64_t i, int64_t count) const {
  Product part = *this;
  part.m = std::min(count, m - i);
  if (a_rows != nullptr) {
    part.a_rows += i;
  } else {
    part.a = a.from(i, 0);
  }
  if (c_rows != nullptr) {
    part.c_rows += i;
  } else {
    part.c += i * c_row;
  }
  return part;
}

Product Product::depth(int64_t p, int64_t count) const {
  Product part = *this;
  part.k = std::min(count, k - p);
  if (a_columns != nullptr) {
    part.a_columns += p;
  } else {
    part.a = a.from(0, p);
  }
  part.b.data += p * b.step;
  part.accumulate = accumulate || p > 0;
  if (p > 0) part.bias = nullptr;
  part.relu = relu && p + part.k == k;
  return part;
}

void multiply(const Product& product) { HWY_DYNAMIC_DISPATCH(multiply)(product); }

void pack(MatrixView b, int64_t k, int64_t n, int64_t width, float* packed) {
  HWY_DYNAMIC_DISPATCH(pack)(b, k, n, width, packed);
}

void transpose(const float* from, int64_t from_row, int64_t rows, int64_t columns, float* to,
               int64_t to_row) {
  HWY_DYNAMIC_DISPATCH(transpose)(from, from_row, rows, columns, to, to_row);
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
