#include "backend/cpu/conv/winograd/toom_cook.h"

#include <array>
#include <cmath>

namespace tahr::backend::cpu {

// The last point is at infinity. The finite points are those that lose the fewest digits.
ToomCook::ToomCook(int64_t tile_outputs, int64_t tile_taps)
    : outputs(tile_outputs),
      taps(tile_taps),
      points(outputs + taps - 1),
      input(points * points),
      filter(points * taps),
      output(outputs * points) {
  constexpr std::array kPoints = {0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5};
  const int64_t last = points - 1;
  for (int64_t p = 0; p < points; ++p) {
    // The polynomial whose roots are the other finite points, and its value at this one.
    float* polynomial = &input[p * points];
    polynomial[0] = 1;
    double value = 1;
    for (int64_t other = 0; other < last; ++other) {
      if (other == p) continue;
      for (int64_t i = last; i >= 0; --i) {
        polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - polynomial[i] * float(kPoints[other]);
      }
      if (p < last) value *= kPoints[p] - kPoints[other];
    }
    const auto power = [&](int64_t i, int64_t count) {
      return p < last ? std::pow(kPoints[p], i) : static_cast<double>(i == count - 1);
    };
    for (int64_t i = 0; i < taps; ++i) filter[p * taps + i] = float(power(i, taps) / value);
    for (int64_t i = 0; i < outputs; ++i) output[i * points + p] = float(power(i, outputs));
  }
}

}  // namespace tahr::backend::cpu
