#include "backend/cpu/tokens/token_flow.h"

#include <algorithm>
#include <numeric>

#include "core/switches.h"
#include "graph/fused/fused_ops.h"
#include "graph/rewrites/patterns.h"

namespace tahr::backend::cpu {
namespace {

using graph::Node;
using graph::Op;
using graph::Value;

constexpr TokenSet kAll = TokenSets::kAll;

bool has_tokens(Value value, int rank = 2) { return value.batched() && value.rank() >= rank; }

bool is_attention(Op op) { return op == Op::Attention || op == Op::AttentionGrad; }

// The tokens of these operands of an Attention or its gradient are queries.
bool is_query_operand(const Node& node, int position) {
  return position == 0 || position >= node.get<graph::Attending>().inputs();
}

}  // namespace

bool needs_packing(Op op) {
  return is_attention(op) || op == Op::SoftmaxCrossEntropy || op == Op::SoftmaxCrossEntropyGrad;
}

bool is_tokenwise(const Node& node) {
  const Value y = node.output();
  if (!has_tokens(y)) return false;
  switch (node.op) {
    case Op::StopGradient:
    case Op::Cast:
    case Op::Broadcast:
    case Op::RandomUniform:
    case Op::Gelu:
    case Op::GeluGrad:
    case Op::SoftmaxCrossEntropy:
    case Op::SoftmaxCrossEntropyGrad: return true;
    case Op::Reshape:
      return has_tokens(node.inputs[0]) && node.inputs[0].shape()[1] == y.shape()[1];
    case Op::Transpose: return node.get<graph::Axes>()[1] == 1;
    case Op::Concat:
    case Op::Reverse: return node.get<int64_t>() > 1;
    case Op::Slice:
    case Op::Pad: return node.get<graph::Range>().axis > 1;
    case Op::Sum:
    case Op::Max: return node.get<graph::Axes>().front() > 1;
    case Op::OneHot:
    case Op::Gather: return y.rank() > 2;
    case Op::MatMul:
    case Op::MatMulInputGrad:
    case Op::Softmax:
    case Op::LogSoftmax:
    case Op::ArgMax:
    case Op::TopK:
    case Op::TakeAlong:
    case Op::TakeAlongGrad:
    case Op::Normalize:
    case Op::NormalizeGrad: return has_tokens(node.inputs[0], 3);
    default: return is_elementwise(node.op);
  }
}

bool sums_tokens(const Node& node) {
  if (node.op == Op::MatMulWeightGrad || node.op == Op::ScatterAdd) {
    return has_tokens(node.inputs[0], 3) && has_tokens(node.inputs[1]) &&
           node.inputs[0].shape()[1] == node.inputs[1].shape()[1];
  }
  if (node.op != Op::Sum || !has_tokens(node.inputs[0])) return false;
  const auto& axes = node.get<graph::Axes>();
  return axes.size() > 1 && axes[0] == 0 && axes[1] == 1;
}

TokenFlow::TokenFlow(const graph::Graph& graph)
    : live_(graph.live_nodes()),
      early_(live_.size()),
      packed_(live_.size()),
      tokens_(live_.size(), kAll),
      demand_(live_.size(), TokenSets::kEmpty) {
  find_packed(graph);
  if (!enabled("skip-tokens")) return;
  for (const Node& node : graph.nodes()) {
    if (!live_[node.id] || !has_tokens(node.output())) continue;
    support_[node.output()] = find_support(node);
    if (node.op != Op::AttentionGrad && node.op != Op::SoftmaxCrossEntropyGrad) continue;
    const Value dy = node.inputs.back();
    tokens_[node.id] = support_of(dy, dy.shape()[1]);
    if (node.op == Op::AttentionGrad) {
      support_[node.output(0)] = tokens_[node.id];
      support_[node.output(1)] = support_[node.output(2)] = keys_of(node);
    } else {
      support_[node.output(2)] = tokens_[node.id];
    }
  }
  for (const Value output : graph.outputs()) demand_[output.node().id] = kAll;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (live_[node->id]) pass_on_demand(*node);
  }
}

