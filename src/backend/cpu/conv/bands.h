#pragma once

#include <vector>

#include "backend/cpu/kernels/sliding.h"

namespace tahr::backend::cpu {

/// Some rows of cells, and the rows of the padded input that their patches reach. A cell is a pixel
/// of dy: of the pool's output if there is a pool, else of the convolution's.
struct Band {
  int64_t first_cell_row = 0;
  int64_t cell_rows = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  std::vector<int32_t> cell_offsets;  ///< The cells' offsets in each image that the band may hold.
};

/// Cuts a convolution's input into bands of few pixels. Small images share one. Offsets count the
/// pixels of a band.
struct Bands {
  Bands(const Sliding& convolution, const Sliding& pool, int64_t most_images, int64_t pixel_limit);

  /// Calls `visit` with the first pixel, in the band and in the images, of each row of the input.
  template <typename Visit>
  void for_each_row(const Band& band, int64_t first_image, int64_t count,
                    const Visit& visit) const {
    const int64_t top = band.first_row - conv.y.before;
    const int64_t bottom = std::min(conv.y.input, top + band.rows);
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t y = std::max<int64_t>(0, top); y < bottom; ++y) {
        visit((i * band.rows + y - top) * width + conv.x.before,
              ((first_image + i) * conv.y.input + y) * conv.x.input);
      }
    }
  }

  Sliding conv;
  int64_t width = 0;   ///< With the padding.
  int64_t images = 1;  ///< In a band.
  int64_t most_pixels = 0;
  int64_t most_cells = 0;
  std::vector<Band> bands;
  std::vector<int32_t> pool_offsets;  ///< From a cell to the patch of each tap of the pool.
  std::vector<int32_t> tap_offsets;   ///< From a patch to each tap of the filter.
};

}  // namespace tahr::backend::cpu
