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

  const std::vector<StepId>& readers(BufferId buffer) const { return flow_.readers[buffer]; }

 private:
  // An earlier value on the way from the old one to the new, such as weights before their
  // constraint. Keeping that in the variable too halves the memory that the update passes over.
  BufferId draft_of(const Plan::Update& update) const {
    const KernelCall& last = plan_.steps[flow_.writer[update.value]];
    if (position_of(last.inputs, update.variable) != kNone) return kNone;
    for (const KernelCall::Overwrite& overwrite : last.overwrites) {
      const BufferId draft = last.inputs[overwrite.input];
      if (last.outputs[overwrite.output] == update.value && !plan_.buffers[draft].is_result &&
          flow_.writer[draft] != kNone &&
          position_of(plan_.steps[flow_.writer[draft]].inputs, update.variable) != kNone) {
        return draft;
      }
    }
    return kNone;
  }

  static bool may_overwrite(const KernelCall& step, BufferId output, BufferId input) {
    const auto allowed =
        std::ranges::count_if(step.overwrites, [&](KernelCall::Overwrite overwrite) {
          return step.outputs[overwrite.output] == output && step.inputs[overwrite.input] == input;
        });
    return allowed == std::ranges::count(step.inputs, input);
  }

  bool any_waits_for(std::vector<StepId> open, StepId step) const {
    std::vector<bool> seen(plan_.steps.size());
    while (!open.empty()) {
      const StepId id = open.back();
      open.pop_back();
      if (id == step) return true;
      if (seen[id]) continue;
      seen[id] = true;
      for (const StepId before : flow_.predecessors(plan_.steps[id])) open.push_back(before);
    }
    return false;
  }

  bool take_over(BufferId occupant, BufferId next) {
    const StepId writer = flow_.writer[next];
    KernelCall& step = plan_.steps[writer];
    std::vector<StepId> others = flow_.readers[occupant];
    std::erase(others, writer);
    if (plan_.buffers[next].home != Buffer::Home::Shared || !may_overwrite(step, next, occupant) ||
        any_waits_for(others, writer)) {
      return false;
    }
    step.after.insert(step.after.end(), others.begin(), others.end());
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
    KernelCall copy = copy_step(plan, value, static_cast<BufferId>(plan.buffers.size()) - 1);
    copy.after = placer.readers(occupants[i]);
    plan.steps.push_back(std::move(copy));
  }
}

}  // namespace tahr::backend::cpu
