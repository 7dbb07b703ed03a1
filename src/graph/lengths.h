#pragma once

#include <algorithm>

#include "graph/graph.h"

// Tests of shapes whose lengths may be kUnknown, as in a graph that is being wired or exported.

namespace tahr::graph {

/// Whether every length is a number, or the batch's.
inline bool is_known(const Shape& shape) { return std::ranges::count(shape, kUnknown) == 0; }

/// Whether two lengths can turn out equal. An unknown length never stands for the batch's.
constexpr bool may_equal(int64_t a, int64_t b) {
  return a == b || (a != kBatch && b != kBatch && (a == kUnknown || b == kUnknown));
}

}  // namespace tahr::graph
