#include "core/random.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <set>

namespace tahr {
namespace {

constexpr int kDraws = 40000;

using Draw = std::function<double(uint32_t)>;

/// Pearson's statistic for pairs of uniform draws in an 8 x 8 grid, which is near 63 if both are
/// uniform and independent. It passes kImplausible once in a million times.
double chi_squared(const Draw& first, const Draw& second) {
  std::array<int, 64> counts{};
  for (uint32_t i = 0; i < kDraws; ++i) {
    ++counts.at(static_cast<int>(first(i) * 8) * 8 + static_cast<int>(second(i) * 8));
  }
  constexpr double kExpected = kDraws / 64.0;
  double total = 0;
  for (const int count : counts) total += std::pow(count - kExpected, 2) / kExpected;
  return total;
}

constexpr double kImplausible = 132;

TEST(RandomUniform, IsIndependentAcrossElementsStreamsAndKeys) {
  const Draw base = [](uint32_t i) { return random_uniform(1, 2, 0, 2 * i); };
  const std::vector<Draw> neighbours = {
      [](uint32_t i) { return random_uniform(1, 2, 0, 2 * i + 1); },
      [](uint32_t i) { return random_uniform(1, 2, 1, 2 * i); },
      [](uint32_t i) { return random_uniform(2, 2, 0, 2 * i); },
      [](uint32_t i) { return random_uniform(1, 3, 0, 2 * i); },
      [](uint32_t i) { return random_uniform(2, 1, 0, 2 * i); },
      [](uint32_t i) { return random_uniform(i, 0, 0, 0); },
  };
  for (const Draw& neighbour : neighbours) EXPECT_LT(chi_squared(base, neighbour), kImplausible);
}

TEST(DeriveKey, GivesEachPathItsOwnKey) {
  std::set<uint64_t> keys;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    for (uint64_t epoch = 0; epoch < 20; ++epoch) {
      for (uint64_t place = 0; place < 20; ++place) {
        keys.insert(derive_key(derive_key(seed, epoch), place));
      }
    }
  }
  EXPECT_EQ(keys.size(), 8000);
}

TEST(RandomStream, DependsOnItsKeyAlone) {
  EXPECT_EQ(RandomStream(7).permutation(100), RandomStream(7).permutation(100));
  RandomStream first(7);
  RandomStream second(8);
  EXPECT_LT(chi_squared([&](uint32_t) { return first.uniform(); },
                        [&](uint32_t) { return second.uniform(); }),
            kImplausible);
}

TEST(RandomStream, DrawsNormals) {
  RandomStream random(1);
  const Draw percentile = [&](uint32_t) { return std::erfc(-random.normal() / std::sqrt(2)) / 2; };
  EXPECT_LT(chi_squared(percentile, percentile), kImplausible);
}

TEST(RandomStream, DrawsEveryPermutationAlike) {
  RandomStream random(1);
  std::map<std::vector<int64_t>, int> counts;
  for (int i = 0; i < 24000; ++i) ++counts[random.permutation(4)];
  EXPECT_EQ(counts.size(), 24);
  for (const auto& [order, count] : counts) {
    EXPECT_TRUE(std::ranges::is_permutation(order, std::array{0, 1, 2, 3}));
    EXPECT_NEAR(count, 1000, 5 * std::sqrt(1000));
  }
  EXPECT_TRUE(random.permutation(0).empty());
}

}  // namespace
}  // namespace tahr
