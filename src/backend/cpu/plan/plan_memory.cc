#include <algorithm>
#include <climits>
#include <utility>

#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/plan/bands.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kLineFloats = 16;

// Memory that is in use from `first` to `last`, in phases or in a stage's visits.
struct Block {
  std::vector<BufferId> tenants;
  int64_t size = 0;
  int first = 0;
  int last = 0;
  int64_t offset = 0;
};

// Places the blocks largest first, each at the lowest offset that is free for its time. Returns the
// total.
int64_t pack_blocks(std::vector<Block>& blocks, Plan& plan) {
  std::ranges::stable_sort(blocks, std::greater(), &Block::size);
  std::vector<const Block*> by_offset;
  int64_t total = 0;
  for (Block& block : blocks) {
    block.size = round_up(block.size, kLineFloats);
    for (const Block* other : by_offset) {
      if (other->last < block.first || other->first > block.last) continue;
      if (block.offset + block.size <= other->offset) break;
      block.offset = std::max(block.offset, other->offset + other->size);
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, block.offset, {}, &Block::offset), &block);
    total = std::max(total, block.offset + block.size);
    for (const BufferId id : block.tenants) plan.buffers[id].offset = block.offset;
  }
  return total;
}

class MemoryPlanner {
 public:
  explicit MemoryPlanner(Plan& plan)
      : plan_(plan),
        flow_(plan),
        settled_(find_settled_calls(plan)),
        time_(plan.calls.size()),
        first_turn_(plan.calls.size()),
        block_of_(plan.buffers.size(), kNone) {
    for (int phase = 0; phase < plan.phases.size(); ++phase) {
      const std::vector<CallId>& calls = plan.phases[phase].calls;
      for (int turn = 0; turn < calls.size(); ++turn) {
        time_[calls[turn]] = {phase, turn};
        first_turn_[calls[turn]] = turn;
      }
      const std::vector<Visit>& visits = plan.phases[phase].visits;
      for (int turn = 0; turn < visits.size(); ++turn) {
        time_[visits[turn].call].turn = turn;
        if (visits[turn].begin == 0) first_turn_[visits[turn].call] = turn;
      }
    }
  }

  void run() {
    int64_t scratch = 0;
    for (const Phase& phase : plan_.phases) {
      local_.clear();
      for (const CallId id : phase.calls) {
        const KernelCall& kernel_call = plan_.calls[id];
        const int64_t rows =
            phase.kind == KernelCall::Kind::Tile ? phase.tile_rows : plan_.max_rows;
        scratch = std::max(scratch, kernel_call.scratch + kernel_call.scratch_per_row * rows);
        for (int output = 0; output < kernel_call.outputs.size(); ++output)
          house(phase, id, output);
      }
      plan_.scratch_offset = std::max(plan_.scratch_offset, pack_blocks(local_, plan_));
    }
    plan_.thread_size = plan_.scratch_offset + round_up(scratch, kLineFloats);
    plan_.shared_size = pack_blocks(shared_, plan_);
  }

 private:
  struct Time {
    int phase = 0;
    int turn = 0;
    auto operator<=>(const Time&) const = default;
  };

  Time last_use(BufferId id) const {
    if (plan_.buffers[id].is_result || settled_[flow_.writer[id]]) return {INT_MAX, 0};
    Time last = time_[flow_.writer[id]];
    for (const CallId reader : flow_.readers[id]) last = std::max(last, time_[reader]);
    return last;
  }

  bool is_in_bands(CallId id) const { return first_turn_[id] < time_[id].turn; }

