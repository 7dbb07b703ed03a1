#pragma once

#include <cstdint>
#include <vector>

namespace tahr::backend::cpu {

/// The matrices of Winograd's F(outputs, taps), row by row: a tile of a correlation is
/// output * ((filter * w) . (input * x)), with one product for each of at most eight points.
struct ToomCook {
  ToomCook(int64_t tile_outputs, int64_t tile_taps);

  int64_t outputs;
  int64_t taps;
  int64_t points;
  std::vector<float> input;   ///< [points, points]
  std::vector<float> filter;  ///< [points, taps]
  std::vector<float> output;  ///< [outputs, points]
};

}  // namespace tahr::backend::cpu
