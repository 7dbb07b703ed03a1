#include "backend/cpu/plan/speed_up.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

namespace tahr::backend::cpu {
namespace {

constexpr double kCyclesPerSecond = 3e9;
constexpr double kTaskCycles = 200;  // To claim a task and find its buffers.
// A barrier's counters pass through each core's cache in turn.
constexpr double kBarrierCyclesPerCore = 500;

// When the last task ends, as the threads of core/team.h take them.
double finish_time(const Deal& deal, const std::vector<double>& seconds) {
  const size_t threads = deal.share_ends.size();
  std::vector<int64_t> next = {0};
  next.insert(next.end(), deal.share_ends.begin(), deal.share_ends.end() - 1);
  std::vector<size_t> emptied(threads);  // By thread: how many shares it has found empty.
  using Idle = std::pair<double, size_t>;
  std::priority_queue<Idle, std::vector<Idle>, std::greater<>> idle;
  for (size_t thread = 0; thread < threads; ++thread) idle.emplace(0, thread);
  double end = 0;
  for (size_t taken = 0; taken < seconds.size(); ++taken) {
    const auto [now, thread] = idle.top();
    idle.pop();
    size_t share = (thread + emptied[thread]) % threads;
    while (next[share] == deal.share_ends[share]) share = (thread + ++emptied[thread]) % threads;
    const double done = now + seconds[next[share]++];
    idle.emplace(done, thread);
    end = std::max(end, done);
  }
  return end;
}

class Estimates {
 public:
  explicit Estimates(const Plan& plan)
      : plan_(plan), settled_(find_settled_calls(plan)), summed_(plan.calls.size()) {
    const Flow flow(plan);
    for (const Phase& phase : plan.phases) {
      for (const CallId id : phase.calls) {
        for (const BufferId output : plan.calls[id].outputs) {
          if (output == kNone || plan.buffers[output].kind != Buffer::Kind::Lanes) continue;
          const double half = kCyclesPerSummedFloat / 2 * plan.buffers[output].touched;
          summed_[id] += half;
          for (const CallId reader : flow.readers[output]) summed_[reader] += half * phase.lanes;
        }
      }
    }
  }

  bool is_idle(const Phase& phase) const {
    return std::ranges::all_of(phase.calls, [&](CallId id) { return settled_[id].has_value(); });
  }

  double cycles(const Phase& phase, int64_t round, const Task& task) const {
    if (task.kernel_call == kNone) return lane_cycles(phase, task.index);
    const KernelCall& kernel_call = plan_.calls[task.kernel_call];
    if (settled_[task.kernel_call] || round >= kernel_call.rounds) return 0;
    return (kernel_call.cycles + summed_[task.kernel_call]) / kernel_call.tasks /
           kernel_call.rounds;
  }

 private:
  double lane_cycles(const Phase& stage, int64_t lane) const {
    const int64_t all = plan_.max_rows * plan_.calls[stage.calls[0]].tokens.most;
    const int64_t rows = all * (lane + 1) / stage.lanes - all * lane / stage.lanes;
    double cycles = 0;
    for (const CallId id : stage.calls) cycles += plan_.calls[id].cycles * rows + summed_[id];
    return cycles;
  }

  const Plan& plan_;
  std::vector<Sources> settled_;
  std::vector<double> summed_;  // By kernel call: to clear one lane's sums, or to add up all lanes.
};

}  // namespace

std::vector<double> predict_phases(const Plan& plan, const Timings& timings, int cores) {
  const Estimates estimates(plan);
  std::vector<double> phases(plan.phases.size());
  for (size_t phase = 0; phase < phases.size(); ++phase) {
    if (estimates.is_idle(plan.phases[phase])) continue;
    const Deal deal = deal_tasks(plan, plan.phases[phase], cores, 1);
    const bool has_barrier = cores > 1 && deal.tasks.size() > 1;
    for (int64_t round = 0; round < deal.rounds; ++round) {
      std::vector<double> seconds;
      seconds.reserve(deal.tasks.size());
      for (const Task& task : deal.tasks) {
        seconds.push_back(
            kTaskCycles / kCyclesPerSecond +
            (timings.tasks.empty()
                 ? estimates.cycles(plan.phases[phase], round, task) / kCyclesPerSecond
                 : timings.tasks.at({phase, round, task})));
      }
      phases[phase] += finish_time(deal, seconds);
      if (has_barrier) phases[phase] += cores * kBarrierCyclesPerCore / kCyclesPerSecond;
    }
  }
  return phases;
}

}  // namespace tahr::backend::cpu
