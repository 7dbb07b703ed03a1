#pragma once

#include <array>
#include <vector>

#include "backend/cpu/conv/winograd/planes.h"
#include "backend/cpu/kernels/sliding.h"

// The transforms of Winograd's F(4x4, 3x3): a 4x4 tile of outputs is A'[(G g G') * (B' d B)]A, for
// the filter g and a 6x6 patch d. The interpolation points are 0, infinity, and plus and minus
// sqrt(2) and its inverse, which lose fewer digits than the usual 1 and 2.

namespace tahr::backend::cpu {

/// Where the tiles' squares lie along one axis of an image: line i of tile t is at
/// origin + (4 * t + i) * stride.
struct SquareAxis {
  /// The outputs, and the inputs of a piece.
  explicit SquareAxis(const SlidingAxis& axis);
  SquareAxis(const SlidingAxis& axis, const AxisPiece& piece);

  int64_t length;
  int64_t origin = 0;
  int64_t stride = 1;
  std::vector<uint8_t>
      inside;  ///< For each tile, its lines that are used and in the image, as bits.
};

struct Squares {
  SquareAxis y;
  SquareAxis x;
  int64_t channels;
  Piece piece;  ///< Only its points are written, and the others read as zero.
};

/// A run of tiles, numbered across images.
struct TileRun {
  const Squares* squares = nullptr;
  int64_t first = 0;
  int64_t count = 0;
  const float* zeros = nullptr;  ///< A row of the image, read in place of one outside it.
  float* spare = nullptr;        ///< Another, written in place of one outside it.
};

/// B' d B
void transform_input(const TileRun& run, const float* x, float* points);

/// A' m A, plus the bias, if any, and through a ReLU.
void transform_output(const TileRun& run, const float* points, const float* bias, bool relu,
                      float* y);

/// The transposes of transform_output() and transform_input(). The second adds to dx, since patches
/// overlap.
void transform_output_gradient(const TileRun& run, const float* dy, float* points);
void transform_input_gradient(const TileRun& run, const float* points, float* dx);

/// One panel of the columns of a piece's 3 by 3 matrices.
template <typename Float>
struct FilterPanel {
  Piece piece;
  std::array<Float*, 9> taps{};  ///< Null where the piece has none.
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;  ///< Between rows.
};

/// G g G' and its transpose. The piece's planes are `plane` apart.
void transform_filter(const FilterPanel<const float>& panel, float* points, int64_t plane);
void transform_filter_gradient(const float* points, int64_t plane, const FilterPanel<float>& panel);

}  // namespace tahr::backend::cpu
