#pragma once

#include <cstdint>
#include <vector>

// Counter-based random numbers: every draw is a pure function of a key and an index, so no result
// depends on which thread, process or device made it, or in what order.

namespace tahr {

/// A new key from `key` and `word`. Chain calls to name a stream: (seed, epoch, place).
constexpr uint64_t derive_key(uint64_t key, uint64_t word) {
  const auto mix = [](uint64_t z) {  // SplitMix64's finalizer.
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  };
  constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
  return mix(mix(key + kGolden) + kGolden * (word + 1));
}

inline constexpr uint32_t kBitsMultiplier1 = 0x7feb352d;
inline constexpr uint32_t kBitsMultiplier2 = 0x846ca68b;

/// The draws inside a graph. Only 32-bit operations, which every SIMD unit and accelerator has.
constexpr uint32_t random_bits(uint32_t key0, uint32_t key1, uint32_t index) {
  uint32_t x = index + key0;
  x = (x ^ (x >> 16)) * kBitsMultiplier1;
  x ^= key1;
  x = (x ^ (x >> 15)) * kBitsMultiplier2;
  return x ^ (x >> 16);
}

/// Element `index` of the RandomUniform op, in [0, 1), for a row with the key (key0, key1).
constexpr float random_uniform(uint32_t key0, uint32_t key1, uint32_t stream, uint32_t index) {
  const uint32_t bits =
      random_bits(random_bits(key0, key1, stream), random_bits(key1, key0, ~stream), index);
  return static_cast<float>(bits >> 8) * 0x1p-24F;
}

/// The draws of one key, in order, for initializers and shuffling.
class RandomStream {
 public:
  explicit RandomStream(uint64_t key) : key_(key) {}

  uint64_t bits() { return derive_key(key_, index_++); }
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }  ///< In [0, 1).
  double normal();
  int64_t below(int64_t bound);

  /// 0 to count - 1, shuffled.
  std::vector<int64_t> permutation(int64_t count);

 private:
  uint64_t key_;
  uint64_t index_ = 0;
};

}  // namespace tahr
