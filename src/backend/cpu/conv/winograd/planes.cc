#include "backend/cpu/conv/winograd/planes.h"

#include <algorithm>

#include "backend/cpu/kernels/prefetcher.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/conv/winograd/planes.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLine = TilePlanes::kBlockColumns;
constexpr int kSteps = 4;  // Of the depth, between two tests of the loop.

// The offset of a panel's vector in a row of tiles. Where vectors are shorter than a block, a panel
// lies within one.
constexpr int64_t tile_vector(int v) { return v * (kLanes == kLine ? TilePlanes::kBlock : kLanes); }

// C (+)= A B, for a few rows of one panel. Going forward, A and C are tiles and B is the filter.
// For the filter's gradient, A is transposed, B is tiles and C is the filter.
template <bool kGradient, int kRows, int kVectors>
struct Strip {
  static constexpr int64_t kWidth = kVectors * kLanes;
  static constexpr int64_t kStepOfA = kGradient ? kLine : 1;
  static constexpr int64_t kStepOfB = kGradient ? kLine : kWidth;

  Vec sums[kRows][kVectors];

  // On Arm, a constructor that GCC writes itself lacks the target's attribute, and cannot inline.
  HWY_INLINE Strip() {}  // NOLINT(modernize-use-equals-default)

  template <typename Function>
  HWY_INLINE void for_each(float* c, const Function& function) {
    TAHR_UNROLL
    for (int r = 0; r < kRows; ++r) {
      TAHR_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        function(sums[r][v],
                 c + (kGradient ? r * kWidth + v * kLanes : r * kLine + tile_vector(v)));
      }
    }
  }

  HWY_INLINE void add_outer_product(const float* a, const float* b) {
    Vec right[kVectors];
    TAHR_UNROLL
    for (int v = 0; v < kVectors; ++v)
      right[v] = load(b + (kGradient ? tile_vector(v) : v * kLanes));
    TAHR_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vec left = splat(a[kGradient ? r : r * kLine]);
      TAHR_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
    }
  }

  // A large filter comes from memory, so the strip prefetches as much of it, from `next` on, as
  // a fourth of its own steps would read.
  HWY_INLINE void run(const float* a, const float* b, float* c, int64_t depth, bool accumulate,
                      const float* next) {
    for_each(c, [](Vec& sum, float* /*to*/) HWY_ATTR { sum = zero(); });
    for (int64_t done = kSteps; done <= depth; done += kSteps, next += kWidth) {
      TAHR_UNROLL
      for (int64_t line = 0; line < kWidth; line += kLine) prefetch(next, line);
      TAHR_UNROLL
      for (int k = 0; k < kSteps; ++k, a += kStepOfA, b += kStepOfB) add_outer_product(a, b);
      if (!kGradient && done % kLine == 0) a += TilePlanes::kBlock - kLine;
    }
    for (int64_t k = depth & (kSteps - 1); k > 0; --k, a += kStepOfA, b += kStepOfB) {
      add_outer_product(a, b);
    }
    if (accumulate) for_each(c, [](Vec& sum, float* to) HWY_ATTR { sum = sum + load(to); });
    for_each(c, [](Vec& sum, float* to) HWY_ATTR { store(sum, to); });
  }
};

