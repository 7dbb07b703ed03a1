#pragma once

#include <vector>

#include "backend/xla/lower/lower.h"

namespace tahr::backend::xla {

/// AllReduce nodes that travel between processes as one array.
struct NodeBucket {
  std::vector<const graph::Node*> sums;
  collective::Bucket payload;
};

/// The buckets that one segment fills.
using Wave = std::vector<NodeBucket>;

/// An AllReduce node, and the id of the last node that works on the batch before it.
struct PendingSum {
  const graph::Node* node;
  int ready;
};

/// Sorts sums that do not depend on each other into waves, so that the first can travel while the
/// device computes the next. The result depends on the graph alone, so all processes agree on it.
/// Unless `are_last`, other sums follow from these.
std::vector<Wave> plan_waves(std::vector<PendingSum> sums, const Target& target, bool are_last);

}  // namespace tahr::backend::xla
