#pragma once

#include <tahr/core/config.h>

#include <optional>

#include "graph/graph.h"

// Python's indexing.

namespace tahr::nn::ops {

/// start:stop:step
struct Range {
  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  int64_t step = 1;
};

graph::Value take_range(graph::Value x, int axis, const Range& range);

/// Indexes `axis` by `indices`, a number or nested lists, whose axes take its place.
graph::Value take_constant(graph::Value x, int axis, const Config& indices);

/// x[key], where `key` is as Keras writes it: numbers, slices, nulls, an ellipsis, and one list.
graph::Value subscript(graph::Value x, const Config& key);

/// The key with Keras's objects for the strings "1:-1:2" and "...".
Config keras_key(const Config& key);

}  // namespace tahr::nn::ops
