#include <algorithm>

#include "backend/cpu/plan/plan.h"
#include "core/switches.h"

namespace tahr::backend::cpu {
namespace {

int position_of(const std::vector<BufferId>& buffers, BufferId buffer) {
  const auto found = std::ranges::find(buffers, buffer);
  return found == buffers.end() ? kNone : static_cast<int>(found - buffers.begin());
}

class Placer {
 public:
  explicit Placer(Plan& plan) : plan_(plan), flow_(plan) {}

  // Returns the buffer that is the last to live in the variable's memory.
  BufferId place(const Plan::Update& update) {
    BufferId occupant = update.variable;
    if (const BufferId draft = draft_of(update); draft != kNone && take_over(occupant, draft)) {
      occupant = draft;
    }
    return take_over(occupant, update.value) ? update.value : occupant;
  }

  const std::vector<CallId>& readers(BufferId buffer) const { return flow_.readers[buffer]; }

 private:
  // An earlier value on the way from the old one to the new, such as weights before their
  // constraint. Keeping that in the variable too halves the memory that the update passes over.
  BufferId draft_of(const Plan::Update& update) const {
    const KernelCall& last = plan_.calls[flow_.writer[update.value]];
    if (position_of(last.inputs, update.variable) != kNone) return kNone;
    for (const KernelCall::Overwrite& overwrite : last.overwrites) {
      const BufferId draft = last.inputs[overwrite.input];
      if (last.outputs[overwrite.output] == update.value && !plan_.buffers[draft].is_result &&
          flow_.writer[draft] != kNone &&
          position_of(plan_.calls[flow_.writer[draft]].inputs, update.variable) != kNone) {
        return draft;
      }
    }
    return kNone;
  }

  static bool may_overwrite(const KernelCall& kernel_call, BufferId output, BufferId input) {
    const auto allowed =
        std::ranges::count_if(kernel_call.overwrites, [&](KernelCall::Overwrite overwrite) {
          return kernel_call.outputs[overwrite.output] == output &&
                 kernel_call.inputs[overwrite.input] == input;
        });
    return allowed == std::ranges::count(kernel_call.inputs, input);
  }

  bool any_waits_for(std::vector<CallId> open, CallId kernel_call) const {
    std::vector<bool> seen(plan_.calls.size());
    while (!open.empty()) {
      const CallId id = open.back();
      open.pop_back();
      if (id == kernel_call) return true;
      if (seen[id]) continue;
      seen[id] = true;
      for (const CallId before : flow_.predecessors(plan_.calls[id])) open.push_back(before);
    }
    return false;
  }

  bool take_over(BufferId occupant, BufferId next) {
    const CallId writer = flow_.writer[next];
    KernelCall& kernel_call = plan_.calls[writer];
    std::vector<CallId> others = flow_.readers[occupant];
    std::erase(others, writer);
    if (plan_.buffers[next].home != Buffer::Home::Shared ||
        !may_overwrite(kernel_call, next, occupant) || any_waits_for(others, writer)) {
      return false;
    }
    kernel_call.after.insert(kernel_call.after.end(), others.begin(), others.end());
    plan_.buffers[next].home = Buffer::Home::Variable;
    plan_.buffers[next].variable = plan_.buffers[occupant].variable;
    return true;
  }

  Plan& plan_;
  Flow flow_;
};

}  // namespace

void place_updates(Plan& plan) {
  Placer placer(plan);
  std::vector<BufferId> occupants;
  occupants.reserve(plan.updates.size());
  for (const Plan::Update& update : plan.updates) {
    occupants.push_back(enabled("update-in-place") ? placer.place(update) : update.variable);
  }
  for (size_t i = 0; i < occupants.size(); ++i) {
    const auto [variable, value] = plan.updates[i];
    if (occupants[i] == value) continue;
    const Buffer target = plan.buffers[variable];
    plan.buffers.push_back(target);
    KernelCall copy = copy_call(plan, value, static_cast<BufferId>(plan.buffers.size()) - 1);
    copy.after = placer.readers(occupants[i]);
    plan.calls.push_back(std::move(copy));
  }
}

}  // namespace tahr::backend::cpu
