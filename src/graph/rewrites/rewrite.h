#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace tahr::graph {

/// Adds to their graph a cheaper way to compute `values`, equal to rounding, and returns it in the
/// same order. The old nodes stay, unused. Call it on a forward pass and its loss, before
/// gradients(). `rows` is the usual batch size, which some rewrites' gain depends on. If `only`
/// names rules, no others are tried.
std::vector<Value> rewrite(const std::vector<Value>& values, int64_t rows,
                           const std::vector<std::string_view>& only = {});

}  // namespace tahr::graph
