#pragma once

#include <optional>

#include "graph/graph.h"

namespace tahr::backend::cpu {

/// An equivalent graph, in which the parts around attention and a language model's loss work on
/// batches whose rows are tokens, and only on those that matter. Such a graph has several batch
/// axes, so it means nothing to any other back end. None if the graph has no such part.
std::optional<graph::Graph> pack_tokens(const graph::Graph& graph, int64_t max_rows);

}  // namespace tahr::backend::cpu
