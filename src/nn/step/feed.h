#pragma once

#include <optional>
#include <string>
#include <vector>

#include "nn/model/objectives.h"
#include "nn/step/forward_context.h"
#include "nn/step/step_graph.h"

// How rows of data become a graph's inputs, and what they must satisfy.

namespace tahr::nn {

/// A new input for rows of shape `row`, as the model's input `expected` takes them.
graph::Value feed_input(graph::Graph& graph, const Shape& row, const graph::Type& expected);

/// What a class number must satisfy, unless it is the class that the loss ignores.
Bounds label_bounds(int64_t classes, std::optional<int64_t> ignored);

/// A new input for targets of shape `row`, as an Outcome holds them. Sets `bounds`.
graph::Value feed_target(graph::Graph& graph, const Shape& row, const Shape& prediction,
                         const Objective& objective, std::optional<Bounds>& bounds);

/// A new input for sample weights of shape `row`.
graph::Value feed_weights(graph::Graph& graph, const Shape& row);

/// Bounds each input whose elements, moved but unchanged, index a table.
void bound_tokens(const ForwardContext& context, std::vector<std::optional<Bounds>>& bounds);

}  // namespace tahr::nn
