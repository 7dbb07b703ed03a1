#include "backend/cpu/plan/tasks.h"

#include <algorithm>

namespace tahr::backend::cpu {

Deal deal_tasks(const Plan& plan, const Phase& phase, int64_t threads, int64_t replicas) {
  Deal deal;
  std::vector<std::vector<Task>> shares(threads);
  int64_t next = 0;
  const auto add = [&](CallId kernel_call, int64_t each, bool is_replicated) {
    const int64_t count = each * (is_replicated ? replicas : 1);
    for (int64_t task = 0; task < count; ++task) {
      const int64_t thread = count < threads ? next++ % threads : task * threads / count;
      shares[thread].push_back({kernel_call, task / each, task % each});
    }
  };
  add(kNone, phase.lanes, true);
  for (const CallId id : phase.calls) {
    const KernelCall& kernel_call = plan.calls[id];
    deal.rounds = std::max(deal.rounds, kernel_call.rounds);
    if (kernel_call.kind == KernelCall::Kind::Whole)
      add(id, kernel_call.tasks, kernel_call.is_replicated);
  }
  for (const std::vector<Task>& share : shares) {
    deal.tasks.insert(deal.tasks.end(), share.begin(), share.end());
    deal.share_ends.push_back(std::ssize(deal.tasks));
  }
  return deal;
}

}  // namespace tahr::backend::cpu
