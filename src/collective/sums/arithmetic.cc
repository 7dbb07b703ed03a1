#include "collective/sums/arithmetic.h"

#include <fp16.h>

#include <algorithm>
#include <array>
#include <bit>

#include "core/denormals.h"

namespace tahr::collective {
namespace {

constexpr int64_t kBlock = 1024;

int64_t fork_of(IndexRange branch) {
  return branch.begin + static_cast<int64_t>(std::bit_ceil<uint64_t>(branch.size()) / 2);
}

void collect(IndexRange branch, IndexRange wanted, std::vector<IndexRange>& found) {
  if (branch.end <= wanted.begin || branch.begin >= wanted.end) return;
  if (wanted.begin <= branch.begin && branch.end <= wanted.end) return found.push_back(branch);
  collect({branch.begin, fork_of(branch)}, wanted, found);
  collect({fork_of(branch), branch.end}, wanted, found);
}

// Returns where the sums are: in `room`, or in the only part.
const float* add_block(std::span<const Part> parts, int64_t offset, int64_t count, float* room) {
  if (parts.size() == 1) return parts[0].values + offset;
  const int64_t fork = fork_of({parts.front().branch.begin, parts.back().branch.end});
  const auto left_parts = static_cast<size_t>(
      std::ranges::count_if(parts, [&](const Part& part) { return part.branch.end <= fork; }));
  std::array<float, kBlock> left_room;
  std::array<float, kBlock> right_room;
  const float* left = add_block(parts.first(left_parts), offset, count, left_room.data());
  const float* right = add_block(parts.subspan(left_parts), offset, count, right_room.data());
  for (int64_t i = 0; i < count; ++i) room[i] = left[i] + right[i] + 0.F;
  return room;
}

// Selects with a mask, which vectorizes where a branch would not.
uint32_t choose(bool condition, uint32_t then, uint32_t otherwise) {
  const uint32_t mask = -static_cast<uint32_t>(condition);
  return (then & mask) | (otherwise & ~mask);
}

constexpr uint32_t kExponentGap = uint32_t{127 - 15} << 23;
constexpr float kLeastNormalHalf = 0x1p-14F;

}  // namespace

std::vector<IndexRange> branches_of(int64_t replicas, IndexRange wanted) {
  std::vector<IndexRange> found;
  collect({0, replicas}, wanted, found);
  return found;
}

void add_parts(std::span<const Part> parts, int64_t offset, std::span<float> sums) {
  const FlushDenormals flush;
  for (int64_t done = 0; done < std::ssize(sums); done += kBlock) {
    const int64_t count = std::min(kBlock, std::ssize(sums) - done);
    const float* block = add_block(parts, offset + done, count, &sums[done]);
    if (block != &sums[done]) std::copy_n(block, count, &sums[done]);
  }
}

// This runs on every gradient, and FP16's own conversion does not vectorize.
void to_halves(std::span<const float> values, float scale, uint16_t* halves) {
  for (size_t i = 0; i < values.size(); ++i) {
    const auto bits = std::bit_cast<uint32_t>(values[i] * scale);
    const uint32_t size = bits & 0x7fffffff;
    const auto magnitude = std::bit_cast<float>(size);
    // The last bit of 0.5F is worth the smallest float16, so adding 0.5F rounds as float16's
    // denormals do.
    const uint32_t tiny = std::bit_cast<uint32_t>(magnitude + 0.5F) - std::bit_cast<uint32_t>(0.5F);
    const uint32_t normal = (size - kExponentGap + 0xfff + ((size >> 13) & 1)) >> 13;
    const uint32_t huge = choose(size > 0x7f800000, 0x7e00, 0x7c00);
    const uint32_t half = choose(size < std::bit_cast<uint32_t>(kLeastNormalHalf), tiny,
                                 choose(size < std::bit_cast<uint32_t>(0x1p16F), normal, huge));
    halves[i] = static_cast<uint16_t>(half | ((bits >> 16) & 0x8000));
  }
}

void from_halves(const uint16_t* halves, float scale, std::span<float> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = fp16_ieee_to_fp32_value(halves[i]) * scale;
  }
}

}  // namespace tahr::collective
