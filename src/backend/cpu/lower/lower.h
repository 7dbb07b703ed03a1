#pragma once

#include <set>

#include "backend/cpu/plan/plan.h"
#include "graph/graph.h"

namespace tahr::backend::cpu {

/// How products may be computed.
struct Arithmetic {
  /// Large products round their factors to bfloat16, except those with `unmixed` weights.
  bool is_mixed = false;
  std::set<const graph::Variable*> unmixed;
  bool keeps_rows_apart = false;  ///< No bit of a row's result depends on the other rows.
};

/// Chooses the kernels: fills in a plan's buffers and kernel calls.
Plan lower(const graph::Graph& graph, int64_t max_rows, const Arithmetic& arithmetic = {});

}  // namespace tahr::backend::cpu
