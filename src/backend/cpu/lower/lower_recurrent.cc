#include <fmt/core.h>

#include <algorithm>

#include "backend/cpu/lower/rules.h"
#include "backend/cpu/recurrent/recurrent.h"
#include "core/switches.h"
#include "graph/ops.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kLeastRowsToShare = 8;  // The prefix costs as much as a few rows.

bool looks_up(const Node& node) {
  return node.inputs[0].op() == Op::Gather && enabled("recurrent-lookup");
}

// The readers of a RecurrentGrad's first output, if the backward kernel can do all of their work.
struct FusedReaders {
  const Node* scatter = nullptr;  // Adds it up by the forward pass's tokens.
  const Node* product = nullptr;  // Takes it back to each look-up, for an optimizer to square.
};

FusedReaders fused_readers_of(const Lowering& lowering, const Node& gradient) {
  const Value d_projected = gradient.output(0);
  if (!looks_up(gradient) || lowering.is_result(d_projected)) return {};
  const Value gathered = gradient.inputs[0];
  FusedReaders readers;
  for (const Node* user : lowering.users(d_projected)) {
    if (user->inputs[0] != d_projected) return {};
    if (user->op == Op::ScatterAdd && user->inputs[1] == gathered.input(1) &&
        user->types[0] == gathered.input(0).type()) {
      readers.scatter = user;
    } else if (user->op == Op::MatMulInputGrad && readers.product == nullptr &&
               user->inputs[1].node().id < gradient.id) {
      readers.product = user;
    } else {
      return {};
    }
  }
  return readers;
}

// The inputs of the kernel calls, then those of the backward one alone.
enum Slot {
  kValues,
  kTokens,
  kPrefix,
  kBias,
  kMask,
  kDropout,
  kInitialStates,
  kPacked = kInitialStates + kMostStates,
  kHistory,
  kInputKernel,
  kGiven,
};

// Lowers a forward pass and its gradient together, as they share the history.
class RecurrentLowering {
 public:
  RecurrentLowering(Lowering& lowering, const Node& node)
      : lowering_(lowering),
        gradient_(node.op == Op::RecurrentGrad ? &node : nullptr),
        kernel_(node.inputs[1]),
        extras_(graph::extras_of(node)),
        layout_(gradient_ != nullptr ? node.get<graph::RecurrenceGrad>().recurrence
                                     : node.get<graph::Recurrence>(),
                node.inputs[0].shape()[1], kernel_.shape()[0]) {
    const Value projected = node.inputs[0];
    for (const Node* user : lowering.users(projected)) {
      if (user->op == Op::Recurrent && user->get<graph::Recurrence>() == layout_.recurrence &&
          std::equal(user->inputs.begin(), user->inputs.end(), node.inputs.begin()) &&
          !lowering.is_done(*user)) {
        forward_ = user;
      }
    }
    if (forward_ != nullptr) lowering.mark_done(*forward_);
    lowering.mark_done(node);

    table_ = {.width = layout_.projected()};
    values_ = lowering.read(looks_up(node) ? projected.input(0) : projected);
    if (looks_up(node)) {
      tokens_ = lowering.read(projected.input(1));
      table_.table_rows = projected.input(0).shape()[0];
    }
    if (gradient_ != nullptr) {
      history_ = lowering.new_batch(element_count({layout_.steps, layout_.record}));
      readers_ = fused_readers_of(lowering, node);
      if (readers_.product != nullptr) {
        d_projected_ = lowering.write(readers_.product->output());
        lowering.mark_done(*readers_.product);
      } else if (readers_.scatter == nullptr) {
        d_projected_ = lowering.write(node.output(0));
      }
      if (readers_.scatter != nullptr) lowering.mark_done(*readers_.scatter);
    }
  }

  void run() {
    const BufferId packed = add_packing(false);
    const bool rows_start_alike =
        extras_.initial_states.empty() && !extras_.mask && !extras_.dropout;
    if (tokens_ != kNone && rows_start_alike && enabled("shared-prefix") &&
        lowering_.max_rows() >= kLeastRowsToShare) {
      add_prefix(packed);
    }
    add_forward(packed);
    if (gradient_ != nullptr) add_backward();
  }

 private:
  std::vector<BufferId> inputs_with(BufferId values, BufferId packed) {
    std::vector<BufferId> inputs = {values, tokens_, prefix_};
    for (const Value extra : {extras_.bias, extras_.mask, extras_.dropout}) {
      inputs.push_back(lowering_.read(extra));
    }
    for (const Value state : extras_.initial_states) inputs.push_back(lowering_.read(state));
    inputs.resize(kPacked, kNone);
    inputs.push_back(packed);
    return inputs;
  }

  static RecurrentInput input_of(const Call& call, const RowSums& table) {
    return {.values = call.in(kValues),
            .tokens = as_ints(call.in(kTokens)),
            .table = table,
            .prefix = call.in(kPrefix),
            .bias = call.in(kBias),
            .mask = call.in(kMask),
            .dropout = call.in(kDropout),
            .initial_states = {call.in(kInitialStates), call.in(kInitialStates + 1)}};
  }

