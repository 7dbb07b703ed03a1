#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "backend/backend.h"

// In fine-tuning, a frozen trunk gives a row the same features in every epoch.

namespace tahr::backend::cpu {

struct TrunkAndHead {
  graph::Graph trunk;  ///< Takes the whole graph's inputs, and gives the features.
  graph::Graph head;   ///< Takes those inputs, and then the features.
};

/// Cuts off the work that follows from single rows and from frozen variables alone, with nothing
/// random in it. None unless keeping its results would save much of a step.
std::optional<TrunkAndHead> split_off_trunk(
    const graph::Graph& graph, const std::function<bool(const graph::Variable&)>& is_frozen);

/// The bytes of features that some programs keep, which count towards one limit.
struct TrunkBudget {
  std::atomic<size_t> used = 0;
};

/// Runs `trunk` only on the rows that it has not met since its variables last changed. A row is
/// known by a hash of what the trunk reads of it. The trunk's bits must not depend on a row's
/// neighbours.
std::unique_ptr<Program> cache_trunk(const TrunkAndHead& graphs, int64_t max_rows, int64_t replicas,
                                     std::unique_ptr<Program> trunk, std::unique_ptr<Program> head,
                                     std::shared_ptr<TrunkBudget> budget);

}  // namespace tahr::backend::cpu