// Packs what is joined, token by token, to an op that needs it.
void TokenFlow::find_packed(const graph::Graph& graph) {
  std::vector<int> leader(live_.size());
  std::iota(leader.begin(), leader.end(), 0);
  const auto leader_of = [&](int id) {
    while (leader[id] != id) id = leader[id] = leader[leader[id]];
    return id;
  };
  for (const Node& node : graph.nodes()) {
    const bool multiplies = node.op == Op::MatMul || node.op == Op::MatMulInputGrad;
    early_[node.id] = !(node.output().batched() && (multiplies || is_fused(node.op))) &&
                      std::ranges::all_of(node.inputs, [&](Value x) { return is_early(x); });
    packed_[node.id] = live_[node.id] && !early_[node.id] &&
                       (is_tokenwise(node) || sums_tokens(node) || is_attention(node.op));
    for (const Value input : node.inputs) {
      if (!packed_[node.id] || !has_tokens(input) || !packed_[input.node().id]) continue;
      if (is_tokenwise(node) && input.shape()[1] != node.output().shape()[1]) continue;
      leader[leader_of(input.node().id)] = leader_of(node.id);
    }
  }
  std::vector<bool> is_wanted(live_.size());
  for (const Node& node : graph.nodes()) {
    if (packed_[node.id] && needs_packing(node.op)) is_wanted[leader_of(node.id)] = true;
  }
  for (const Node& node : graph.nodes()) {
    packed_[node.id] = packed_[node.id] && is_wanted[leader_of(node.id)];
  }
}

TokenSet TokenFlow::keys_of(const Node& attention) {
  const Value mask = graph::attention_extras(attention).mask;
  const int64_t steps = attention.inputs[1].shape()[1];
  if (!mask || !is_early(mask) || mask.shape()[3] != steps || !enabled("skip-tokens")) return kAll;
  const TokenSet queries = tokens_[attention.id];
  const TokenSet seen = sets_.seen_by(queries, mask, attention.get<graph::Attending>().zeroes);
  // In self-attention the layer before computes both anyway, so one list serves.
  return attention.inputs[0].shape()[1] == steps ? sets_.either(queries, seen) : seen;
}

TokenSet TokenFlow::support_of(Value value, int64_t steps) const {
  if (graph::constant_of(value) == 0.F) return TokenSets::kEmpty;
  const auto found = support_.find(value);
  return found != support_.end() && value.shape()[1] == steps ? found->second : kAll;
}

TokenSet TokenFlow::find_support(const Node& node) {
  const Value y = node.output();
  const int64_t steps = y.shape()[1];
  const auto of = [&](int position) { return support_of(node.inputs[position], steps); };
  if (graph::is_integer(y)) return kAll;
  if (node.op == Op::Pad && !is_tokenwise(node)) {
    const auto& range = node.get<graph::Range>();
    return sets_.steps_between(range.begin, range.end);
  }
  const bool is_mask = is_early(y) && steps > 1 && y.type().size() == steps;
  if (!is_tokenwise(node)) return is_mask ? sets_.where_nonzero(y) : kAll;
  switch (node.op) {
    case Op::Mul: return sets_.both(of(0), of(1));
    case Op::Select: return sets_.either(sets_.both(of(0), of(1)), of(2));
    case Op::Neg:
    case Op::Div:
    case Op::StopGradient:
    case Op::Reshape:
    case Op::Broadcast:
    case Op::Transpose:
    case Op::Slice:
    case Op::Pad:
    case Op::Reverse:
    case Op::Sum:
    case Op::MatMulInputGrad:
    case Op::TakeAlongGrad:
    case Op::NormalizeGrad:
    case Op::GeluGrad: return of(0);
    default: break;
  }
  if (is_mask) return sets_.where_nonzero(y);
  if (node.op != Op::Add && node.op != Op::Sub && node.op != Op::Concat) return kAll;
  TokenSet total = TokenSets::kEmpty;
  for (int i = 0; i < node.inputs.size(); ++i) total = sets_.either(total, of(i));
  return total;
}

void TokenFlow::pass_on_demand(const Node& node) {
  TokenSet& tokens = tokens_[node.id];
  if (!packed_[node.id]) {
    const bool picks_steps =
        node.op == Op::Slice && has_tokens(node.output()) && !is_tokenwise(node);
    if (picks_steps) {
      const auto& range = node.get<graph::Range>();
      tokens = sets_.steps_between(range.begin, range.end);
    }
  } else if (sums_tokens(node)) {
    for (const Value x : node.inputs) tokens = sets_.both(tokens, support_of(x, x.shape()[1]));
  } else if (node.op != Op::AttentionGrad && node.op != Op::SoftmaxCrossEntropyGrad) {
    tokens = sets_.both(demand_[node.id], support_.at(node.output()));
  }

  for (int position = 0; position < node.inputs.size(); ++position) {
    const Value x = node.inputs[position];
    TokenSet wanted = tokens;
    if (is_attention(node.op) && !is_query_operand(node, position)) {
      wanted = position < 3 ? keys_of(node) : kAll;
    } else if (packed_[node.id] && is_tokenwise(node) && has_tokens(x)) {
      const int64_t steps = node.output().shape()[1];
      if (node.op == Op::Select && position == 1) {
        wanted = sets_.both(tokens, support_of(node.inputs[0], steps));
      }
      if (x.shape()[1] != steps) wanted = kAll;
    }
    demand_[x.node().id] = sets_.either(demand_[x.node().id], has_tokens(x) ? wanted : kAll);
  }
}

}  // namespace tahr::backend::cpu
