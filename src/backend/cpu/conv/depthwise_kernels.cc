#include "backend/cpu/conv/depthwise_kernels.h"

#include "backend/cpu/kernels/prefetcher.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/conv/depthwise_kernels.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

// A strip of pixels shares the loads of the weights, and hides the latency of its sums.
template <int kPixels>
HWY_INLINE void weigh_strip(const TapRegion& region, int64_t first, const float* from,
                            const float* filter, const float* bias, bool relu, float* to) {
  const float* sources[kPixels];
  TAHR_UNROLL
  for (int p = 0; p < kPixels; ++p) sources[p] = from + region.sources[first + p];
  if (region.ahead != nullptr) region.ahead->advance(kPixels * region.taps * region.channels);
  for (int64_t c = 0; c < region.channels; c += kLanes) {
    Vec sums[kPixels];
    TAHR_UNROLL
    for (int p = 0; p < kPixels; ++p) sums[p] = bias != nullptr ? load(bias + c) : zero();
    for (int64_t tap = 0; tap < region.taps; ++tap) {
      const Vec weight = load(filter + region.weights[tap] + c);
      const int64_t at = region.reach[tap] + c;
      TAHR_UNROLL
      for (int p = 0; p < kPixels; ++p)
        sums[p] = hn::MulAdd(load(sources[p] + at), weight, sums[p]);
    }
    TAHR_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      store(relu ? at_least(sums[p], zero()) : sums[p], to + region.targets[first + p] + c,
            region.channels - c);
    }
  }
}

template <int kPixels>
HWY_INLINE void correlate_strip(const TapRegion& region, int64_t first, const float* x,
                                const float* dy, float* sums) {
  const float* sources[kPixels];
  TAHR_UNROLL
  for (int p = 0; p < kPixels; ++p) sources[p] = x + region.sources[first + p];
  if (region.ahead != nullptr) region.ahead->advance(kPixels * region.taps * region.channels);
  for (int64_t c = 0; c < region.channels; c += kLanes) {
    Vec slopes[kPixels];
    TAHR_UNROLL
    for (int p = 0; p < kPixels; ++p) slopes[p] = load(dy + region.targets[first + p] + c);
    for (int64_t tap = 0; tap < region.taps; ++tap) {
      float* total = sums + region.weights[tap] + c;
      const int64_t at = region.reach[tap] + c;
      Vec sum = load(total);
      TAHR_UNROLL
      for (int p = 0; p < kPixels; ++p) sum = hn::MulAdd(load(sources[p] + at), slopes[p], sum);
      store(sum, total, region.channels - c);
    }
  }
}

}  // namespace

void weigh_taps(const TapRegion& given, const float* from, const float* filter, const float* bias,
                bool relu, float* to) {
  const TapRegion region = given;  // A copy that the stores cannot alias.
  int64_t p = 0;
  for (; p + 8 <= region.pixels; p += 8) weigh_strip<8>(region, p, from, filter, bias, relu, to);
  for (; p + 4 <= region.pixels; p += 4) weigh_strip<4>(region, p, from, filter, bias, relu, to);
  for (; p + 2 <= region.pixels; p += 2) weigh_strip<2>(region, p, from, filter, bias, relu, to);
  if (p < region.pixels) weigh_strip<1>(region, p, from, filter, bias, relu, to);
}

void correlate_taps(const TapRegion& given, const float* x, const float* dy, float* sums) {
  const TapRegion region = given;
  int64_t p = 0;
  for (; p + 8 <= region.pixels; p += 8) correlate_strip<8>(region, p, x, dy, sums);
  for (; p + 4 <= region.pixels; p += 4) correlate_strip<4>(region, p, x, dy, sums);
  for (; p + 2 <= region.pixels; p += 2) correlate_strip<2>(region, p, x, dy, sums);
  if (p < region.pixels) correlate_strip<1>(region, p, x, dy, sums);
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {

HWY_EXPORT(weigh_taps);
HWY_EXPORT(correlate_taps);

void weigh_taps(const TapRegion& region, const float* from, const float* filter, const float* bias,
                bool relu, float* to) {
  HWY_DYNAMIC_DISPATCH(weigh_taps)(region, from, filter, bias, relu, to);
}

void correlate_taps(const TapRegion& region, const float* x, const float* dy, float* sums) {
  HWY_DYNAMIC_DISPATCH(correlate_taps)(region, x, dy, sums);
}

}  // namespace tahr::backend::cpu
#endif
