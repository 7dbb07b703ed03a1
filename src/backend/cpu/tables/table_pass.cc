#include "backend/cpu/tables/table_pass.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "backend/cpu/kernels/isa.h"
#include "core/switches.h"
#include "graph/rewrites/patterns.h"

namespace tahr::backend::cpu {
namespace {

using collective::IndexRange;
using collective::share_of;
using collective::SparseRows;

constexpr int64_t kListedBlockFloats = 1024;

// What a group's values are in a row whose gradient is zero: each is either zero, as the gradient,
// or equal to some value, which may be itself. Zero times or over anything counts as zero.
class IdleRow {
 public:
  explicit IdleRow(const Group& group) : zero_(group.produced) {
    for (const auto& [value, column] : group.producer.sparse.parts) equals_[value] = zero_;
    for (const Value member : group.members) equals_[member] = evaluate(member.node());
  }

  Value equal_of(Value value) const {
    value = source_of(value);
    if (graph::constant_of(value) == 0.F) return zero_;
    const auto found = equals_.find(value);
    return found != equals_.end() ? found->second : value;
  }

  bool is_zero(Value value) const { return equal_of(value) == zero_; }

 private:
  Value evaluate(const Node& node) const {
    const Value own = node.output();
    const auto zero = [&](int position) { return is_zero(node.inputs[position]); };
    const auto operand = [&](int position) {
      return zero(position) || fit_of(node, position) == Fit::Full ? equal_of(node.inputs[position])
                                                                   : own;
    };
    switch (node.op) {
      case Op::Neg:
      case Op::Abs:
      case Op::Sign:
      case Op::Sqrt:
      case Op::Div: return zero(0) ? zero_ : own;
      case Op::Mul: return zero(0) || zero(1) ? zero_ : own;
      case Op::Add: return zero(1) ? operand(0) : zero(0) ? operand(1) : own;
      case Op::Sub: return zero(1) ? operand(0) : own;
      case Op::Maximum:
      case Op::Minimum: {
        const std::optional<float> bound = graph::constant_of(source_of(node.inputs[1]));
        return zero(0) && bound && (node.op == Op::Maximum ? *bound <= 0 : *bound >= 0) ? zero_
                                                                                        : own;
      }
      case Op::Select: return zero(0) || operand(1) == operand(2) ? operand(2) : own;
      default: return own;
    }
  }

