#include <algorithm>
#include <bit>
#include <climits>
#include <map>
#include <set>

#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/plan/plan.h"
#include "backend/cpu/plan/speed_up.h"
#include "core/fail.h"
#include "core/switches.h"

namespace tahr::backend::cpu {
namespace {

constexpr double kMostLanesOfStage = 64;
constexpr double kLeastLaneCycles = 20e3;  // Less is not worth handing to another core.
constexpr double kShareForSumming = 0.02;
constexpr double kLongStepFloats = 1e10;   // Cycles times a vector's floats: 0.2 s with AVX-512.
constexpr int64_t kTileFloats = 48 << 10;  // What one kernel call touches should stay in any L2.

bool is_tile(const KernelCall& kernel_call) { return kernel_call.kind == KernelCall::Kind::Tile; }

class Scheduler {
 public:
  explicit Scheduler(Plan& plan)
      : plan_(plan), successors_(plan.calls.size()), stage_(plan.calls.size()) {
    const Flow flow(plan);
    for (CallId id = 0; id < plan.calls.size(); ++id) {
      predecessors_.push_back(flow.predecessors(plan.calls[id]));
      for (const CallId before : predecessors_[id]) successors_[before].push_back(id);
    }
  }

  void run() {
    sort();
    start_early();
    delay_expanders();
    delay_exchanges();
    make_phases();
    if (enabled("many-lanes")) add_lanes_to_long_step();
  }

 private:
  void sort() {
    std::vector<size_t> waiting;
    std::set<std::pair<int, CallId>> ready;
    for (CallId id = 0; id < plan_.calls.size(); ++id) {
      waiting.push_back(predecessors_[id].size());
      if (waiting[id] == 0) ready.emplace(plan_.calls[id].position, id);
    }
    while (!ready.empty()) {
      order_.push_back(ready.extract(ready.begin()).value().second);
      for (const CallId next : successors_[order_.back()]) {
        if (--waiting[next] == 0) ready.emplace(plan_.calls[next].position, next);
      }
    }
    if (order_.size() != plan_.calls.size())
      fail("the CPU plan's kernel calls wait for each other");
  }

  // Stage s is some phases of Whole calls, then one of Tile calls.
  int gap(CallId before, CallId after) const {
    return is_tile(plan_.calls[before]) && !is_tile(plan_.calls[after]) ? 1 : 0;
  }

  void start_early() {
    for (const CallId id : order_) {
      for (const CallId before : predecessors_[id]) {
        stage_[id] = std::max(stage_[id], stage_[before] + gap(before, id));
      }
    }
  }

  int64_t floats_of(const std::vector<BufferId>& buffers, Buffer::Kind kind) const {
    int64_t total = 0;
    for (const BufferId id : buffers) {
      if (id != kNone && plan_.buffers[id].kind == kind) total += plan_.buffers[id].size;
    }
    return total;
  }

  // A kernel call that writes no less than it reads waits for its readers, so that less is kept.
  void delay_expanders() {
    for (auto id = order_.rbegin(); id != order_.rend(); ++id) {
      const KernelCall& kernel_call = plan_.calls[*id];
      if (!is_tile(kernel_call) || successors_[*id].empty() ||
          floats_of(kernel_call.outputs, Buffer::Kind::Lanes) > 0 ||
          floats_of(kernel_call.outputs, Buffer::Kind::Batch) <
              floats_of(kernel_call.inputs, Buffer::Kind::Batch)) {
        continue;
      }
      stage_[*id] = INT_MAX;
      for (const CallId next : successors_[*id]) {
        stage_[*id] = std::min(stage_[*id], stage_[next] - gap(*id, next));
      }
    }
  }

  // An exchange that no tile waits for, such as a gradient's, travels while the stages go on. It
  // and all that follows from it move to a stage of their own, after the last.
  void delay_exchanges() {
    std::vector<bool> leads_to_tile(plan_.calls.size());
    for (auto id = order_.rbegin(); id != order_.rend(); ++id) {
      leads_to_tile[*id] = is_tile(plan_.calls[*id]) ||
                           std::ranges::any_of(successors_[*id], [&](CallId next) -> bool {
                             return leads_to_tile[next];
                           });
    }
    for (const CallId id : order_) {
      if (plan_.calls[id].exchange && !leads_to_tile[id]) stage_[id] = INT_MAX;
      for (const CallId before : predecessors_[id]) {
        if (stage_[before] == INT_MAX) stage_[id] = INT_MAX;
      }
    }
  }

