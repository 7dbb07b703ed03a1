#pragma once

#include <cstdint>

namespace tahr::backend::cpu {

/// A non-zero of dy, and where its patch starts in a plane.
struct Hit {
  int32_t offset;
  float value;
};

/// The non-zeros of some cells, filter by filter: `counts[f]` of them from hits[f * capacity].
struct HitLists {
  int64_t filters = 0;
  int64_t capacity = 0;
  Hit* hits = nullptr;
  int32_t* counts = nullptr;
};

/// The most taps that one pass over the lists can hold in registers.
inline constexpr int64_t kMostPassTaps = 9;

int64_t count_nonzeros(const float* values, int64_t count);

/// Lists `dy`, [cells, filters]. A hit's offset is its cell's, plus, with `taps`, its tap's.
void list_hits(const float* dy, const float* taps, int64_t cells, const int32_t* cell_offsets,
               const int32_t* tap_offsets, const HitLists& lists);

/// A plane holds one vector of channels for each pixel, so that it fits in L1.
/// These copy a run of pixels from an image to a plane, and add it back.
void copy_to_plane(const float* image, int64_t pixels, int64_t channels, float* plane);
void add_from_plane(const float* plane, int64_t pixels, int64_t channels, int64_t count,
                    float* image);

/// `sums` and `weights` are [filters, taps] vectors; `offsets` has each tap's place in a patch.
/// Adds each hit's value times its patch to its filter's sums.
void gather_patches(const HitLists& lists, const float* plane, const int32_t* offsets, int64_t taps,
                    float* sums);

/// Adds each hit's value times its filter's weights to its patch.
void scatter_patches(const HitLists& lists, const float* weights, const int32_t* offsets,
                     int64_t taps, float* plane);

}  // namespace tahr::backend::cpu
