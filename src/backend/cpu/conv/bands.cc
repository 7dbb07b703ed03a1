#include "backend/cpu/conv/bands.h"

#include "backend/cpu/kernels/isa.h"

namespace tahr::backend::cpu {
namespace {

Band make_band(const SlidingAxis& conv, const SlidingAxis& pool, int64_t first, int64_t end) {
  const int64_t top = std::max<int64_t>(0, first * pool.stride - pool.before);
  const int64_t bottom = std::min(pool.input, (end - 1) * pool.stride - pool.before + pool.taps);
  return {first, end - first, top * conv.stride, (bottom - 1 - top) * conv.stride + conv.reach()};
}

std::vector<int32_t> grid(const Sliding& window, int64_t down, int64_t across) {
  std::vector<int32_t> offsets(window.taps());
  for (int64_t tap = 0; tap < window.taps(); ++tap) {
    offsets[tap] = tap / window.x.taps * down + tap % window.x.taps * across;
  }
  return offsets;
}

}  // namespace

Bands::Bands(const Sliding& convolution, const Sliding& pool, int64_t most_images,
             int64_t pixel_limit)
    : conv(convolution),
      width(conv.x.padded()),
      pool_offsets(grid(pool, conv.y.stride * width, conv.x.stride)),
      tap_offsets(grid(conv, conv.y.dilation * width, conv.x.dilation)) {
  const int64_t height = pool.y.output;
  const auto rows_for = [&](int64_t cell_rows) {
    return ((cell_rows - 1) * pool.y.stride + pool.y.taps - 1) * conv.y.stride + conv.y.reach();
  };
  int64_t most = 1;
  while (most < height && rows_for(most + 1) * width <= pixel_limit) ++most;
  const int64_t count = ceil_div(height, most);
  for (int64_t i = 0; i < count; ++i) {
    bands.push_back(make_band(conv.y, pool.y, height * i / count, height * (i + 1) / count));
  }
  if (count == 1)
    images = std::clamp<int64_t>(pixel_limit / (bands[0].rows * width), 1, most_images);

  for (Band& band : bands) {
    for (int64_t row = 0; row < images * band.cell_rows; ++row) {
      const int64_t y =
          (band.first_cell_row + row % band.cell_rows) * pool.y.stride - pool.y.before;
      const int64_t start = row / band.cell_rows * band.rows + y * conv.y.stride - band.first_row;
      for (int64_t column = 0; column < pool.x.output; ++column) {
        const int64_t x = column * pool.x.stride - pool.x.before;
        band.cell_offsets.push_back(start * width + x * conv.x.stride);
      }
    }
    most_pixels = std::max(most_pixels, images * band.rows * width);
    most_cells = std::max(most_cells, std::ssize(band.cell_offsets));
  }
}

}  // namespace tahr::backend::cpu
