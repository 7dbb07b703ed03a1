#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/chains/compiled.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/reduce.h"
#include "backend/cpu/lower/chain_builder.h"
#include "backend/cpu/tables/table_pass.h"
#include "core/switches.h"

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

// Whether a later stage may compute the group again instead of keeping its result.
bool is_cheap(const Group& group) {
  constexpr std::array kLight = {Op::Add,   Op::Sub,    Op::Mul,         Op::Relu,
                                 Op::Relu6, Op::Select, Op::GreaterEqual};
  return group.batched && group.stored.size() == 1 && group.sums.empty() &&
         group.members.size() <= 8 && std::ranges::all_of(group.members, [&](Value x) {
           return std::ranges::count(kLight, x.op()) > 0;
         });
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

// How a group that is not a batch is cut into tasks: by elements, or by its producer's blocks,
// which are numbered down the columns.
struct Cut {
  explicit Cut(const Group& group) : size(group.size) {
    int64_t least = std::max(group.produced ? 1 : kLeastTaskFloats, ceil_div(size, kMostTasks));
    for (const Node* sum : group.sums) least = std::max(least, 16 * sum->types[0].size());
    share = round_up(least, Chain::kMostBlock);
    if (!group.produced) return;
    const Producer& producer = group.producer;
    height = group.produced.shape()[0];
    width = group.produced.shape()[1];
    size = ceil_div(height, producer.block_rows) * ceil_div(width, producer.block_columns);
    share = ceil_div(least, producer.block_size());
  }

  int64_t tasks() const { return ceil_div(size, share); }

  Producer::Block block(const Producer& producer, int64_t number) const {
    const int64_t down = ceil_div(height, producer.block_rows);
    const int64_t row = number % down * producer.block_rows;
    const int64_t column = number / down * producer.block_columns;
    return {row, std::min(producer.block_rows, height - row), column,
            std::min(producer.block_columns, width - column)};
  }

  int64_t size;
  int64_t share = 0;
  int64_t height = 0;
  int64_t width = 0;
};

void run_task(const Chain& chain, const Producer& producer, const Cut& cut, const Call& call) {
  clear_sums(chain, call.buffers, call.task);
  const int64_t begin = call.task * cut.share;
  const int64_t end = std::min(begin + cut.share, cut.size);
  if (!producer.run) {
    return run_chain(chain, {call.buffers, begin, end, call.task, nullptr, call.scratch});
  }
  float* values = call.scratch + round_up(producer.scratch, kMostLanes);
  float* scratch = values + round_up(producer.block_size(), kMostLanes);
  for (int64_t number = begin; number < end; ++number) {
    const Producer::Block block = cut.block(producer, number);
    const int64_t first = block.row * cut.width + block.column;
    const int64_t runs = block.columns == cut.width ? 1 : block.rows;
    const int64_t length = block.rows * block.columns / runs;
    Prefetcher inputs;
    for (const Chain::Slot& slot : chain.slots) {
      if (slot.kind != Chain::Kind::Input) continue;
      inputs.add(call.buffers[slot.buffer] + first, runs, length, cut.width);
    }
    producer.run(call, block, values, inputs);
    run_chain(chain,
              {call.buffers, first, first + length, call.task, values, scratch, runs, cut.width});
  }
}

// Has the kernel call run the chain on a batch. Its Steps are the elements, `size` in a row.
void install_on_batch(Chain chain, int64_t size, KernelCall& kernel_call) {
  std::optional<CompiledChain> compiled;
  if (enabled("compiled-chains")) compiled = CompiledChain::of(chain);
  const bool needs_whole_rows = std::ranges::any_of(chain.slots, [](const Chain::Slot& slot) {
    return slot.kind == Chain::Kind::Keys || slot.kind == Chain::Kind::Stretched;
  });
  kernel_call.steps = {size, needs_whole_rows ? std::max<int64_t>(size, 1) : Chain::kMostBlock};
  if (compiled) {
    kernel_call.name += ", compiled";
    kernel_call.scratch = std::max(kernel_call.scratch, compiled->scratch_size());
    kernel_call.steps = {.count = size, .unit = compiled->unit(), .looks_ahead = true};
  }
  kernel_call.run = [compiled, chain = std::move(chain)](const Call& call) {
    ChainRun run = {call.buffers, call.begin, call.end, 0, nullptr, call.scratch};
    if (compiled && call.end - call.begin >= compiled->unit()) {
      run.end -= (call.end - call.begin) % compiled->unit();
      compiled->run(run, call.ahead);
      run.begin = std::exchange(run.end, call.end);
    }
    if (run.begin < run.end) run_chain(chain, run);
  };
}

}  // namespace

void lower_group(Lowering& lowering, const Group& group) {
  const int64_t size = group.size;
  const Cut cut(group);
  const int64_t tasks = group.batched ? 1 : cut.tasks();
  std::vector<BufferId> sums;
  for (const Node* sum : group.sums) {
    const int64_t part = Chain::sum_size(sum->types[0].size());
    sums.push_back(group.batched ? lowering.new_lanes(part) : lowering.new_whole(part * tasks));
    add_fold(lowering, *sum, sums.back(), group.batched ? 0 : tasks);
  }

  BuiltChain built = build_chain(lowering, group, sums);
  // A large batch's arrays leave the cache between the stages that write and read them.
  constexpr int64_t kCachedFloats = 128 << 10;
  const bool is_large = size * lowering.max_rows() > kCachedFloats;
  built.chain.is_far = group.batched ? is_large : group.producer.scratch == 0;
  built.chain.writes_far = group.batched;
  const Producer& producer = group.producer;
  KernelCall kernel_call = {
      .name = name_of(group),
      .kind = group.batched ? KernelCall::Kind::Tile : KernelCall::Kind::Whole,
      .inputs = std::move(built.inputs),
      .outputs = std::move(built.outputs),
      .tasks = tasks,
      .cycles = pass_cycles(size) * (1 + built.chain.instructions.size()) + producer.cycles,
      .scratch =
          built.chain.scratch_size() + producer.scratch + producer.block_size() + 2 * kMostLanes,
      .is_cheap = is_cheap(group),
      .overwrites = std::move(built.overwrites),
  };
  if (group.batched) {
    install_on_batch(std::move(built.chain), size, kernel_call);
  } else if (!producer.sparse.parts.empty()) {
    TablePass::install(lowering, group, built.chain, kernel_call);
  } else {
    kernel_call.run = [=, chain = std::move(built.chain)](const Call& call) {
      run_task(chain, producer, cut, call);
    };
  }
  lowering.add(std::move(kernel_call));
}

}  // namespace tahr::backend::cpu