  void make_phases() {
    std::vector<int> level(plan_.calls.size());
    std::map<std::pair<int, int>, Phase> phases;
    for (const CallId id : order_) {
      for (const CallId before : predecessors_[id]) {
        if (stage_[before] == stage_[id] && !is_tile(plan_.calls[before])) {
          // An exchange happens at the end of its phase.
          level[id] = std::max(level[id], level[before] + (plan_.calls[id].exchange ? 0 : 1));
        }
      }
      // Each list of tokens has its own tiles. Only Whole calls join them.
      const int last = INT_MAX - 1 - plan_.calls[id].tokens.list;
      Phase& phase = phases[{stage_[id], is_tile(plan_.calls[id]) ? last : level[id]}];
      phase.kind = plan_.calls[id].kind;
      phase.calls.push_back(id);
    }
    for (auto& [key, phase] : phases) {
      if (phase.kind == KernelCall::Kind::Tile) {
        cut_into_tiles(phase);
      } else {  // The longest tasks first, so that the threads end together.
        std::ranges::stable_sort(phase.calls, std::greater(), [&](CallId id) {
          return plan_.calls[id].cycles /
                 static_cast<double>(std::max<int64_t>(plan_.calls[id].tasks, 1));
        });
      }
      plan_.phases.push_back(std::move(phase));
    }
  }

  void cut_into_tiles(Phase& stage) const {
    const int64_t max_rows = most_rows(plan_, stage);
    const auto rows = static_cast<double>(max_rows);
    double cycles = 0;
    for (const CallId id : stage.calls) cycles += plan_.calls[id].cycles * rows;

    double summed = 1;
    int64_t widest = 1;
    int64_t min_rows = 1;
    int64_t best_rows = 1;
    for (const CallId id : stage.calls) {
      const KernelCall& kernel_call = plan_.calls[id];
      for (const BufferId output : kernel_call.outputs) {
        if (output != kNone) summed += static_cast<double>(plan_.buffers[output].touched);
      }
      widest = std::max(widest, floats_of(kernel_call.inputs, Buffer::Kind::Batch) +
                                    floats_of(kernel_call.outputs, Buffer::Kind::Batch));
      // Kernel calls under 1/32 of the stage's cost do not constrain the tile size.
      if (kernel_call.cycles * rows < cycles / 32) continue;
      min_rows = std::max(min_rows, kernel_call.min_rows);
      best_rows = std::max(best_rows, kernel_call.best_rows);
    }

    const double efficient = std::min({
        std::max(2.0, rows / static_cast<double>(min_rows)),
        std::max(8.0, rows / static_cast<double>(best_rows)),
        std::max(4.0, kShareForSumming * cycles / (kCyclesPerSummedFloat * summed)),
    });
    const double lanes = std::min({efficient, cycles / kLeastLaneCycles, rows, kMostLanesOfStage});
    stage.lanes = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max(1.0, lanes))));
    stage.tile_rows = std::min(ceil_div(max_rows, stage.lanes),
                               std::max({min_rows, best_rows, kTileFloats / widest}));
  }

  // A long step is worth a large machine. Its stages get more lanes while that takes more off the
  // critical path than it adds to the work. A short step's lanes stay as two cores like them.
  void add_lanes_to_long_step() {
    double cycles = 0;
    for (const Phase& phase : plan_.phases) cycles += phase_cycles(plan_, phase);
    if (cycles * static_cast<double>(current_isa().lanes) < kLongStepFloats) return;
    const auto cost = [&](const Phase& stage) {
      return phase_cycles(plan_, stage) + lane_cycles(plan_, stage, stage.lanes - 1);
    };
    for (Phase& stage : plan_.phases) {
      while (stage.lanes > 0 && stage.lanes < kMostLanesOfStage &&
             2 * stage.lanes <= most_rows(plan_, stage)) {
        Phase wider = stage;
        wider.lanes *= 2;
        wider.tile_rows = std::min(stage.tile_rows, ceil_div(most_rows(plan_, stage), wider.lanes));
        if (cost(wider) + kLeastLaneCycles > cost(stage)) break;
        stage = std::move(wider);
      }
    }
  }

  Plan& plan_;
  std::vector<std::vector<CallId>> predecessors_;
  std::vector<std::vector<CallId>> successors_;
  std::vector<CallId> order_;
  std::vector<int> stage_;
};

}  // namespace

void schedule(Plan& plan) { Scheduler(plan).run(); }

}  // namespace tahr::backend::cpu
