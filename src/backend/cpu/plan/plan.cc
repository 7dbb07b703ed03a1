#include "backend/cpu/plan/plan.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "core/switches.h"

namespace tahr::backend::cpu {

Flow::Flow(const Plan& plan) : writer(plan.buffers.size(), kNone), readers(plan.buffers.size()) {
  for (StepId id = 0; id < plan.steps.size(); ++id) {
    for (const BufferId buffer : plan.steps[id].outputs) {
      if (buffer != kNone) writer[buffer] = id;
    }
    for (const BufferId buffer : plan.steps[id].inputs) {
      if (buffer != kNone) readers[buffer].push_back(id);
    }
  }
}

std::vector<StepId> Flow::predecessors(const KernelCall& step) const {
  std::vector<StepId> steps = step.after;
  for (const BufferId buffer : step.inputs) {
    if (buffer != kNone && writer[buffer] != kNone) steps.push_back(writer[buffer]);
  }
  return steps;
}

KernelCall copy_step(const Plan& plan, BufferId from, BufferId to) {
  const bool batched = plan.buffers[from].kind == Buffer::Kind::Batch;
  const int64_t size = plan.buffers[from].size;
  return {
      .name = "copy",
      .kind = batched ? KernelCall::Kind::Tile : KernelCall::Kind::Whole,
      .inputs = {from},
      .outputs = {to},
      .run =
          [=](const Call& call) {
            std::memmove(call.out(0), call.in(0), (batched ? call.rows : 1) * size * sizeof(float));
          },
      .cycles = static_cast<double>(size),  // An input comes from another core or from memory.
  };
}

std::vector<std::vector<Wanted>> find_wanted_buffers(const Plan& plan) {
  constexpr int64_t kCachedFloats = 1 << 20;
  std::vector<std::vector<Wanted>> wanted(plan.steps.size());
  if (plan.shared_size < 4 * kCachedFloats || !enabled("look-ahead")) return wanted;
  for (const Phase& stage : plan.phases) {
    std::vector<Wanted> for_next_tile;
    std::set<int64_t> touched;  // By offset.
    StepId asking = kNone;
    for (const StepId id : stage.steps) {
      const KernelCall& step = plan.steps[id];
      for (const std::vector<BufferId>* buffers : {&step.inputs, &step.outputs}) {
        for (const BufferId buffer : *buffers) {
          if (buffer == kNone || plan.buffers[buffer].kind != Buffer::Kind::Batch ||
              plan.buffers[buffer].home != Buffer::Home::Shared ||
              plan.buffers[buffer].size * stage.tile_rows > kCachedFloats ||
              !touched.insert(plan.buffers[buffer].offset).second) {
            continue;
          }
          (asking == kNone ? for_next_tile : wanted[asking]).push_back({buffer, asking == kNone});
        }
      }
      if (step.looks_ahead) asking = id;
    }
    if (asking == kNone) continue;
    wanted[asking].insert(wanted[asking].end(), for_next_tile.begin(), for_next_tile.end());
  }
  return wanted;
}

std::vector<Sources> find_settled_steps(const Plan& plan) {
  std::vector<Sources> of_buffer(plan.buffers.size());
  for (BufferId id = 0; id < plan.buffers.size(); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.home == Buffer::Home::Constant) of_buffer[id].emplace();
    if (buffer.home == Buffer::Home::Variable) of_buffer[id] = {{buffer.variable.get()}};
  }
  for (const Plan::Update& update : plan.updates) of_buffer[update.variable].reset();

  std::vector<Sources> of_step(plan.steps.size());
  for (const Phase& phase : plan.phases) {
    for (const StepId id : phase.steps) {
      const KernelCall& step = plan.steps[id];
      const auto is_known = [&](BufferId input) { return input == kNone || of_buffer[input]; };
      const auto is_kept = [&](BufferId output) {
        return output == kNone || (plan.buffers[output].kind == Buffer::Kind::Whole &&
                                   plan.buffers[output].home == Buffer::Home::Shared &&
                                   !plan.buffers[output].is_result);
      };
      if (step.inputs.empty() || !std::ranges::all_of(step.inputs, is_known) ||
          !std::ranges::all_of(step.outputs, is_kept)) {
        continue;
      }
      auto& variables = of_step[id].emplace();
      for (const BufferId input : step.inputs) {
        if (input == kNone) continue;
        variables.insert(variables.end(), of_buffer[input]->begin(), of_buffer[input]->end());
      }
      std::ranges::sort(variables);
      variables.erase(std::unique(variables.begin(), variables.end()), variables.end());
      for (const BufferId output : step.outputs) {
        if (output != kNone) of_buffer[output] = variables;
      }
    }
  }
  return of_step;
}

}  // namespace tahr::backend::cpu
