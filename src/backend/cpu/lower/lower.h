#pragma once

#include "backend/cpu/plan/plan.h"
#include "graph/graph.h"

namespace tahr::backend::cpu {

/// Chooses the kernels: fills in a plan's buffers and steps.
Plan lower(const graph::Graph& graph, int64_t max_rows);

}  // namespace tahr::backend::cpu