  Value zero_;
  std::map<Value, Value> equals_;
};

// Whether the slot's elements are the same whichever rows a block holds.
bool ignores_row_numbers(const Chain::Slot& slot, int64_t width) {
  const bool repeats = slot.kind == Chain::Kind::Periodic || slot.kind == Chain::Kind::Sum;
  return repeats ? width % slot.period == 0 : slot.kind != Chain::Kind::Stretched;
}

// The variable that each of the group's results equals in an idle row, if all have one.
std::optional<std::vector<Value>> kept_variables(const Group& group, const Chain& chain) {
  const Shape& table = group.produced.shape();
  const IdleRow idle(group);
  if (!std::ranges::all_of(chain.slots,
                           [&](auto& s) { return ignores_row_numbers(s, table[1]); }) ||
      !std::ranges::all_of(group.sums, [&](auto* sum) { return idle.is_zero(sum->inputs[0]); })) {
    return {};
  }
  std::vector<Value> variables;
  for (const Value value : group.stored) {
    const Value before = variables.emplace_back(idle.equal_of(value));
    if (before.op() != Op::Variable || before.shape()[0] != table[0]) return {};
  }
  return variables;
}

int64_t block_size(int64_t floats, int64_t width) {
  return round_up(round_up(floats, width), Chain::kMostBlock);
}

void prefetch_rows(const float* table, std::span<const int32_t> rows, int64_t width) {
  for (const int32_t row : rows) {
    for (int64_t i = 0; i < std::min(width, kListedBlockFloats); i += 16) {
      __builtin_prefetch(table + row * width + i);
    }
  }
}

}  // namespace

TablePass::TablePass(const Group& group, Chain chain, int64_t tasks)
    : far_chain_(chain),
      near_chain_(std::move(chain)),
      rows_(group.produced.shape()[0]),
      width_(group.produced.shape()[1]),
      tasks_(tasks),
      packed_width_(group.producer.sparse.width),
      own_rows_{0, rows_} {
  near_chain_.is_far = false;
  for (const auto& [value, column] : group.producer.sparse.parts) columns_.push_back(column);
  for (const Chain::Slot& slot : near_chain_.slots) {
    if (slot.kind == Chain::Kind::Input && slot.buffer >= std::ssize(columns_))
      read_.push_back(slot.buffer);
    if (slot.kind == Chain::Kind::Output) written_.push_back(slot.buffer);
  }
}

void TablePass::install(Lowering& lowering, const Group& group, const Chain& chain,
                        KernelCall& kernel_call) {
  const auto pass = std::make_shared<TablePass>(group, chain, kernel_call.tasks);
  const std::vector<BufferId>& inputs = kernel_call.inputs;
  pass->buffer_count_ = inputs.size() + kernel_call.outputs.size();
  const std::optional<std::vector<Value>> kept = kept_variables(group, chain);
  if (kept && enabled("touched-rows")) {
    pass->skips_rows_ = true;
    for (const Value variable : *kept) {
      const auto input = std::ranges::find(inputs, lowering.read(variable));
      pass->kept_inputs_.push_back(static_cast<int>(input - inputs.begin()));
    }
    kernel_call.name += ", in the rows used";
    kernel_call.cycles *= 2.0 * group.producer.sparse.rows / static_cast<double>(pass->rows_);
  }
  // No table fits in the memory of packed rows.
  std::erase_if(kernel_call.overwrites, [&](const KernelCall::Overwrite& overwrite) {
    return overwrite.input < std::ssize(pass->columns_);
  });
  kernel_call.scratch = pass->scratch();
  kernel_call.table_pass = pass;
  kernel_call.run = [pass](const Call& call) { pass->run(call); };
}

void TablePass::check_in_place(const Plan& plan, const KernelCall& kernel_call) {
  for (size_t i = 0; i < kept_inputs_.size(); ++i) {
    skips_rows_ &= plan.buffers[kernel_call.outputs[i]].variable ==
                   plan.buffers[kernel_call.inputs[kept_inputs_[i]]].variable;
  }
}

int64_t TablePass::scratch() const {
  const int64_t parts = std::ssize(columns_);
  const int64_t tables = parts + std::ssize(read_) + std::ssize(written_);
  return near_chain_.scratch_size() + std::max(parts * block_size(kBlockFloats, width_),
                                               tables * block_size(kListedBlockFloats, width_));
}

void TablePass::run(const Call& call) const {
  clear_sums(far_chain_, call.buffers, call.task);
  const SparseRows gradient = SparseRows::unpack(call.in(0), packed_width_).within(own_rows_);
  thread_local std::vector<float*> buffers;
  buffers.assign(call.buffers, call.buffers + buffer_count_);
  skips_rows_ ? visit_listed(call, gradient, buffers) : visit_all(call, gradient, buffers);
}

void TablePass::visit_all(const Call& call, const SparseRows& gradient,
                          std::span<float*> buffers) const {
  const int64_t block_rows = ceil_div(kBlockFloats, width_);
  const IndexRange blocks = share_of(ceil_div(own_rows_.size(), block_rows), call.task, tasks_);
  for (int64_t block = blocks.begin; block < blocks.end; ++block) {
    const int64_t begin = own_rows_.begin + block * block_rows;
    const int64_t end = std::min(begin + block_rows, own_rows_.end);
    const SparseRows listed = gradient.within({begin, end});
    float* scratch = call.scratch;
    for (size_t part = 0; part < columns_.size(); ++part) {
      std::fill_n(scratch, (end - begin) * width_, 0.F);
      for (int64_t i = 0; i < listed.count(); ++i) {
        std::copy_n(&listed.row(i)[columns_[part]], width_,
                    scratch + (listed.rows[i] - begin) * width_);
      }
      buffers[part] = scratch - begin * width_;  // The chain counts from the table's start.
      scratch += block_size(kBlockFloats, width_);
    }
    run_chain(far_chain_,
              {buffers.data(), begin * width_, end * width_, call.task, nullptr, scratch});
  }
}

// Copies the rows of each table into a block, and the results back. One short row at a time would
// leave most of the chain's accumulator empty.
void TablePass::visit_listed(const Call& call, const SparseRows& gradient,
                             std::span<float*> buffers) const {
  const int64_t block_rows = ceil_div(kListedBlockFloats, width_);
  const IndexRange blocks = share_of(ceil_div(gradient.count(), block_rows), call.task, tasks_);
  float* scratch = call.scratch;
  const auto give_block = [&](size_t place) {
    buffers[place] = std::exchange(scratch, scratch + block_size(kListedBlockFloats, width_));
  };
  for (size_t part = 0; part < columns_.size(); ++part) give_block(part);
  std::ranges::for_each(read_, give_block);
  std::ranges::for_each(written_, give_block);
  for (int64_t block = blocks.begin; block < blocks.end; ++block) {
    const int64_t first = block * block_rows;
    const auto rows = gradient.rows.subspan(first, std::min(block_rows, gradient.count() - first));
    for (const int table : read_) prefetch_rows(call.buffers[table], rows, width_);
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      for (size_t part = 0; part < columns_.size(); ++part) {
        std::copy_n(&gradient.row(first + i)[columns_[part]], width_, buffers[part] + i * width_);
      }
      for (const int table : read_) {
        std::copy_n(call.buffers[table] + rows[i] * width_, width_, buffers[table] + i * width_);
      }
    }
    run_chain(near_chain_,
              {buffers.data(), 0, std::ssize(rows) * width_, call.task, nullptr, scratch});
    for (const int table : written_) {
      for (size_t i = 0; i < rows.size(); ++i) {
        std::copy_n(buffers[table] + i * width_, width_, call.buffers[table] + rows[i] * width_);
      }
    }
  }
}

}  // namespace tahr::backend::cpu
