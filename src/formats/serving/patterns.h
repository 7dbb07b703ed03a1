#pragma once

#include <optional>

#include "formats/serving/spellings.h"
#include "graph/graph.h"

// Groups of Tahr's ops for which the formats have one operation.

namespace tahr::formats::serving {

struct Activation {
  Function function;
  graph::Value x;
  std::optional<float> alpha;
};

std::optional<Activation> as_activation(graph::Value value);

/// The Sum that `value` is the mean of, perhaps in another shape. Otherwise empty.
graph::Value sum_behind_mean(graph::Value value);

/// The Conv that adds up the windows of which `value` is the mean. Otherwise empty.
graph::Value sums_behind_pooling(graph::Value value);

/// A normalization of the last axis, with a scale and perhaps a shift for each of its places.
struct LayerNormalization {
  graph::Value x;
  graph::Value scale;
  graph::Value shift;
  float epsilon = 0;
};

std::optional<LayerNormalization> as_layer_normalization(graph::Value value);

/// If `value` adds a vector along the last axis of its first input, that vector. Otherwise empty.
graph::Value bias_of(graph::Value value);

}  // namespace tahr::formats::serving
