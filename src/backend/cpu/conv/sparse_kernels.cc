#include "backend/cpu/conv/sparse_kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <span>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/conv/sparse_kernels.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

// A bit for each of up to 64 values that passes the test.
template <typename Test>
HWY_INLINE uint64_t bits_where(const float* values, int64_t count, const Test& test) {
  uint64_t bits = 0;
  TAHR_UNROLL
  for (int64_t i = 0; i < 64; i += kLanes) {
    if (i < count) bits |= uint64_t{bits_of(test(load(values + i)))} << i;
  }
  return count < 64 ? bits & ((uint64_t{1} << count) - 1) : bits;
}

HWY_INLINE uint64_t nonzero_bits(const float* values, int64_t count) {
  return bits_where(values, count, [](Vec v) HWY_ATTR { return is_nonzero(v); });
}

template <int kVectors>
void gather(const HitLists& lists, const float* plane, const int32_t* offsets, float* sums) {
  const float* at[kVectors];
  TAHR_UNROLL
  for (int t = 0; t < kVectors; ++t) at[t] = plane + offsets[t];
  for (int64_t f = 0; f < lists.filters; ++f, sums += kVectors * kLanes) {
    const Hit* hit = lists.hits + f * lists.capacity;
    const Hit* end = hit + lists.counts[f];
    if (hit == end) continue;
    Vec totals[kVectors];
    TAHR_UNROLL
    for (int t = 0; t < kVectors; ++t) totals[t] = zero();
    for (; hit != end; ++hit) {
      const Vec value = splat(hit->value);
      const int64_t offset = hit->offset;
      TAHR_UNROLL
      for (int t = 0; t < kVectors; ++t)
        totals[t] = hn::MulAdd(value, load(at[t] + offset), totals[t]);
    }
    TAHR_UNROLL
    for (int t = 0; t < kVectors; ++t)
      store(totals[t] + load(sums + t * kLanes), sums + t * kLanes);
  }
}

// One pixel of the convolution's output, and which of 64 filters have a non-zero there.
struct Source {
  uint64_t filters;
  int32_t values;  // The pixel's offset in dy.
  int32_t patch;   // Its patch's offset in dx.
};

template <int kVectors>
void scatter(std::span<const Source> sources, const float* dy, const float* weights,
             const int32_t* offsets, float* dx) {
  for (const Source source : sources) {
    Vec totals[kVectors];
    TAHR_UNROLL
    for (int v = 0; v < kVectors; ++v) totals[v] = zero();
    const float* values = dy + source.values;
    uint64_t bits = source.filters;
    do {
      const int64_t f = std::countr_zero(bits);
      const Vec value = splat(values[f]);
      const float* filter = weights + f * kVectors * kLanes;
      TAHR_UNROLL
      for (int v = 0; v < kVectors; ++v)
        totals[v] = hn::MulAdd(value, load(filter + v * kLanes), totals[v]);
    } while ((bits &= bits - 1) != 0);
    TAHR_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      float* to = dx + source.patch + offsets[v];
      store(totals[v] + load(to), to);
    }
  }
}

template <size_t... kIndex>
constexpr auto gather_kernels(std::index_sequence<kIndex...> /*indices*/) {
  return std::array{&gather<kIndex + 1>...};
}

template <size_t... kIndex>
constexpr auto scatter_kernels(std::index_sequence<kIndex...> /*indices*/) {
  return std::array{&scatter<kIndex + 1>...};
}

// Collects sources and scatters them a few hundred at a time, in the order of their number of
// non-zeros. The length of the short inner loop is then predicted, which doubles its speed.
class Scatterer {
 public:
  Scatterer(const Cells& cells, const PatchVectors& patch, int64_t first_filter, float* dx)
      : cells_(cells), patch_(patch), first_filter_(first_filter), dx_(dx) {}

  HWY_INLINE void add(const Source& source) {
    waiting_[count_] = source;
    count_ += source.filters != 0 ? 1 : 0;
    if (count_ == kMost) flush();
  }

  void flush() {
    static constexpr auto kKernels =
        scatter_kernels(std::make_index_sequence<kMostScatteredVectors>());
    std::array<int, 66> starts{};
    for (int i = 0; i < count_; ++i) ++starts[std::popcount(waiting_[i].filters) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::array<Source, kMost> sorted;
    for (int i = 0; i < count_; ++i)
      sorted[starts[std::popcount(waiting_[i].filters)]++] = waiting_[i];

    for (int64_t first = 0; first < patch_.count; first += patch_.pass_vectors) {
      const int64_t vectors = std::min(patch_.pass_vectors, patch_.count - first);
      const float* weights =
          patch_.weights + (first * cells_.filters + first_filter_ * vectors) * kLanes;
      kKernels[vectors - 1](std::span(sorted.data(), count_), cells_.dy, weights,
                            patch_.offsets + first, dx_);
    }
    count_ = 0;
  }

 private:
  static constexpr int kMost = 288;

  const Cells& cells_;
  const PatchVectors& patch_;
  int64_t first_filter_;
  float* dx_;
  std::array<Source, kMost> waiting_;
  int count_ = 0;
};

}  // namespace

