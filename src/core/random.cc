#include "core/random.h"

#include <cmath>
#include <numbers>
#include <numeric>

namespace tahr {

double RandomStream::normal() {
  const double radius = std::sqrt(-2 * std::log(1 - uniform()));
  return radius * std::cos(2 * std::numbers::pi * uniform());
}

int64_t RandomStream::below(int64_t bound) {
  return static_cast<int64_t>(bits() % static_cast<uint64_t>(bound));  // Bias: bound / 2^64.
}

std::vector<int64_t> RandomStream::permutation(int64_t count) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = count - 1; i > 0; --i) std::swap(order[i], order[below(i + 1)]);
  return order;
}

}  // namespace tahr
