#include "backend/cpu/plan/plan.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "core/switches.h"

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
            std::memmove(call.out(0), call.in(0), (batched ? call.rows : 1) * size * sizeof(float));
          },
      .cycles = static_cast<double>(size),  // An input comes from another core or from memory.
  };
}

std::vector<std::vector<Wanted>> find_wanted_buffers(const Plan& plan) {
  constexpr int64_t kCachedFloats = 1 << 20;
  std::vector<std::vector<Wanted>> wanted(plan.calls.size());
  if (plan.shared_size < 4 * kCachedFloats || !enabled("look-ahead")) return wanted;
  for (const Phase& stage : plan.phases) {
    std::vector<Wanted> for_next_tile;
    std::set<int64_t> touched;  // By offset.
    CallId asking = kNone;
    for (const CallId id : stage.calls) {
      const KernelCall& kernel_call = plan.calls[id];
      for (const std::vector<BufferId>* buffers : {&kernel_call.inputs, &kernel_call.outputs}) {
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
      if (kernel_call.looks_ahead) asking = id;
    }
    if (asking == kNone) continue;
    wanted[asking].insert(wanted[asking].end(), for_next_tile.begin(), for_next_tile.end());
  }
  return wanted;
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
