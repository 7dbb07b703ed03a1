#pragma once

#include <cstdint>

namespace tahr::collective {

struct IndexRange {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool operator==(const IndexRange&) const = default;
};

/// One of `parts` consecutive shares of `count` things, which differ in size by one at most.
constexpr IndexRange share_of(int64_t count, int64_t part, int64_t parts) {
  return {(count * part + parts - 1) / parts, (count * (part + 1) + parts - 1) / parts};
}

}  // namespace tahr::collective
