#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "collective/shares.h"

// Replicas are added in a fixed tree: neighbours in pairs, then pairs of pairs, and so on. A
// process can therefore add up its own branches before it sends them, and no placement changes a
// bit.

namespace tahr::collective {

/// The fewest branches of the tree over `replicas` that make up `wanted`, in order.
std::vector<IndexRange> branches_of(int64_t replicas, IndexRange wanted);

/// The sum of one branch's replicas.
struct Part {
  IndexRange branch;
  const float* values = nullptr;
};

/// Adds `parts`, which in their order make up one branch, from `offset` on. Denormals are flushed,
/// and a zero is positive.
void add_parts(std::span<const Part> parts, int64_t offset, std::span<float> sums);

/// IEEE half precision, rounding to the nearest. Values are multiplied by `scale` first.
void to_halves(std::span<const float> values, float scale, uint16_t* halves);
void from_halves(const uint16_t* halves, float scale, std::span<float> values);

}  // namespace tahr::collective
