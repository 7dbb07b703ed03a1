#pragma once

#include <vector>

#include "graph/graph.h"

// Most ops need their lengths as numbers. A graph that is compiled has them, but one that is being
// wired or exported may not. A StandIn node then gives the result's type, and says what was meant.

namespace tahr::graph {

/// The comments name a node's operands and, after a semicolon, its numbers.
enum class Intent {
  Unstated,     // Only the type is known, so the graph cannot be exported.
  Reshape,      // x, others...; an operand and its axis, for each length that is not a number
  Slice,        // x; axis, start, stop, step, as in Python
  Part,         // x; axis, which, of how many equal ones
  Pad,          // x; axis, before, after
  Places,       // x; axis -> 0, 1, 2, ...
  Product,      // x; axis, which stays with length 1
  RunningSum,   // x; axis
  CropToRatio,  // images; height, width
  CenterCrop,   // images; height, width. Smaller images are cropped to that ratio
  PadToRatio,   // images, fill value; height, width
};

/// Beyond the end of any axis.
inline constexpr int64_t kFarEnd = INT32_MAX;

/// A StandIn node, whose result has the first operand's dtype.
Value stand_in(Intent intent, std::vector<Value> operands, const Shape& shape,
               std::vector<int64_t> numbers = {});

bool is_stand_in(Value value, Intent intent);

/// Whether the shapes alone tell a Reshape's unknown lengths: it has only one, or the input's own.
bool tells_lengths(const Shape& from, const Shape& to);

/// Merges `count` axes, from `first` on, into one. Where that includes the batch's, the result is a
/// batch of more rows.
Value merge_axes(Value x, int first, int count);

/// Undoes merge_axes(like, first, count) on x, whose other axes may differ.
Value split_axis(Value x, Value like, int first, int count);

/// Float32 `value` in the shape of the first `rank` axes of `like`.
Value filled(Value like, int rank, double value);

}  // namespace tahr::graph
