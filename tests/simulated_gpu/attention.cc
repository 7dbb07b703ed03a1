#include "simulated_gpu/attention.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

namespace tahr::test {
namespace {

using Floats = std::vector<float>;

Floats widened(const RawArray& array) {
  Floats values(std::reduce(array.shape.begin(), array.shape.end(), 1L, std::multiplies()));
  const auto* halves = static_cast<const uint16_t*>(array.data);
  std::transform(halves, halves + values.size(), values.begin(),
                 [](uint32_t half) { return std::bit_cast<float>(half << 16); });
  return values;
}

void store(const Floats& values, const RawArray& array) {
  std::ranges::transform(values, static_cast<uint16_t*>(array.data), [](float value) {
    return (std::bit_cast<uint32_t>(value) + 0x8000) >> 16;
  });
}

}  // namespace

// In memory, every array of heads is [batch, steps, heads, width].
void simulate_attention(const std::vector<RawArray>& operands, const std::vector<RawArray>& results,
                        float scale) {
  const bool is_backward = results.size() == 4;
  const bool has_bias = operands.size() == (is_backward ? 7 : 4);
  const int64_t queries = operands[0].shape[1];
  const int64_t heads = operands[0].shape[2];
  const int64_t width = operands[0].shape[3];
  const int64_t keys = operands[1].shape[1];
  const int64_t groups = operands[1].shape[2];
  const RawArray& bias_array = operands[!has_bias ? 0 : is_backward ? 5 : 3];
  const Floats query = widened(operands[0]);
  const Floats key = widened(operands[1]);
  const Floats value = widened(operands[2]);
  const Floats bias = widened(bias_array);
  const Floats slope = is_backward ? widened(operands[4]) : Floats();
  Floats mixed = is_backward ? widened(operands.back()) : Floats(query.size());
  auto* normalizers = static_cast<float*>(is_backward ? operands[3].data : results[1].data);
  std::vector<Floats> slopes = {Floats(query.size()), Floats(key.size()), Floats(key.size())};
  const auto dot = [&](const float* a, const float* b) {
    return std::inner_product(a, a + width, b, 0.F);
  };
  const auto add = [&](float* to, float factor, const float* from) {
    for (int64_t i = 0; i < width; ++i) to[i] += factor * from[i];
  };

  for (int64_t line = 0; line < operands[0].shape[0] * heads * queries; ++line) {
    const int64_t row = line / queries / heads;
    const int64_t head = line / queries % heads;
    const int64_t q = ((row * queries + line % queries) * heads + head) * width;
    const auto k = [&](int64_t step) {
      return ((row * keys + step) * groups + head / (heads / groups)) * width;
    };
    const std::vector<int64_t>& stretched = bias_array.shape;
    const int64_t plane = row % stretched[0] * stretched[1] + head % stretched[1];
    Floats scores(keys);
    for (int64_t step = 0; step < keys; ++step) {
      scores[step] = scale * dot(&query[q], &key[k(step)]) +
                     (has_bias ? bias[(plane * queries + line % queries) * keys + step] : 0);
    }
    if (!is_backward) {
      const float top = std::ranges::max(scores);
      float total = 0;
      for (const float score : scores) total += std::exp(score - top);
      normalizers[line] = top + std::log(total);
      for (int64_t step = 0; step < keys; ++step) {
        add(&mixed[q], std::exp(scores[step] - top) / total, &value[k(step)]);
      }
      continue;
    }
    for (int64_t step = 0; step < keys; ++step) {
      const float share = std::exp(scores[step] - normalizers[line]);
      const float of_score =
          scale * share * (dot(&slope[q], &value[k(step)]) - dot(&slope[q], &mixed[q]));
      add(&slopes[0][q], of_score, &key[k(step)]);
      add(&slopes[1][k(step)], of_score, &query[q]);
      add(&slopes[2][k(step)], share, &slope[q]);
    }
  }
  if (!is_backward) return store(mixed, results[0]);
  for (size_t i = 0; i < slopes.size(); ++i) store(slopes[i], results[i]);
}

}  // namespace tahr::test
