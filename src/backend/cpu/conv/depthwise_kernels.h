#pragma once

#include <cstdint>

namespace tahr::backend::cpu {

class Prefetcher;

/// Pixels that the same taps reach, each channel by itself. Offsets count floats.
struct TapRegion {
  int64_t channels = 0;
  int64_t pixels = 0;
  const int32_t* sources = nullptr;  ///< For each pixel, where its taps are counted from.
  const int32_t* targets = nullptr;  ///< For each pixel, where its result goes.
  int64_t taps = 0;
  const int32_t* reach = nullptr;    ///< For each tap, its offset from a source.
  const int32_t* weights = nullptr;  ///< For each tap, its offset in the filter.
  Prefetcher* ahead = nullptr;       ///< Advanced by the multiply-adds.
};

/// Each target becomes the sum of its taps times their weights, plus `bias` if there is one.
void weigh_taps(const TapRegion& region, const float* from, const float* filter, const float* bias,
                bool relu, float* to);

/// Adds to each weight's sum the products of what its tap finds in x with the targets in dy.
void correlate_taps(const TapRegion& region, const float* x, const float* dy, float* sums);

}  // namespace tahr::backend::cpu
