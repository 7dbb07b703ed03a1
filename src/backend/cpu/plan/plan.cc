#include "backend/cpu/plan/plan.h"

#include <algorithm>
#include <cstring>

namespace tahr::backend::cpu {

Flow::Flow(const Plan& plan) : writer(plan.buffers.size(), kNone), readers(plan.buffers.size()) {
  for (CallId id = 0; id < plan.calls.size(); ++id) {
    for (const BufferId buffer : plan.calls[id].outputs) {
      if (buffer != kNone) writer[buffer] = id;
    }
    for (const BufferId buffer : plan.calls[id].inputs) {
      if (buffer != kNone) readers[buffer].push_back(id);
    }
  }
}

std::vector<CallId> Flow::predecessors(const KernelCall& kernel_call) const {
  std::vector<CallId> calls = kernel_call.after;
  for (const BufferId buffer : kernel_call.inputs) {
    if (buffer != kNone && writer[buffer] != kNone) calls.push_back(writer[buffer]);
  }
  return calls;
}

std::vector<int> phases_of_calls(const Plan& plan) {
  std::vector<int> phase_of(plan.calls.size());
  for (int phase = 0; phase < plan.phases.size(); ++phase) {
    for (const CallId id : plan.phases[phase].calls) phase_of[id] = phase;
  }
  return phase_of;
}

KernelCall copy_call(const Plan& plan, BufferId from, BufferId to) {
  const bool batched = plan.buffers[from].kind == Buffer::Kind::Batch;
  const int64_t size = plan.buffers[from].size;
  return {
      .name = "copy",
      .kind = batched ? KernelCall::Kind::Tile : KernelCall::Kind::Whole,
      .inputs = {from},
      .outputs = {to},
      .run =
          [=](const Call& call) {
            const int64_t count = batched && size > 0 ? call.end - call.begin : size;
            std::memmove(call.out(0) + call.begin, call.in(0) + call.begin, count * sizeof(float));
          },
      .cycles = static_cast<double>(size),  // An input comes from another core or from memory.
      .steps = {.count = std::max<int64_t>(size, 1), .unit = 16},
  };
}

std::vector<Sources> find_settled_calls(const Plan& plan) {
  std::vector<Sources> of_buffer(plan.buffers.size());
  for (BufferId id = 0; id < plan.buffers.size(); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.home == Buffer::Home::Constant) of_buffer[id].emplace();
    if (buffer.home == Buffer::Home::Variable) of_buffer[id] = {{buffer.variable.get()}};
  }
  for (const Plan::Update& update : plan.updates) of_buffer[update.variable].reset();

  std::vector<Sources> of_call(plan.calls.size());
  for (const Phase& phase : plan.phases) {
    for (const CallId id : phase.calls) {
      const KernelCall& kernel_call = plan.calls[id];
      const auto is_known = [&](BufferId input) { return input == kNone || of_buffer[input]; };
      const auto is_kept = [&](BufferId output) {
        return output == kNone || (plan.buffers[output].kind == Buffer::Kind::Whole &&
                                   plan.buffers[output].home == Buffer::Home::Shared &&
                                   !plan.buffers[output].is_result);
      };
      if (kernel_call.inputs.empty() || !std::ranges::all_of(kernel_call.inputs, is_known) ||
          !std::ranges::all_of(kernel_call.outputs, is_kept)) {
        continue;
      }
      auto& variables = of_call[id].emplace();
      for (const BufferId input : kernel_call.inputs) {
        if (input == kNone) continue;
        variables.insert(variables.end(), of_buffer[input]->begin(), of_buffer[input]->end());
      }
      std::ranges::sort(variables);
      variables.erase(std::unique(variables.begin(), variables.end()), variables.end());
      for (const BufferId output : kernel_call.outputs) {
        if (output != kNone) of_buffer[output] = variables;
      }
    }
  }
  return of_call;
}

}  // namespace tahr::backend::cpu
