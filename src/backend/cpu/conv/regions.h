#pragma once

#include <vector>

#include "backend/cpu/kernels/sliding.h"

namespace tahr::backend::cpu {

/// Pixels for which the same taps of a window fall inside the image, so that a kernel needs no
/// padded copy and does no work on padding. Offsets count floats.
struct Region {
  std::vector<int32_t> sources;  ///< For each pixel, image by image: where its first tap reads.
  std::vector<int32_t> targets;  ///< For each pixel, where its result goes.
  std::vector<int32_t> taps;     ///< Row times the window's width, plus column.
  std::vector<int32_t> reach;    ///< For each tap, from a source.
};

/// Cuts the output pixels of `images` images into regions, whose sources are in the input.
std::vector<Region> output_regions(const Sliding& conv, int64_t images);

/// For the input's gradient: cuts the inputs, whose sources are in the output.
std::vector<Region> input_regions(const Sliding& conv, int64_t images);

}  // namespace tahr::backend::cpu
