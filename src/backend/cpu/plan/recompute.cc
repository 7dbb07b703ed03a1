// Training keeps a convolution's result for BatchNormalization's gradient. What normalizing and a
// ReLU make of it is cheaper to compute again, in cache, than to keep as well. So is a GELU, whose
// gradient needs its input and the next layer's its result.

#include <algorithm>
#include <climits>
#include <map>

#include "backend/cpu/plan/plan.h"
#include "core/switches.h"

namespace tahr::backend::cpu {
namespace {

class Recomputer {
 public:
  explicit Recomputer(Plan& plan) : plan_(plan), flow_(plan), phase_of_(phases_of_calls(plan)) {
    for (BufferId id = 0; id < plan.buffers.size(); ++id) {
      const graph::Variable* variable = plan.buffers[id].variable.get();
      if (variable == nullptr || flow_.writer[id] == kNone) continue;
      int& first = first_change_.try_emplace(variable, INT_MAX).first->second;
      first = std::min(first, phase_of_[flow_.writer[id]]);
    }
  }

  void run() {
    for (CallId id = 0; id < phase_of_.size(); ++id) {
      if (!plan_.calls[id].is_cheap || plan_.buffers[plan_.calls[id].outputs[0]].is_result)
        continue;
      for (const auto& [phase, readers] : readers_by_stage(id)) {
        repeat(id, plan_.phases[phase], readers);
      }
    }
  }

 private:
  // The later readers of a call's result, by the stage that would compute it again for them. Empty
  // if the result would be kept as long anyway.
  std::map<int, std::vector<CallId>> readers_by_stage(CallId id) const {
    std::map<int, std::vector<CallId>> readers;
    int kept_until = phase_of_[id];
    for (const CallId reader : flow_.readers[plan_.calls[id].outputs[0]]) {
      int phase = phase_of_[reader];
      if (phase == phase_of_[id]) continue;
      if (plan_.calls[reader].kind == KernelCall::Kind::Tile && !is_at_hand(id, phase)) return {};
      while (phase > phase_of_[id] && !is_at_hand(id, phase)) --phase;
      if (phase > phase_of_[id]) {
        readers[phase].push_back(reader);
      } else {
        kept_until = std::max(kept_until, phase_of_[reader]);
      }
    }
    if (!readers.empty() && kept_until > readers.begin()->first) return {};
    return readers;
  }

  // Whether a later stage reads the kernel call's batches anyway, and finds its variables
  // unchanged.
  bool is_at_hand(CallId id, int phase) const {
    const auto is_there = [&](BufferId input) {
      if (input == kNone) return true;
      const Buffer& buffer = plan_.buffers[input];
      if (buffer.kind != Buffer::Kind::Batch) {
        const auto change = first_change_.find(buffer.variable.get());
        return change == first_change_.end() || change->second > phase;
      }
      const CallId writer = flow_.writer[input];
      return writer != kNone && !plan_.calls[writer].is_cheap &&
             std::ranges::any_of(flow_.readers[input],
                                 [&](CallId reader) { return phase_of_[reader] == phase; });
    };
    return plan_.phases[phase].kind == KernelCall::Kind::Tile &&
           std::ranges::all_of(plan_.calls[id].inputs, is_there);
  }

  void repeat(CallId id, Phase& stage, const std::vector<CallId>& readers) {
    KernelCall again = plan_.calls[id];
    const BufferId kept = again.outputs[0];
    again.name += ", again";
    again.outputs[0] = static_cast<BufferId>(plan_.buffers.size());
    plan_.buffers.push_back(Buffer(plan_.buffers[kept]));
    for (const CallId reader : readers)
      std::ranges::replace(plan_.calls[reader].inputs, kept, again.outputs[0]);
    stage.calls.insert(std::ranges::find_first_of(stage.calls, readers),
                       static_cast<CallId>(plan_.calls.size()));
    plan_.calls.push_back(std::move(again));
  }

  Plan& plan_;
  Flow flow_;
  std::vector<int> phase_of_;
  // The phase in which each variable first changes.
  std::map<const graph::Variable*, int> first_change_;
};

}  // namespace

void recompute_cheap_values(Plan& plan) {
  if (enabled("recompute")) Recomputer(plan).run();
}

}  // namespace tahr::backend::cpu
