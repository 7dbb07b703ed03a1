#include "backend/cpu/conv/sparse_kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/conv/sparse_kernels.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

// A bit for each non-zero among up to 64 values.
HWY_INLINE uint64_t nonzero_bits(const float* values, int64_t count) {
  uint64_t bits = 0;
  for (int64_t i = 0; i < count; i += kLanes) {
    uint8_t bytes[8] = {};
    hn::StoreMaskBits(Floats(), is_nonzero(load(values + i)), bytes);
    bits |= uint64_t{kLanes > 8 ? bytes[0] | unsigned{bytes[1]} << 8 : bytes[0]} << i;
  }
  return count < 64 ? bits & ((uint64_t{1} << count) - 1) : bits;
}

template <int kTaps>
void gather(const HitLists& lists, const float* plane, const int32_t* offsets, float* sums) {
  const float* at[kTaps];
  TAHR_UNROLL
  for (int t = 0; t < kTaps; ++t) at[t] = plane + offsets[t];
  for (int64_t f = 0; f < lists.filters; ++f, sums += kTaps * kLanes) {
    const Hit* hit = lists.hits + f * lists.capacity;
    const Hit* end = hit + lists.counts[f];
    if (hit == end) continue;
    Vec totals[kTaps];
    TAHR_UNROLL
    for (int t = 0; t < kTaps; ++t) totals[t] = load(sums + t * kLanes);
    for (; hit != end; ++hit) {
      const Vec value = splat(hit->value);
      const int64_t offset = hit->offset;
      TAHR_UNROLL
      for (int t = 0; t < kTaps; ++t)
        totals[t] = hn::MulAdd(value, load(at[t] + offset), totals[t]);
    }
    TAHR_UNROLL
    for (int t = 0; t < kTaps; ++t) store(totals[t], sums + t * kLanes);
  }
}

template <int kTaps>
void scatter(const HitLists& lists, const float* weights, const int32_t* offsets, float* plane) {
  float* at[kTaps];
  TAHR_UNROLL
  for (int t = 0; t < kTaps; ++t) at[t] = plane + offsets[t];
  for (int64_t f = 0; f < lists.filters; ++f, weights += kTaps * kLanes) {
    const Hit* hit = lists.hits + f * lists.capacity;
    const Hit* end = hit + lists.counts[f];
    Vec filter[kTaps];
    TAHR_UNROLL
    for (int t = 0; t < kTaps; ++t) filter[t] = load(weights + t * kLanes);
    for (; hit != end; ++hit) {
      const Vec value = splat(hit->value);
      const int64_t offset = hit->offset;
      TAHR_UNROLL
      for (int t = 0; t < kTaps; ++t) {
        store(hn::MulAdd(value, filter[t], load(at[t] + offset)), at[t] + offset);
      }
    }
  }
}

template <size_t... kIndex>
constexpr auto kernels_by_taps(std::index_sequence<kIndex...> /*indices*/) {
  return std::array{std::pair(&gather<kIndex + 1>, &scatter<kIndex + 1>)...};
}

constexpr auto kKernels = kernels_by_taps(std::make_index_sequence<kMostPassTaps>());

}  // namespace

int64_t count_nonzeros(const float* values, int64_t count) {
  int64_t total = 0;
  for (int64_t i = 0; i < count; i += kLanes) {
    total += hn::CountTrue(Floats(), is_nonzero(load(values + i, count - i)));
  }
  return total;
}

void list_hits(const float* dy, const float* taps, int64_t cells, const int32_t* cell_offsets,
               const int32_t* tap_offsets, const HitLists& given) {
  const HitLists lists = given;  // A copy that the stores cannot alias.
  std::fill_n(lists.counts, lists.filters, 0);
  for (int64_t cell = 0; cell < cells; ++cell) {
    const int32_t origin = cell_offsets[cell];
    const float* values = dy + cell * lists.filters;
    const int32_t* winners = taps != nullptr ? as_ints(taps) + cell * lists.filters : nullptr;
    for (int64_t first = 0; first < lists.filters; first += 64) {
      uint64_t bits = nonzero_bits(values + first, std::min<int64_t>(64, lists.filters - first));
      for (; bits != 0; bits &= bits - 1) {
        const int64_t f = first + std::countr_zero(bits);
        const int32_t offset = origin + (winners != nullptr ? tap_offsets[winners[f]] : 0);
        lists.hits[f * lists.capacity + lists.counts[f]++] = {offset, values[f]};
      }
    }
  }
}

void copy_to_plane(const float* image, int64_t pixels, int64_t channels, float* plane) {
  for (int64_t p = 0; p < pixels; ++p) store(load(image + p * channels), plane + p * kLanes);
}

void add_from_plane(const float* plane, int64_t pixels, int64_t channels, int64_t count,
                    float* image) {
  for (int64_t p = 0; p < pixels; ++p, image += channels) {
    store(load(plane + p * kLanes) + load(image), image, count);
  }
}

void gather_patches(const HitLists& lists, const float* plane, const int32_t* offsets, int64_t taps,
                    float* sums) {
  kKernels[taps - 1].first(lists, plane, offsets, sums);
}

void scatter_patches(const HitLists& lists, const float* weights, const int32_t* offsets,
                     int64_t taps, float* plane) {
  kKernels[taps - 1].second(lists, weights, offsets, plane);
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {

HWY_EXPORT(count_nonzeros);
HWY_EXPORT(list_hits);
HWY_EXPORT(copy_to_plane);
HWY_EXPORT(add_from_plane);
HWY_EXPORT(gather_patches);
HWY_EXPORT(scatter_patches);

int64_t count_nonzeros(const float* values, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(count_nonzeros)(values, count);
}

void list_hits(const float* dy, const float* taps, int64_t cells, const int32_t* cell_offsets,
               const int32_t* tap_offsets, const HitLists& lists) {
  HWY_DYNAMIC_DISPATCH(list_hits)(dy, taps, cells, cell_offsets, tap_offsets, lists);
}

void copy_to_plane(const float* image, int64_t pixels, int64_t channels, float* plane) {
  HWY_DYNAMIC_DISPATCH(copy_to_plane)(image, pixels, channels, plane);
}

void add_from_plane(const float* plane, int64_t pixels, int64_t channels, int64_t count,
                    float* image) {
  HWY_DYNAMIC_DISPATCH(add_from_plane)(plane, pixels, channels, count, image);
}

void gather_patches(const HitLists& lists, const float* plane, const int32_t* offsets, int64_t taps,
                    float* sums) {
  HWY_DYNAMIC_DISPATCH(gather_patches)(lists, plane, offsets, taps, sums);
}

void scatter_patches(const HitLists& lists, const float* weights, const int32_t* offsets,
                     int64_t taps, float* plane) {
  HWY_DYNAMIC_DISPATCH(scatter_patches)(lists, weights, offsets, taps, plane);
}

}  // namespace tahr::backend::cpu
#endif