int64_t count_nonzeros(const float* values, int64_t count) {
  int64_t total = 0;
  for (int64_t i = 0; i < count; i += kLanes) {
    total += hn::CountTrue(Floats(), is_nonzero(load(values + i, count - i)));
  }
  return total;
}

void list_hits(const Cells& given_cells, int64_t plane_channels, const HitLists& given_lists) {
  const Cells cells = given_cells;  // Copies that the stores cannot alias.
  const HitLists lists = given_lists;
  std::fill_n(lists.counts, lists.filters, 0);
  for (int64_t cell = 0; cell < cells.count; ++cell) {
    const int32_t origin = cells.offsets[cell];
    const float* values = cells.dy + cell * lists.filters;
    const int32_t* winners =
        cells.argmax != nullptr ? as_ints(cells.argmax) + cell * lists.filters : nullptr;
    for (int64_t first = 0; first < lists.filters; first += 64) {
      for (uint64_t bits = nonzero_bits(values + first, lists.filters - first); bits != 0;
           bits &= bits - 1) {
        const int64_t f = first + std::countr_zero(bits);
        const int32_t pixel = origin + (winners != nullptr ? cells.pool_offsets[winners[f]] : 0);
        lists.hits[f * lists.capacity + lists.counts[f]++] = {
            pixel * static_cast<int32_t>(plane_channels), values[f]};
      }
    }
  }
}

void copy_to_plane(const float* image, int64_t pixels, int64_t channels, float* plane) {
  if (channels <= kLanes) return copy(image, pixels * channels, plane);
  for (int64_t p = 0; p < pixels; ++p) store(load(image + p * channels), plane + p * kLanes);
}

void gather_patches(const HitLists& lists, const float* plane, const int32_t* offsets,
                    int64_t count, float* sums) {
  static constexpr auto kKernels = gather_kernels(std::make_index_sequence<kMostGatheredVectors>());
  kKernels[count - 1](lists, plane, offsets, sums);
}

void scatter_patches(const Cells& cells, const PatchVectors& patch, int64_t channels, float* dx) {
  const int tap_digits = std::bit_width(static_cast<uint64_t>(cells.pool_taps - 1));
  for (int64_t first = 0; first < cells.filters; first += 64) {
    const int64_t count = cells.filters - first;
    Scatterer scatterer(cells, patch, first, dx);
    for (int64_t cell = 0; cell < cells.count; ++cell) {
      const int64_t at = cell * cells.filters + first;
      const uint64_t alive = nonzero_bits(cells.dy + at, count);
      if (alive == 0) continue;
      uint64_t has_digit[32];  // By binary digit of the winning tap.
      for (int digit = 0; digit < tap_digits; ++digit) {
        has_digit[digit] = bits_where(cells.argmax + at, count, [=](Vec argmax) HWY_ATTR {
          return hn::RebindMask(
              Floats(), hn::TestBit(hn::BitCast(Ints(), argmax), hn::Set(Ints(), 1 << digit)));
        });
      }
      for (int64_t tap = 0; tap < cells.pool_taps; ++tap) {
        uint64_t won = alive;
        for (int digit = 0; digit < tap_digits; ++digit) {
          won &= (tap >> digit & 1) != 0 ? has_digit[digit] : ~has_digit[digit];
        }
        const int64_t pixel = cells.offsets[cell] + cells.pool_offsets[tap];
        scatterer.add({won, static_cast<int32_t>(at), static_cast<int32_t>(pixel * channels)});
      }
    }
    scatterer.flush();
  }
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {

HWY_EXPORT(count_nonzeros);
HWY_EXPORT(list_hits);
HWY_EXPORT(copy_to_plane);
HWY_EXPORT(gather_patches);
HWY_EXPORT(scatter_patches);

int64_t count_nonzeros(const float* values, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(count_nonzeros)(values, count);
}

void list_hits(const Cells& cells, int64_t plane_channels, const HitLists& lists) {
  HWY_DYNAMIC_DISPATCH(list_hits)(cells, plane_channels, lists);
}

void copy_to_plane(const float* image, int64_t pixels, int64_t channels, float* plane) {
  HWY_DYNAMIC_DISPATCH(copy_to_plane)(image, pixels, channels, plane);
}

void gather_patches(const HitLists& lists, const float* plane, const int32_t* offsets,
                    int64_t count, float* sums) {
  HWY_DYNAMIC_DISPATCH(gather_patches)(lists, plane, offsets, count, sums);
}

void scatter_patches(const Cells& cells, const PatchVectors& patch, int64_t channels, float* dx) {
  HWY_DYNAMIC_DISPATCH(scatter_patches)(cells, patch, channels, dx);
}

}  // namespace tahr::backend::cpu
#endif
