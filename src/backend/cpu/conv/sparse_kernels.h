#pragma once

#include <cstdint>

// The inner loops of a convolution's sparse gradients. Both keep their sums in registers while they
// run through a list of non-zeros: the filter's gradient one filter's list, and the input's
// gradient one pixel's.

namespace tahr::backend::cpu {

/// Some cells of dy, [count, filters], and where their patches start, in pixels.
struct Cells {
  const float* dy = nullptr;
  const float* argmax = nullptr;  ///< Null with no pool.
  int64_t count = 0;
  int64_t filters = 0;
  const int32_t* offsets = nullptr;
  const int32_t* pool_offsets = nullptr;
  int64_t pool_taps = 1;
};

int64_t count_nonzeros(const float* values, int64_t count);

/// A non-zero of dy, and where its patch starts in a plane.
struct Hit {
  int32_t offset;
  float value;
};

/// The non-zeros filter by filter: `counts[f]` of them from hits[f * capacity].
struct HitLists {
  int64_t filters = 0;
  int64_t capacity = 0;
  Hit* hits = nullptr;
  int32_t* counts = nullptr;
};

void list_hits(const Cells& cells, int64_t plane_channels, const HitLists& lists);

/// A plane holds at most one vector of channels for each pixel, so that it fits in L1.
void copy_to_plane(const float* image, int64_t pixels, int64_t channels, float* plane);

/// Adds each hit's value times its patch to its filter's `sums`, which are [filters, count]
/// vectors. `offsets` has each vector's place in a patch.
inline constexpr int64_t kMostGatheredVectors = 9;
void gather_patches(const HitLists& lists, const float* plane, const int32_t* offsets,
                    int64_t count, float* sums);

/// A patch as a row of vectors, cut into passes of `pass_vectors`; the last may be shorter.
struct PatchVectors {
  const int32_t* offsets = nullptr;  ///< In floats from the patch's start.
  int64_t count = 0;
  int64_t pass_vectors = 0;
  const float* weights = nullptr;  ///< [pass][filter][vector of the pass]
};

/// Adds each non-zero times its filter to its patch of `dx`, whose pixels have `channels`.
inline constexpr int64_t kMostScatteredVectors = 12;
void scatter_patches(const Cells& cells, const PatchVectors& patch, int64_t channels, float* dx);

}  // namespace tahr::backend::cpu