// Works on rows up to a multiple of 4.
template <bool kGradient, int kVectors>
HWY_FLATTEN HWY_NOINLINE void multiply_panel(const float* a, const float* b, float* c, int64_t rows,
                                             int64_t depth, bool accumulate) {
  constexpr int kMost = kRegisters == 32 ? (kVectors == 1 ? 16 : 8) : (kVectors == 1 ? 8 : 6);
  constexpr int64_t kWidth = kVectors * kLanes;
  const float* next_panel = b + depth * kWidth;
  for (int64_t row = 0; row < rows; next_panel += depth / kSteps * kWidth) {
    const auto take = [&](auto count) HWY_ATTR {
      float* to = c + row * (kGradient ? kWidth : kLine);
      Strip<kGradient, decltype(count)::value, kVectors>().run(
          a + (kGradient ? TilePlanes::at(0, row) : TilePlanes::at(row, 0)), b, to, depth,
          kGradient || accumulate, kGradient ? to + 2 * kMost * kWidth : next_panel);
      row += count;
    };
    const int64_t left = kGradient ? std::min(rows - row, kLine - (row & (kLine - 1))) : rows - row;
    // Seven or eight rows go as two fours, and not as a six and a few.
    if (left > std::max(4, kMost - 4) && (kMost != 6 || (left != 7 && left != 8))) {
      take(std::integral_constant<int, kMost>());
    } else if (kMost > 8 && left > 4) {
      take(std::integral_constant<int, std::min(kMost, 8)>());
    } else {
      take(std::integral_constant<int, 4>());
    }
  }
}

template <bool kGradient>
HWY_INLINE auto* panel_kernel(int64_t width) {
  if constexpr (kLanes == kLine) {
    if (width == 3 * kLanes) return multiply_panel<kGradient, 3>;
  }
  return width == kLanes ? multiply_panel<kGradient, 1> : multiply_panel<kGradient, 2>;
}

// Calls `multiply(width, point, tiles, filter)` with the offsets of each point's plane of tiles,
// and of each of its panels in the tiles and in the filter.
template <typename Multiply>
HWY_INLINE void for_each_panel(const PlaneProducts& products, const Multiply& multiply) {
  const auto [piece, tiles, filter, ahead] = products;
  int64_t plane = 0;
  for (int i = piece.y.first_point(); i < piece.y.end_point(); ++i) {
    for (int j = piece.x.first_point(); j < piece.x.end_point(); ++j, plane += filter.plane) {
      const int64_t point = (i * kWinogradSide + j) * TilePlanes::kPlane;
      for (int64_t column = 0; column < filter.columns; column += filter.width) {
        const int64_t width = filter.width_at(column);
        if (ahead != nullptr) ahead->advance(tiles * filter.rows * width);
        multiply(width, point, point + TilePlanes::at(0, column), plane + filter.panel_at(column));
      }
    }
  }
}

}  // namespace

void apply_filter(const PlaneProducts& products, const float* from, const float* filter, float* to,
                  bool accumulate) {
  for_each_panel(products,
                 [&](int64_t width, int64_t point, int64_t tiles, int64_t panel) HWY_ATTR {
                   panel_kernel<false>(width)(from + point, filter + panel, to + tiles,
                                              products.tiles, products.filter.rows, accumulate);
                 });
}

void add_filter_gradient(const PlaneProducts& products, const float* from, const float* to,
                         float* filter) {
  for_each_panel(products,
                 [&](int64_t width, int64_t point, int64_t tiles, int64_t panel) HWY_ATTR {
                   panel_kernel<true>(width)(from + point, to + tiles, filter + panel,
                                             products.filter.rows, products.tiles, true);
                 });
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {

HWY_EXPORT(apply_filter);
HWY_EXPORT(add_filter_gradient);

FilterPlanes::FilterPlanes(int64_t row_count, int64_t column_count)
    : rows(row_count), columns(column_count), padded_rows(round_up(rows, 4)) {
  const int64_t lanes = current_isa().lanes;
  padded_columns = round_up(columns, lanes);
  width = lanes * (lanes == TilePlanes::kBlockColumns && padded_columns / lanes % 3 != 1 ? 3 : 2);
  plane = round_up(padded_rows * padded_columns, kMostLanes) + kMostLanes;
}

void apply_filter(const PlaneProducts& products, const float* from, const float* filter, float* to,
                  bool accumulate) {
  HWY_DYNAMIC_DISPATCH(apply_filter)(products, from, filter, to, accumulate);
}

void add_filter_gradient(const PlaneProducts& products, const float* from, const float* to,
                         float* filter) {
  HWY_DYNAMIC_DISPATCH(add_filter_gradient)(products, from, to, filter);
}

}  // namespace tahr::backend::cpu
#endif
