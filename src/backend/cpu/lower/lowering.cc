#include "backend/cpu/lower/lowering.h"

#include <algorithm>
#include <ranges>

#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/reduce.h"
#include "backend/cpu/tokens/token_list.h"
#include "core/switches.h"
#include "graph/all_reduce.h"

namespace tahr::backend::cpu {
namespace {

bool moves_nothing(const Node& node) {
  if (node.op == Op::Reshape || node.op == Op::StopGradient || node.op == Op::Mark) return true;
  if (node.op != Op::Transpose) return false;
  graph::Axes order = node.get<graph::Axes>();
  std::erase_if(order, [&](int axis) { return node.inputs[0].shape()[axis] == 1; });
  return std::ranges::is_sorted(order);
}

// The token list of the first batch among `values`. Empty if that batch is not packed.
Value list_among(const std::vector<Value>& values, const std::map<Value, Value>& lists) {
  const auto found = std::ranges::find_if(values, &Value::batched);
  return found != values.end() && lists.contains(*found) ? lists.at(*found) : Value();
}

// The list of the tokens that a batched output has for rows. Empty if they are the batch's own.
Value list_of_output(const Node& node, int output, const std::map<Value, Value>& lists) {
  if (node.op == Op::MoveTokens) {
    const bool unpacks = static_cast<TokenMove>(node.get<int64_t>()) == TokenMove::Unpack;
    return unpacks ? Value() : node.inputs.back();
  }
  if (node.op != Op::AttentionGrad) return list_among(node.inputs, lists);
  return output < 3 ? list_among({node.inputs[output]}, lists) : Value();
}

}  // namespace

Value source_of(Value value) {
  while (moves_nothing(value.node())) value = value.input(0);
  return value;
}

bool is_summed_by_rows(const Node& node) {
  return node.op == Op::AllReduce &&
         static_cast<graph::PayloadKind>(node.get<int64_t>()) == graph::PayloadKind::TableGradient;
}

KernelCall::Kind call_kind(Value value) {
  return value.batched() ? KernelCall::Kind::Tile : KernelCall::Kind::Whole;
}

double multiply_cycles(double count) { return pass_cycles(count) / 2; }

double pass_cycles(double count) { return count / static_cast<double>(current_isa().lanes); }

Lowering::Lowering(const graph::Graph& graph, int64_t max_rows, const Arithmetic& arithmetic)
    : graph_(graph),
      trains_(!graph.updates().empty()),
      is_mixed_(arithmetic.is_mixed),
      skips_zeros_(!arithmetic.keeps_rows_apart && enabled("sparse-product")) {
  plan_.max_rows = max_rows;
  const std::vector<bool> live = graph.live_nodes();
  for (const Node& node : graph.nodes()) {
    study(node, arithmetic);
    if (!live[node.id] || moves_nothing(node)) continue;
    for (const Value input : node.inputs) users_[source_of(input)].push_back(&node);
  }
  // A variable's next value may end up in the variable's memory, so it is no one else's result.
  for (const Value output : graph.outputs()) plan_.outputs.push_back(result_of(output, false));
  for (const auto& [variable, value] : graph.updates()) {
    const BufferId next = result_of(value, true);
    plan_.updates.push_back({variable_buffer(variable), next});
  }
}

// Notes whether the node is frozen, whether it must stay out of bfloat16, and whose tokens it has.
void Lowering::study(const Node& node, const Arithmetic& arithmetic) {
  const auto* variable = std::get_if<graph::VariablePtr>(&node.attributes);
  frozen_.push_back(
      variable != nullptr
          ? std::ranges::count(graph_.updates(), *variable, &graph::Graph::Update::variable) == 0
          : node.op != Op::Input && node.op != Op::RowCount && !node.output().batched() &&
                std::ranges::all_of(node.inputs, [&](Value x) { return is_frozen(x); }));

  const auto is_unmixed = [&](Value x) { return !x.batched() && unmixed_.contains(source_of(x)); };
  if (variable != nullptr && arithmetic.unmixed.contains(variable->get()))
    unmixed_.insert(node.output());
  if (std::ranges::any_of(node.inputs, is_unmixed)) {
    // The other factor of such weights is a factor of their gradient.
    if (node.op == Op::MatMul) unmixed_.insert(source_of(node.inputs[0]));
    if (!node.output().batched()) unmixed_.insert(node.output());
  }

  for (int i = 0; i < node.types.size(); ++i) {
    const Value list = node.types[i].batched() ? list_of_output(node, i, lists_) : Value();
    if (list) lists_[node.output(i)] = list;
  }
}

void Lowering::set_position(int position) {
  position_ = position;
  const Node& node = graph_.nodes()[position];
  list_ = node.output().batched() ? list_among({node.output()}, lists_)
                                  : list_among(node.inputs, lists_);
}

int64_t Lowering::max_rows() const {
  return plan_.max_rows * (list_ ? list_.node().get<int64_t>() : 1);
}

TokenRows Lowering::rows_of(Value list) {
  return list ? TokenRows{read(list), list.node().get<int64_t>()} : TokenRows();
}

// The buffer that the executor takes an output or an update from. If `alone`, it serves no other.
BufferId Lowering::result_of(Value value, bool alone) {
  results_.insert(source_of(value));
  BufferId id = read(value);
  const Buffer& buffer = plan_.buffers[id];
  if (buffer.home != Buffer::Home::Shared || (alone && buffer.is_result)) id = copy_of(id);
  plan_.buffers[id].is_result = true;
  return id;
}

BufferId Lowering::new_buffer(Buffer buffer) {
  plan_.buffers.push_back(std::move(buffer));
  return static_cast<BufferId>(plan_.buffers.size()) - 1;
}

BufferId Lowering::new_batch(int64_t size_of_row) {
  return new_buffer({.kind = Buffer::Kind::Batch, .size = size_of_row, .tokens = rows_of(list_)});
}

BufferId Lowering::new_whole(int64_t size) { return new_buffer({.size = size}); }

BufferId Lowering::new_lanes(int64_t size, int64_t cleared, int64_t touched) {
  return new_buffer(
      {.kind = Buffer::Kind::Lanes, .size = size, .cleared = cleared, .touched = touched});
}

BufferId Lowering::copy_of(BufferId buffer) {
  const BufferId copy =
      new_buffer({.kind = plan_.buffers[buffer].kind, .size = plan_.buffers[buffer].size});
  plan_.calls.push_back(copy_call(plan_, buffer, copy));
  return copy;
}

BufferId Lowering::variable_buffer(const graph::VariablePtr& variable) {
  const auto [entry, is_new] = variables_.try_emplace(variable.get());
  if (is_new) {
    entry->second = new_buffer(
        {.size = variable->value().size(), .home = Buffer::Home::Variable, .variable = variable});
  }
  return entry->second;
}

BufferId Lowering::buffer_of(Value source) {
  if (const auto known = buffers_.find(source); known != buffers_.end()) return known->second;
  const Node& node = source.node();
  if (node.op == Op::Variable) return variable_buffer(node.get<graph::VariablePtr>());
  BufferId id =
      source.batched() ? new_batch(source.type().size()) : new_whole(source.type().size());
  const TokenRows tokens = rows_of(list_among({source}, lists_));
  plan_.buffers[id].tokens = tokens;
  // Constants and inputs are copied, because kernels read past the ends of their operands.
  if (node.op == Op::Constant) {
    plan_.buffers[id].home = Buffer::Home::Constant;
    plan_.buffers[id].constant = node.get<graph::ConstantData>().tensor.clone();
  } else if (node.op == Op::Input) {
    plan_.buffers[id].home = Buffer::Home::Input;
    plan_.buffers[id].offset = node.get<int64_t>();
    id = copy_of(id);
  } else if (node.op == Op::AllReduce && !is_summed_by_rows(node)) {
    plan_.buffers[id].home = Buffer::Home::Exchange;
  } else if (node.op == Op::ListTokens) {
    plan_.buffers[id].is_result = true;  // The executor reads the list's count until the run ends.
  } else if (node.op == Op::RowCount) {
    plan_.buffers[id].is_replicated = plan_.buffers[id].needs_rows = true;
  }
  return buffers_[source] = id;
}

BufferId Lowering::read(Value value) {
  return value ? buffer_of(*read_.insert(source_of(value)).first) : kNone;
}

BufferId Lowering::read_for_exchange(Value value) {
  const BufferId id = read(value);
  const bool may_move =
      plan_.buffers[id].home == Buffer::Home::Shared && !plan_.buffers[id].is_result;
  return may_move ? id : copy_of(id);
}

BufferId Lowering::write(Value value) {
  return !value || (users(value).empty() && !is_result(value)) ? kNone : buffer_of(value);
}

const std::vector<const Node*>& Lowering::users(Value value) const {
  static const std::vector<const Node*> kNobody;
  const auto found = users_.find(source_of(value));
  return found == users_.end() ? kNobody : found->second;
}

BufferId Lowering::lanes_summed_into(BufferId total, int64_t size) {
  constexpr int64_t kTaskFloats = 4096;
  const int64_t stride = round_up(size, kMostLanes);
  const BufferId lanes = new_lanes(stride);
  add({
      .name = "add up lanes",
      .inputs = {lanes},
      .outputs = {total},
      .run =
          [=](const Call& call) {
            const int64_t begin = call.task * kTaskFloats;
            sum_parts(call.in(0) + begin, call.lanes, stride, std::min(kTaskFloats, size - begin),
                      call.out(0) + begin);
          },
      .tasks = ceil_div(size, kTaskFloats),
      .cycles = 16 * pass_cycles(size),
  });
  return lanes;
}

void Lowering::add(KernelCall kernel_call) {
  kernel_call.position = position_;
  for (const std::vector<BufferId>* buffers : {&kernel_call.outputs, &kernel_call.inputs}) {
    for (const BufferId id : *buffers | std::views::reverse) {
      if (id != kNone && plan_.buffers[id].kind == Buffer::Kind::Batch)
        kernel_call.tokens = plan_.buffers[id].tokens;
    }
  }
  plan_.calls.push_back(std::move(kernel_call));
}

void Lowering::add_exchange(std::string name, BufferId part, BufferId total,
                            const collective::Bucket& payload) {
  plan_.buffers[part].home = plan_.buffers[total].home = Buffer::Home::Exchange;
  plan_.buffers[part].is_replicated = true;
  add({.name = std::move(name),
       .inputs = {part},
       .outputs = {total},
       .tasks = 0,
       .exchange = payload});
}

void Lowering::drop_unread_calls() {
  const Flow flow(plan_);
  std::vector<CallId> open;
  for (BufferId id = 0; id < plan_.buffers.size(); ++id) {
    if (plan_.buffers[id].is_result) open.push_back(flow.writer[id]);
  }
  std::vector<bool> needed(plan_.calls.size());
  while (!open.empty()) {
    const CallId id = open.back();
    open.pop_back();
    if (needed.at(id)) continue;
    needed[id] = true;
    for (const CallId before : flow.predecessors(plan_.calls[id])) open.push_back(before);
  }
  std::vector<KernelCall> calls;
  for (CallId id = 0; id < plan_.calls.size(); ++id) {
    if (needed[id]) calls.push_back(std::move(plan_.calls[id]));
  }
  plan_.calls = std::move(calls);
}

Plan Lowering::finish() && {
  drop_unread_calls();
  return std::move(plan_);
}

}  // namespace tahr::backend::cpu
