#pragma once

#include <algorithm>
#include <cstdint>

namespace tahr::backend::cpu {

/// How a window slides along one axis of an image. Tap t of output o reads input
/// o * stride + t * dilation - before, which may lie outside the image.
struct SlidingAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;

  int64_t reach() const { return (taps - 1) * dilation + 1; }

  /// The input's length with the padding on both sides.
  int64_t padded() const { return std::max((output - 1) * stride + reach(), before + input); }

  /// How many inputs there are up to the last one that the first `count` outputs reach, and before
  /// the first one that any other reaches. Inputs past the last window go with the last output.
  int64_t inputs_reached(int64_t count) const {
    if (count == 0 || count >= output) return count == 0 ? 0 : input;
    return std::clamp<int64_t>((count - 1) * stride + std::max(reach(), stride) - before, 0, input);
  }
  int64_t inputs_passed(int64_t count) const {
    return count >= output ? input : std::clamp<int64_t>(count * stride - before, 0, input);
  }
};

/// The sizes of a convolution or pool over channels-last images.
struct Sliding {
  SlidingAxis y;
  SlidingAxis x;
  int64_t channels = 1;  ///< Of the input.
  int64_t filters = 1;   ///< The output's channels.

  int64_t taps() const { return y.taps * x.taps; }
  int64_t pixels() const { return y.output * x.output; }
  int64_t input_size() const { return y.input * x.input * channels; }
  int64_t output_size() const { return pixels() * filters; }
  int64_t filter_size() const { return taps() * channels * filters; }
};

}  // namespace tahr::backend::cpu