  BufferId d_bias() { return extras_.bias ? lowering_.write(gradient_->output(2)) : kNone; }

  // The prefix's buffer holds its number of turns, after its records.
  static int64_t turns_at(const RecurrentLayout& layout) { return layout.steps * layout.record; }

  KernelCall tile_call(std::string_view op, double products) const {
    const int64_t weights = layout_.kernel_size();
    const int64_t min_rows = weights > (64 << 10) ? 12 : 6;
    // A mask or a shared prefix leaves only some of a tile's rows at work.
    const int64_t best_rows = prefix_ != kNone || extras_.mask ? 32
                              : weights > (64 << 10)           ? 24
                                                               : 12;
    return {
        .name = fmt::format("{} [{} steps of {} units]{}{}", op, layout_.steps, layout_.units,
                            tokens_ != kNone ? ", from a table" : "",
                            prefix_ != kNone ? ", after the shared prefix" : ""),
        .kind = KernelCall::Kind::Tile,
        .cycles = static_cast<double>(layout_.steps) *
                  (products * multiply_cycles(weights) + 60 * pass_cycles(layout_.padded)),
        .min_rows = min_rows,
        .best_rows = best_rows,
        .scratch = layout_.scratch(),
        .scratch_per_row = layout_.scratch_per_row(),
    };
  }

  BufferId add_packing(bool transposed) {
    const BufferId packed = lowering_.new_whole(layout_.packed_size(transposed));
    lowering_.add({
        .name = "pack recurrent kernel " + to_string(kernel_.shape()),
        .inputs = {lowering_.read(kernel_)},
        .outputs = {packed},
        .run =
            [transposed, layout = layout_](const Call& call) {
              layout.pack(call.in(0), transposed, call.out(0), call.scratch);
            },
        .cycles = static_cast<double>(layout_.sums_size()),
        .scratch = layout_.sums_size(),
    });
    return packed;
  }

  void add_prefix(BufferId packed) {
    prefix_ = lowering_.new_whole(turns_at(layout_) + 1);
    lowering_.add({
        .name = "Recurrent, the shared prefix",
        .inputs = {values_, tokens_, packed, lowering_.read(extras_.bias)},
        .outputs = {prefix_},
        .run =
            [layout = layout_](const Call& call) {
              int64_t turns = 0;
              for (int64_t row = 0; row < call.rows && turns < layout.steps; ++row) {
                const int32_t* tokens = as_ints(call.in(1)) + row * layout.steps;
                if (tokens[layout.step_at(turns)] != 0) continue;
                turns = std::max(turns, count_padding(layout, tokens));
              }
              as_ints(call.out(0))[turns_at(layout)] = static_cast<int32_t>(turns);
              if (turns == 0) return;
              run_recurrent(layout, RecurrentForward{.rows = 1,
                                                     .input = {.values = call.in(0),
                                                               .prefix_turns = turns,
                                                               .bias = call.in(3)},
                                                     .packed = call.in(2),
                                                     .history = call.out(0),
                                                     .scratch = call.scratch});
            },
        .cycles = 4 * multiply_cycles(layout_.steps * layout_.sums_size()),
        .scratch = layout_.scratch() + layout_.scratch_per_row(),
    });
  }

  void add_forward(BufferId packed) {
    KernelCall kernel_call = tile_call("Recurrent", 1);
    kernel_call.inputs = inputs_with(values_, packed);
    kernel_call.outputs.resize(2 + kMostStates, kNone);
    kernel_call.outputs[0] = history_;
    for (int i = 0; forward_ != nullptr && i < forward_->types.size(); ++i) {
      kernel_call.outputs[1 + i] = lowering_.write(forward_->output(i));
    }
    kernel_call.run = [layout = layout_, table = table_](const Call& call) {
      run_recurrent(layout, RecurrentForward{.rows = call.rows,
                                             .input = input_of(call, table),
                                             .packed = call.in(kPacked),
                                             .history = call.out(0),
                                             .sequence = call.out(1),
                                             .states = {call.out(2), call.out(3)},
                                             .scratch = call.scratch});
    };
    lowering_.add(std::move(kernel_call));
  }

  // Takes the rows' gradients on through the shared prefix, and unpacks the kernel's gradient.
  void add_ending(BufferId packed, BufferId sums, BufferId prefix_sums, BufferId first_row) {
    const int64_t size = round_up(layout_.sums_size(), kMostLanes);
    lowering_.add({
        .name = prefix_ != kNone ? "RecurrentGrad, the shared prefix" : "unpack recurrent gradient",
        .inputs = {prefix_, packed, sums, prefix_sums, lowering_.read(extras_.bias)},
        .outputs = {lowering_.write(gradient_->output(1)), first_row, d_bias()},
        .run =
            [size, layout = layout_](const Call& call) {
              float* total = call.in(2) != nullptr ? call.scratch : nullptr;
              if (total != nullptr) std::copy_n(call.in(2), layout.sums_size(), total);
              if (call.out(1) != nullptr) std::fill_n(call.out(1), layout.projected(), 0.F);
              const int64_t turns =
                  call.in(0) != nullptr ? as_ints(call.in(0))[turns_at(layout)] : 0;
              if (turns > 0) {
                run_recurrent(
                    layout, RecurrentBackward{.rows = 1,
                                              .input = {.prefix_turns = turns, .bias = call.in(4)},
                                              .packed = call.in(1),
                                              .history = call.in(0),
                                              .row_sums = call.out(1),
                                              .sums = total,
                                              .prefix_sums = call.buffers[3],
                                              .scratch = call.scratch + size});
              }
              if (total != nullptr) layout.unpack_gradients(total, call.out(0), call.out(2));
            },
        .cycles = prefix_ != kNone ? 5 * multiply_cycles(layout_.steps * size) : pass_cycles(size),
        .scratch = size + layout_.scratch() + layout_.scratch_per_row(),
    });
  }

