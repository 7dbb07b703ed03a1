#include <fmt/core.h>

#include <algorithm>

#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/reduce.h"
#include "backend/cpu/lower/chain_builder.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kLeastTaskFloats = 16384;
constexpr int64_t kMostTasks = 64;

std::string name_of(const Group& group) {
  std::string name = group.produced ? group.producer.name + ", then " : "";
  name += fmt::format("elementwise [{}]", group.size);
  for (const Value member : group.members) name.append(" ").append(to_string(member.op()));
  return group.sums.empty() ? name : name + " Sum";
}

// Adds up partial sums, of a stage's lanes if `parts` is 0.
void add_fold(Lowering& lowering, const Node& sum, BufferId partial, int64_t parts) {
  const int64_t period = sum.types[0].size();
  const int64_t size = Chain::sum_size(period);
  lowering.add({
      .name = fmt::format("add up sums [{}]", period),
      .inputs = {partial},
      .outputs = {lowering.write(sum.output())},
      .run =
          [=](const Call& call) {
            float* totals = call.scratch;
            sum_parts(call.in(0), parts > 0 ? parts : call.lanes, size, size, totals);
            for (int64_t i = size - 1; i >= period; --i) totals[i - period] += totals[i];
            std::copy_n(totals, period, call.out(0));
          },
      .cycles = 16 * pass_cycles(size),
      .scratch = size,
  });
}

// The elements in each task of a group that is not a batch.
int64_t task_size(const Group& group) {
  int64_t size = std::max(group.produced ? 1 : kLeastTaskFloats, ceil_div(group.size, kMostTasks));
  for (const Node* sum : group.sums) size = std::max(size, 16 * sum->types[0].size());
  return round_up(size, group.produced ? group.producer.block : Chain::kMostBlock);
}

void run_task(const Chain& chain, const Producer& producer, int64_t begin, int64_t end,
              const Call& call) {
  for (const Chain::Slot& slot : chain.slots) {
    if (slot.kind != Chain::Kind::Sum) continue;
    const int64_t size = Chain::sum_size(slot.period);
    std::fill_n(call.buffers[slot.buffer] + call.task * size, size, 0.F);
  }
  if (!producer.run) {
    return run_chain(chain, {call.buffers, begin, end, call.task, nullptr, call.scratch});
  }
  float* values = call.scratch + round_up(producer.scratch, kMostLanes);
  float* scratch = values + round_up(producer.block, kMostLanes);
  for (int64_t i = begin; i < end; i += producer.block) {
    const int64_t stop = std::min(i + producer.block, end);
    Prefetcher inputs;
    for (const Chain::Slot& slot : chain.slots) {
      if (slot.kind == Chain::Kind::Input)
        inputs.add(call.buffers[slot.buffer] + i, 1, stop - i, 0);
    }
    producer.run(call, i, stop, values, inputs);
    run_chain(chain, {call.buffers, i, stop, call.task, values, scratch});
  }
}

}  // namespace

void lower_group(Lowering& lowering, const Group& group) {
  const int64_t size = group.size;
  const int64_t share = task_size(group);
  const int64_t tasks = group.batched ? 1 : ceil_div(size, share);
  std::vector<BufferId> sums;
  for (const Node* sum : group.sums) {
    const int64_t part = Chain::sum_size(sum->types[0].size());
    sums.push_back(group.batched ? lowering.new_lanes(part) : lowering.new_whole(part * tasks));
    add_fold(lowering, *sum, sums.back(), group.batched ? 0 : tasks);
  }

  BuiltChain built = build_chain(lowering, group, sums);
  built.chain.is_far = !group.batched && !group.produced;
  const Producer& producer = group.producer;
  KernelCall step = {
      .name = name_of(group),
      .kind = group.batched ? KernelCall::Kind::Tile : KernelCall::Kind::Whole,
      .inputs = std::move(built.inputs),
      .outputs = std::move(built.outputs),
      .tasks = tasks,
      .cycles = pass_cycles(size) * (1 + built.chain.instructions.size()) + producer.cycles,
      .scratch = built.chain.scratch_size() + producer.scratch + producer.block + 2 * kMostLanes,
      .overwrites = std::move(built.overwrites),
  };
  if (group.batched) {
    step.run = [size, chain = std::move(built.chain)](const Call& call) {
      run_chain(chain, {.buffers = call.buffers, .end = call.rows * size, .scratch = call.scratch});
    };
  } else {
    step.run = [=, chain = std::move(built.chain)](const Call& call) {
      run_task(chain, producer, call.task * share, std::min((call.task + 1) * share, size), call);
    };
  }
  lowering.add(std::move(step));
}

}  // namespace tahr::backend::cpu
