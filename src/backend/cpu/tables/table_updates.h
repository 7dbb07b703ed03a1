#pragma once

#include <functional>
#include <set>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/plan/plan.h"
#include "collective/shares.h"

namespace tahr::backend::cpu {

/// What an executor does around a plan's TablePasses. It tells the variables which of their rows
/// change, and has each process update only its slice of a large table and of the optimizer's
/// state.
class TableUpdates {
 public:
  /// Where a buffer is in this run; null if the replica does not compute it.
  using Locate = std::function<const float*(int64_t replica, BufferId buffer)>;

  TableUpdates(const Plan& plan, const Replicas& replicas);

  /// Whether the executor must leave the variable's fetching and editing to this object.
  bool is_sharded(const graph::Variable& variable) const { return sharded_.contains(&variable); }
  bool edits(const graph::Variable& variable) const { return edited_.contains(&variable); }

  void before_phase(size_t phase, const Locate& locate) const;
  void after_phase(size_t phase, const Locate& locate) const;

 private:
  struct Edit {
    graph::VariablePtr variable;
    int64_t replica = 0;
  };

  struct Pass {
    BufferId gradient = kNone;
    int64_t width = 0;
    bool skips_rows = false;
    std::vector<Edit> row_edits;
    collective::IndexRange team;  // The processes that divide the rows, if any.
    std::vector<graph::VariablePtr> state;
    std::vector<graph::VariablePtr> weights;
  };

  void shard(const Plan& plan, const Flow& flow, CallId id, const Replicas& replicas, Pass& pass);

  collective::Group* group_;
  std::vector<std::vector<Pass>> passes_;  // By phase.
  std::set<const graph::Variable*> sharded_;
  std::set<const graph::Variable*> edited_;
};

}  // namespace tahr::backend::cpu
