#include "collective/sums/arithmetic.h"

#include <gtest/gtest.h>

#include <cmath>

#include "core/random.h"

namespace tahr::collective {
namespace {

using Floats = std::vector<float>;

Floats add(const std::vector<Part>& parts, size_t size) {
  Floats sums(size);
  add_parts(parts, 0, sums);
  return sums;
}

TEST(Shares, CoverEverythingOnceAndDifferByOneAtMost) {
  for (int64_t count = 0; count < 20; ++count) {
    for (int64_t parts = 1; parts < 9; ++parts) {
      int64_t next = 0;
      for (int64_t part = 0; part < parts; ++part) {
        const IndexRange share = share_of(count, part, parts);
        EXPECT_EQ(share.begin, next);
        EXPECT_LE(share_of(count, 0, parts).size() - share.size(), 1);
        EXPECT_GE(share_of(count, 0, parts).size(), share.size());
        next = share.end;
      }
      EXPECT_EQ(next, count);
    }
  }
}

TEST(Tree, GivesTheSameBitsHoweverTheReplicasArePlaced) {
  constexpr size_t kSize = 1100;
  RandomStream random(1);
  for (int64_t replicas = 1; replicas <= 13; ++replicas) {
    std::vector<Floats> values(replicas, Floats(kSize));
    std::vector<Part> leaves;
    std::vector<double> exact(kSize);
    for (int64_t replica = 0; replica < replicas; ++replica) {
      for (size_t i = 0; i < kSize; ++i) exact[i] += values[replica][i] = random.normal();
      leaves.push_back({{replica, replica + 1}, values[replica].data()});
    }
    const Floats alone = add(leaves, kSize);
    for (size_t i = 0; i < kSize; ++i) ASSERT_NEAR(alone[i], exact[i], 1e-5);

    for (int64_t processes = 2; processes <= replicas; ++processes) {
      std::vector<Floats> sent;
      std::vector<Part> parts;
      for (int64_t process = 0; process < processes; ++process) {
        for (const IndexRange branch :
             branches_of(replicas, share_of(replicas, process, processes))) {
          sent.push_back(add({leaves.begin() + branch.begin, leaves.begin() + branch.end}, kSize));
          parts.push_back({branch, sent.back().data()});
        }
      }
      ASSERT_EQ(add(parts, kSize), alone) << replicas << " on " << processes;
    }
  }
}

TEST(Tree, LetsAProcessSendFewBranches) {
  EXPECT_EQ(branches_of(256, {128, 256}).size(), 1);
  EXPECT_EQ(branches_of(256, {1, 255}).size(), 14);
}

uint16_t narrow(float value) {
  uint16_t half = 0;
  to_halves({&value, 1}, 1, &half);
  return half;
}

float widen(uint16_t half) {
  float value = 0;
  from_halves(&half, 1, {&value, 1});
  return value;
}

TEST(Halves, AreIeeesAndRoundToTheNearestEven) {
  for (uint16_t half = 0; half < 0x7c00; ++half) {
    const int exponent = half >> 10;
    const int fraction = half & 0x3ff;
    const float value =
        exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
    ASSERT_EQ(widen(half), value);
    ASSERT_EQ(widen(half | 0x8000), -value);
    ASSERT_EQ(narrow(-value), half | 0x8000);
    const float middle = (value + (half == 0x7bff ? 65536 : widen(half + 1))) / 2;
    ASSERT_EQ(narrow(std::nextafter(middle, 0.F)), half);
    ASSERT_EQ(narrow(middle), half + half % 2);
    ASSERT_EQ(narrow(std::nextafter(middle, INFINITY)), half + 1);
  }
  EXPECT_EQ(widen(narrow(1e30F)), INFINITY);
  EXPECT_TRUE(std::isnan(widen(narrow(NAN))));
}

}  // namespace
}  // namespace tahr::collective