  // Returns the width of the rows that the kernel projects.
  int64_t add_input_kernel(KernelCall& backward) {
    const Value kernel = readers_.product->inputs[1];
    const int64_t width = kernel.shape()[0];
    backward.name += ", back to each look-up";
    backward.inputs.push_back(pack_transposed(lowering_, kernel));
    backward.scratch_per_row += width;
    return width;
  }

  void add_backward() {
    const BufferId packed = add_packing(true);
    KernelCall kernel_call = tile_call("RecurrentGrad", 2);
    kernel_call.inputs = inputs_with(kNone, packed);
    kernel_call.inputs.push_back(history_);
    const int64_t input_width = readers_.product != nullptr ? add_input_kernel(kernel_call) : 0;
    kernel_call.inputs.resize(kGiven + 1 + kMostStates, kNone);
    const graph::Axes& given = gradient_->get<graph::RecurrenceGrad>().given;
    for (size_t i = 0; i < given.size(); ++i) {
      kernel_call.inputs[kGiven + given[i]] =
          lowering_.read(gradient_->inputs[layout_.recurrence.inputs() + i]);
    }

    kernel_call.outputs = {d_projected_, kNone, kNone, kNone};
    const int outputs = layout_.recurrence.differentiable();
    for (int i = outputs - std::ssize(extras_.initial_states); i < outputs; ++i) {
      kernel_call.outputs.push_back(lowering_.write(gradient_->output(i)));
    }
    kernel_call.outputs.resize(4 + kMostStates, kNone);
    const auto summed = [&](int output, int64_t size) {
      const BufferId total = lowering_.new_whole(size);
      kernel_call.outputs[output] = lowering_.lanes_summed_into(total, size);
      return total;
    };
    const bool wants_kernel = lowering_.write(gradient_->output(1)) != kNone || d_bias() != kNone;
    const BufferId sums = wants_kernel ? summed(2, layout_.sums_size()) : kNone;
    const BufferId prefix_sums =
        prefix_ != kNone ? summed(3, layout_.steps * layout_.states()) : kNone;
    BufferId first_row = kNone;
    if (readers_.scatter != nullptr) {
      if (prefix_ != kNone) first_row = lowering_.new_whole(layout_.projected());
      kernel_call.outputs[1] = row_sums_for(lowering_, *readers_.scatter, first_row);
    }
    add_ending(packed, sums, prefix_sums, first_row);

    kernel_call.run = [input_width, layout = layout_, table = table_](const Call& call) {
      run_recurrent(layout,
                    RecurrentBackward{.rows = call.rows,
                                      .input = input_of(call, table),
                                      .packed = call.in(kPacked),
                                      .history = call.in(kHistory),
                                      .d_sequence = call.in(kGiven),
                                      .d_states = {call.in(kGiven + 1), call.in(kGiven + 2)},
                                      .d_projected = call.out(0),
                                      .input_kernel = call.in(kInputKernel),
                                      .input_width = input_width,
                                      .d_initial_states = {call.out(4), call.out(5)},
                                      .row_sums = call.out(1),
                                      .sums = call.out(2),
                                      .prefix_sums = call.out(3),
                                      .scratch = call.scratch});
    };
    lowering_.add(std::move(kernel_call));
  }

  Lowering& lowering_;
  const Node* gradient_;
  const Node* forward_ = nullptr;
  FusedReaders readers_;
  Value kernel_;
  graph::RecurrentExtras extras_;
  RecurrentLayout layout_;
  RowSums table_;
  BufferId values_ = kNone;
  BufferId tokens_ = kNone;
  BufferId prefix_ = kNone;
  BufferId history_ = kNone;
  BufferId d_projected_ = kNone;
};

}  // namespace

bool is_part_of_recurrent(const Lowering& lowering, const Node& node) {
  if (node.op != Op::ScatterAdd && node.op != Op::MatMulInputGrad) return false;
  if (node.inputs[0].op() != Op::RecurrentGrad) return false;
  const FusedReaders readers = fused_readers_of(lowering, node.inputs[0].node());
  return &node == readers.scatter || &node == readers.product;
}

void lower_recurrent(Lowering& lowering, const Node& node) {
  lowering.set_position(node.id);  // The caller may be at one of the fused readers.
  RecurrentLowering(lowering, node).run();
}

}  // namespace tahr::backend::cpu
