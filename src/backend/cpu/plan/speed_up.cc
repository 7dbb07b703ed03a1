#include "backend/cpu/plan/speed_up.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

#include "backend/cpu/kernels/isa.h"

namespace tahr::backend::cpu {
namespace {

constexpr double kCyclesPerSecond = 3e9;
constexpr double kTaskCycles = 200;  // To claim a task and find its buffers.
constexpr double kCyclesPerStreamedFloat = 0.25;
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

// The floats that a Tile call passes over once for each tile: its weights, and its lane's sums.
int64_t floats_for_each_tile(const Plan& plan, const KernelCall& kernel_call) {
  int64_t floats = 0;
  for (const BufferId id : kernel_call.inputs) {
    if (id != kNone && plan.buffers[id].kind == Buffer::Kind::Whole)
      floats += plan.buffers[id].size;
  }
  for (const BufferId id : kernel_call.outputs)
    floats += id != kNone ? plan.buffers[id].touched : 0;
  return floats;
}

double summing_cycles(const Plan& plan, const std::vector<BufferId>& buffers) {
  int64_t floats = 0;
  for (const BufferId id : buffers) floats += id != kNone ? plan.buffers[id].touched : 0;
  return kCyclesPerSummedFloat * static_cast<double>(floats);
}

class Estimates {
 public:
  explicit Estimates(const Plan& plan)
      : plan_(plan), settled_(find_settled_calls(plan)), adding_up_(plan.calls.size()) {
    const Flow flow(plan);
    for (const Phase& phase : plan.phases) {
      for (const CallId id : phase.calls) {
        for (const BufferId output : plan.calls[id].outputs) {
          if (output == kNone) continue;
          for (const CallId reader : flow.readers[output]) {
            adding_up_[reader] += summing_cycles(plan, {output}) / 2 * phase.lanes;
          }
        }
      }
    }
  }

  bool is_idle(const Phase& phase) const {
    return std::ranges::all_of(phase.calls, [&](CallId id) { return settled_[id].has_value(); });
  }

  double cycles(const Phase& phase, int64_t round, const Task& task) const {
    if (task.kernel_call == kNone) return lane_cycles(plan_, phase, task.index);
    const KernelCall& kernel_call = plan_.calls[task.kernel_call];
    if (settled_[task.kernel_call] || round >= kernel_call.rounds) return 0;
    return (kernel_call.cycles + adding_up_[task.kernel_call]) / kernel_call.tasks /
           kernel_call.rounds;
  }

 private:
  const Plan& plan_;
  std::vector<Sources> settled_;
  std::vector<double> adding_up_;  // By kernel call: the cycles to add up the lanes that it reads.
};

}  // namespace

int64_t most_rows(const Plan& plan, const Phase& stage) {
  return plan.max_rows * plan.calls[stage.calls[0]].tokens.most;
}

double lane_cycles(const Plan& plan, const Phase& stage, int64_t lane) {
  const int64_t all = most_rows(plan, stage);
  const int64_t rows = all * (lane + 1) / stage.lanes - all * lane / stage.lanes;
  const int64_t tiles = ceil_div(rows, stage.tile_rows);
  double cycles = 0;
  for (const CallId id : stage.calls) {
    const KernelCall& kernel_call = plan.calls[id];
    cycles += kernel_call.cycles * std::max(rows, tiles * kernel_call.min_rows) +
              summing_cycles(plan, kernel_call.outputs) / 2;
    if (kernel_call.best_rows == 1) continue;
    // The bound is for tables, of which a tile reads only some rows.
    cycles += tiles * std::min(kCyclesPerStreamedFloat * floats_for_each_tile(plan, kernel_call),
                               kernel_call.cycles * kernel_call.best_rows / 8);
  }
  return cycles;
}

double phase_cycles(const Plan& plan, const Phase& phase) {
  double cycles = 0;
  for (const CallId id : phase.calls) {
    const KernelCall& kernel_call = plan.calls[id];
    cycles += phase.lanes == 0 ? kernel_call.cycles
                               : summing_cycles(plan, kernel_call.outputs) / 2 * phase.lanes;
  }
  for (int64_t lane = 0; lane < phase.lanes; ++lane) cycles += lane_cycles(plan, phase, lane);
  return cycles;
}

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
