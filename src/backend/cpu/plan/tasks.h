#pragma once

#include <vector>

#include "backend/cpu/plan/plan.h"

namespace tahr::backend::cpu {

/// What a thread takes at a time: one of a Whole call's tasks, or a stage's lane.
struct Task {
  CallId kernel_call;  ///< kNone for a lane.
  int64_t replica;
  int64_t index;

  auto operator<=>(const Task&) const = default;
};

/// A phase's tasks, in the order of the threads that start with them.
struct Deal {
  std::vector<Task> tasks;
  std::vector<int64_t> share_ends;  ///< By thread.
  int64_t rounds = 1;
};

/// Each thread gets the same stretch of every kernel call's tasks and of every stage's rows, so
/// that what it reads is mostly what it wrote, and still in its own cache.
Deal deal_tasks(const Plan& plan, const Phase& phase, int64_t threads, int64_t replicas);

}  // namespace tahr::backend::cpu