  // An input that this kernel call is the last to read, and whose memory its output may take.
  int inherited_block(const Phase& phase, CallId id, int output) {
    const KernelCall& kernel_call = plan_.calls[id];
    if (is_in_bands(id)) return kNone;
    for (const KernelCall::Overwrite& overwrite : kernel_call.overwrites) {
      const BufferId input = kernel_call.inputs[overwrite.input];
      if (overwrite.output != output || block_of_[input] == kNone ||
          plan_.buffers[input].home != plan_.buffers[kernel_call.outputs[output]].home ||
          plan_.buffers[input].is_replicated != kernel_call.is_replicated ||
          last_use(input) != time_[id] || std::ranges::count(kernel_call.inputs, input) > 1) {
        continue;
      }
      const auto runs_beside = [&](CallId reader) {
        return reader != id && time_[reader].phase == time_[id].phase;
      };
      if (phase.kind == KernelCall::Kind::Tile ||
          std::ranges::none_of(flow_.readers[input], runs_beside)) {
        return std::exchange(block_of_[input], kNone);
      }
    }
    return kNone;
  }

  // A batch that an earlier kernel call of the stage was the last to read. Its rows are still in
  // cache.
  int vacated_block(const Phase& stage, CallId id, BufferId output) {
    const auto is_vacant = [&](BufferId input) {
      if (last_use(input) < Time{time_[id].phase, first_turn_[id]}) return true;
      return is_in_bands(id) && last_use(input).phase == time_[id].phase &&
             trails(plan_, stage, id, output, input);
    };
    for (int turn = first_turn_[id] - 1; turn >= 0; --turn) {
      for (const BufferId input : plan_.calls[stage.visits[turn].call].inputs) {
        if (input == kNone || block_of_[input] == kNone) continue;
        const Buffer& other = plan_.buffers[input];
        if (other.home == Buffer::Home::Shared && other.kind == Buffer::Kind::Batch &&
            other.size == plan_.buffers[output].size && is_vacant(input)) {
          return std::exchange(block_of_[input], kNone);
        }
      }
    }
    return kNone;
  }

  void house(const Phase& phase, CallId id, int output) {
    const BufferId buffer_id = plan_.calls[id].outputs[output];
    if (buffer_id == kNone || plan_.buffers[buffer_id].home != Buffer::Home::Shared) return;
    Buffer& buffer = plan_.buffers[buffer_id];
    const Time now = time_[id];
    const Time last = last_use(buffer_id);
    const bool is_local = phase.kind == KernelCall::Kind::Tile &&
                          buffer.kind == Buffer::Kind::Batch && last.phase == now.phase;
    if (is_local) buffer.home = Buffer::Home::Thread;

    std::vector<Block>& blocks = is_local ? local_ : shared_;
    int block = inherited_block(phase, id, output);
    if (block == kNone && phase.kind == KernelCall::Kind::Tile &&
        buffer.kind == Buffer::Kind::Batch && !is_local) {
      block = vacated_block(phase, id, buffer_id);
    }
    if (block == kNone) {
      int64_t count = 1;
      if (buffer.kind == Buffer::Kind::Lanes) count = phase.lanes;
      if (buffer.kind == Buffer::Kind::Batch) {
        count = is_local ? phase.tile_rows : plan_.max_rows * buffer.tokens.most;
      }
      const int first = is_local ? first_turn_[id] : now.phase;
      block = static_cast<int>(blocks.size());
      blocks.push_back(
          {.size = element_count({count, buffer.window > 0 ? buffer.window : buffer.size}),
           .first = settled_[id] ? 0 : first});
    }
    blocks[block].tenants.push_back(buffer_id);
    blocks[block].last = is_local ? last.turn : last.phase;
    block_of_[buffer_id] = block;
  }

  Plan& plan_;
  Flow flow_;
  std::vector<Sources> settled_;
  std::vector<Time> time_;  // Of each kernel call's last visit.
  std::vector<int> first_turn_;
  std::vector<int> block_of_;
  std::vector<Block> shared_;
  std::vector<Block> local_;
};

}  // namespace

void plan_memory(Plan& plan) { MemoryPlanner(plan).run(); }

}  // namespace tahr::backend::cpu
