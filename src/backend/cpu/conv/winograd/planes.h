#pragma once

#include <algorithm>
#include <cstdint>

#include "backend/cpu/kernels/isa.h"

// What Winograd's method multiplies: a matrix, or plane, for each of a tile's 6 by 6 points.

namespace tahr::backend::cpu {

class Prefetcher;

inline constexpr int kWinogradSide = 6;
inline constexpr int64_t kWinogradPoints = int64_t{kWinogradSide} * kWinogradSide;

/// Up to three taps of a window along one axis, each a stride after the one before. They are a
/// convolution of stride 1 on every so-manyth pixel.
struct AxisPiece {
  int64_t first_tap = 0;
  int64_t taps = 3;

  /// Two taps stand as (g0, g1, 0), and one as (0, g1, 0), which makes the outer points zero.
  int first_point() const { return taps == 1 ? 1 : 0; }
  int end_point() const { return taps == 3 ? 6 : 5; }
  int points() const { return end_point() - first_point(); }
};

struct Piece {
  AxisPiece y;
  AxisPiece x;

  int64_t points() const { return int64_t{y.points()} * x.points(); }
};

/// The layout of a run's transformed inputs or outputs, with a row for each tile. Its strides are
/// constants, so that neither transforms nor products compute addresses. They are odd numbers of
/// cache lines, which keeps the planes out of each other's cache sets.
struct TilePlanes {
  static constexpr int64_t kMostTiles = 64;
  static constexpr int64_t kBlockColumns = 16;
  static constexpr int64_t kPlane = (kMostTiles + 1) * kBlockColumns;
  static constexpr int64_t kBlock = kWinogradPoints * kPlane + kBlockColumns;

  static constexpr int64_t at(uint64_t tile, uint64_t column) {
    return column / kBlockColumns * kBlock + tile * kBlockColumns + column % kBlockColumns;
  }
  static constexpr int64_t size(int64_t columns) {
    return ceil_div(columns, kBlockColumns) * kBlock;
  }
};

/// The layout of a transformed filter or its gradient: each plane is cut into panels of columns,
/// which follow each other in the order of their use.
struct FilterPlanes {
  FilterPlanes(int64_t row_count, int64_t column_count);

  int64_t width_at(int64_t column) const { return std::min(width, padded_columns - column); }
  int64_t panel_at(int64_t column) const { return column * padded_rows; }

  int64_t rows;
  int64_t columns;
  int64_t padded_rows;
  int64_t padded_columns;
  int64_t width;  ///< Of all panels but the last.
  int64_t plane;  ///< The floats between planes.
};

/// One product for each point of a piece. The tiles have planes for all 36 points, and the filter
/// only for those of the piece.
struct PlaneProducts {
  Piece piece;
  int64_t tiles = 0;
  FilterPlanes filter;
  Prefetcher* ahead = nullptr;  ///< Advanced by the multiply-adds.
};

/// to = from filter, or with `accumulate` to += from filter.
void apply_filter(const PlaneProducts& products, const float* from, const float* filter, float* to,
                  bool accumulate);

/// filter += from' to
void add_filter_gradient(const PlaneProducts& products, const float* from, const float* to,
                         float* filter);

}  // namespace tahr::backend::cpu
