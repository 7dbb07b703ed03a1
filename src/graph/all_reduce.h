#pragma once

#include "graph/graph.h"

namespace tahr::graph {

/// What an AllReduce carries, which decides how it may travel.
enum class PayloadKind : int64_t {
  Exact,
  Gradient,       ///< May be compressed.
  TableGradient,  ///< As Gradient, and most of its rows (along axis 0) are zero.
};

/// The sum over the replicas of `x`, which is not a batch. For one replica, `x` itself.
inline Value all_reduce(Value x, PayloadKind payload_kind = PayloadKind::Exact) {
  return x.graph().add(Op::AllReduce, {x}, static_cast<int64_t>(payload_kind)).output();
}

}  // namespace tahr::graph
