#pragma once

#include "backend/cpu/kernels/sliding.h"

// The transforms of Winograd's F(4x4, 3x3): a 4x4 tile of outputs is A'[(G g G') * (B' d B)]A, for
// the filter g and a 6x6 patch d. The interpolation points are 0, infinity, and plus and minus
// sqrt(2) and its inverse, which lose fewer digits than the usual 1 and 2.

namespace tahr::backend::cpu {

inline constexpr int64_t kWinogradPoints = 36;

/// A run of tiles, numbered across images. In their transforms, channel c of point p of the run's
/// tile t is at t * tile_stride + p * point_stride + c.
struct TileRun {
  Sliding conv;
  int64_t first = 0;
  int64_t count = 0;
  const float* zeros = nullptr;  ///< Six pixels' worth, read in place of a row outside the image.
  float* spare = nullptr;  ///< Six pixels' worth, written in place of a row outside the image.
};

/// For `channels` channels: the floats between points, and between tiles.
int64_t point_stride(int64_t channels);
int64_t tile_stride(int64_t channels);

/// B' d B
void transform_input(const TileRun& run, const float* x, float* points);

/// A' m A, plus the bias, if any, and through a ReLU.
void transform_output(const TileRun& run, const float* points, const float* bias, bool relu,
                      float* y);

/// The transposes of transform_output() and transform_input(). The second adds to dx, since patches
/// overlap.
void transform_output_gradient(const TileRun& run, const float* dy, float* points);
void transform_input_gradient(const TileRun& run, const float* points, float* dx);

/// G g G' and its transpose, between 9 adjacent arrays of `count` and 36 that are `stride` apart.
void transform_filter(const float* taps, int64_t count, float* points, int64_t stride);
void transform_filter_gradient(const float* points, int64_t stride, int64_t count, float* taps);

}  // namespace tahr::backend::cpu
