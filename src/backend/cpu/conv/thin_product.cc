#include "backend/cpu/conv/thin_product.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/conv/thin_product.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

using Parts = std::span<const ThinProduct::Part>;

// Calls `function(columns, first)` on up to three columns at a time, their count a constant.
template <typename Function>
HWY_INLINE void by_columns(int64_t columns, const Function& function) {
  int64_t first = 0;
  for (; columns - first == 3 || columns - first > 4; first += 3) {
    function(std::integral_constant<int, 3>(), first);
  }
  for (; columns - first >= 2; first += 2) function(std::integral_constant<int, 2>(), first);
  if (first < columns) function(std::integral_constant<int, 1>(), first);
}

template <int kHeight, int kColumns, typename Function>
HWY_INLINE void for_each_sum(Vec (&sums)[kHeight][kColumns], const Function& function) {
  TAHR_UNROLL
  for (int i = 0; i < kHeight; ++i) {
    TAHR_UNROLL
    for (int j = 0; j < kColumns; ++j) function(sums[i][j], i, j);
  }
}

// Both kernels fill up their last strip by repeating its last pixel or part.

template <int kColumns, bool kMasked>
HWY_INLINE void multiply_columns(const Product& p, Parts parts, int64_t column) {
  constexpr int kPixels = kColumns == 1 ? 8 : 4;
  const int64_t stride = std::ssize(parts) * kLanes;
  for (int64_t pixel = 0; pixel < p.m; pixel += kPixels) {
    if (p.prefetcher != nullptr) p.prefetcher->advance(kPixels * kColumns * p.k);
    const float* patches[kPixels];
    TAHR_UNROLL
    for (int i = 0; i < kPixels; ++i)
      patches[i] = p.a.data + p.a_rows[std::min(pixel + i, p.m - 1)];
    Vec sums[kPixels][kColumns];
    for_each_sum(sums, [](Vec& sum, int, int) HWY_ATTR { sum = zero(); });
    const float* weights = p.b.data + column * stride;
    for (const ThinProduct::Part& part : parts) {
      const Mask used = first(part.count);
      for_each_sum(sums, [&](Vec& sum, int i, int j) HWY_ATTR {
        const Vec x = load(patches[i] + part.offset);
        sum =
            hn::MulAdd(kMasked ? hn::IfThenElseZero(used, x) : x, load(weights + j * stride), sum);
      });
      weights += kLanes;
    }
    for_each_sum(sums, [&](Vec& sum, int i, int j) HWY_ATTR {
      const int64_t row = std::min(pixel + i, p.m - 1);
      const float total = sum_of(sum) + (p.bias != nullptr ? p.bias[column + j] : 0);
      p.c[(p.c_rows != nullptr ? p.c_rows[row] : row * p.c_row) + column + j] =
          p.relu && total < 0 ? 0 : total;
    });
  }
}

// The lanes that a part does not use gather sums that nothing reads.
template <int kColumns>
HWY_INLINE void add_gradient_columns(Parts parts, const float* x, std::span<const int32_t> origins,
                                     const float* dy, int64_t columns, float* totals) {
  constexpr int kParts = kColumns == 1 ? 8 : 4;
  const int64_t count = std::ssize(parts);
  for (int64_t first = 0; first < count; first += kParts) {
    const auto part = [&](int i) { return std::min(first + i, count - 1); };
    const float* sources[kParts];
    TAHR_UNROLL
    for (int i = 0; i < kParts; ++i) sources[i] = x + parts[part(i)].offset;
    Vec sums[kParts][kColumns];
    for_each_sum(sums, [](Vec& sum, int, int) HWY_ATTR { sum = zero(); });
    const float* slopes = dy;
    for (const int32_t origin : origins) {
      for_each_sum(sums, [&](Vec& sum, int i, int j) HWY_ATTR {
        sum = hn::MulAdd(load(sources[i] + origin), splat(slopes[j]), sum);
      });
      slopes += columns;
    }
    const auto total = [&](int i, int j) { return totals + (j * count + part(i)) * kLanes; };
    for_each_sum(sums, [&](Vec& sum, int i, int j) HWY_ATTR { sum = sum + load(total(i, j)); });
    for_each_sum(sums, [&](Vec& sum, int i, int j) HWY_ATTR { store(sum, total(i, j)); });
  }
}

}  // namespace

HWY_FLATTEN void multiply_thin(const Product& given, Parts parts) {
  const Product product = given;  // A copy that the stores cannot alias.
  const bool fills_vectors = product.k == std::ssize(parts) * kLanes;
  by_columns(product.n, [&](auto count, int64_t column) HWY_ATTR {
    constexpr int kColumns = decltype(count)::value;
    fills_vectors ? multiply_columns<kColumns, false>(product, parts, column)
                  : multiply_columns<kColumns, true>(product, parts, column);
  });
}

HWY_FLATTEN void add_thin_gradient(Parts parts, const float* x, std::span<const int32_t> origins,
                                   const float* dy, int64_t columns, float* sums) {
  by_columns(columns, [&](auto count, int64_t first) HWY_ATTR {
    add_gradient_columns<decltype(count)::value>(parts, x, origins, dy + first, columns,
                                                 sums + first * std::ssize(parts) * kLanes);
  });
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {

HWY_EXPORT(multiply_thin);
HWY_EXPORT(add_thin_gradient);

ThinProduct::ThinProduct(std::span<const int32_t> patch, int64_t columns)
    : columns_(columns), lanes_(current_isa().lanes) {
  for (int32_t i = 0; i < std::ssize(patch); ++i) {
    if (i == 0 || parts_.back().count == lanes_ || patch[i] != patch[i - 1] + 1) {
      parts_.push_back({patch[i], 0, i});
    }
    ++parts_.back().count;
  }
}

double ThinProduct::cycles() const {
  return static_cast<double>(columns_) * (0.7 * static_cast<double>(parts_.size()) + 5);
}

int64_t ThinProduct::packed_size() const { return columns_ * std::ssize(parts_) * lanes_; }

void ThinProduct::pack(const float* weights, float* packed) const {
  for (int64_t j = 0; j < columns_; ++j) {
    for (const Part& part : parts_) {
      for (int64_t i = 0; i < lanes_; ++i) {
        *packed++ = i < part.count ? weights[(part.first + i) * columns_ + j] : 0;
      }
    }
  }
}

void ThinProduct::unpack(const float* packed, float* weights) const {
  for (int64_t j = 0; j < columns_; ++j) {
    for (const Part& part : parts_) {
      for (int64_t i = 0; i < part.count; ++i) weights[(part.first + i) * columns_ + j] = packed[i];
      packed += lanes_;
    }
  }
}

void ThinProduct::multiply(const Product& product) const {
  HWY_DYNAMIC_DISPATCH(multiply_thin)(product, parts_);
}

void ThinProduct::add_gradient(const float* x, const int32_t* origins, const float* dy,
                               int64_t pixels, float* sums) const {
  constexpr int64_t kPixels = 96;  // Their patches stay in L1 from one strip of parts to the next.
  for (int64_t i = 0; i < pixels; i += kPixels) {
    const std::span some(origins + i, std::min(kPixels, pixels - i));
    HWY_DYNAMIC_DISPATCH(add_thin_gradient)(parts_, x, some, dy + i * columns_, columns_, sums);
  }
}

}  // namespace tahr::backend::cpu
#endif
