#pragma once

#include <cstdint>

namespace tahr::backend::cpu {

enum class Reduction { Sum, Max };

/// x is [outer, length, inner], and y [outer, inner].
void reduce(Reduction reduction, const float* x, int64_t outer, int64_t length, int64_t inner,
            float* y);

/// y[i] is the sum, in order, of x[part * stride + i] over the parts.
void sum_parts(const float* x, int64_t parts, int64_t stride, int64_t count, float* y);

/// y += x
void accumulate(const float* x, int64_t count, float* y);

/// ReLU, in place.
void rectify(float* x, int64_t count);

/// The softmax of each row of x, [rows, length].
void softmax(const float* x, int64_t rows, int64_t length, bool logarithm, float* y);

/// The running moments of `channels` channels: a count, then the means from moments_offset(0), and
/// the sums of squared deviations from moments_offset(1). All zero at first.
constexpr int64_t moments_offset(int array, int64_t channels) {
  return 16 + array * ((channels + 15) / 16 * 16);
}

/// Takes x, [count, channels], into `moments`.
void add_to_moments(const float* x, int64_t count, int64_t channels, float* moments);

/// Combines, in order, `parts` running moments that lie one after another.
void finish_moments(const float* moments, int64_t parts, int64_t channels, float* mean,
                    float* variance);

}  // namespace tahr::backend::cpu
