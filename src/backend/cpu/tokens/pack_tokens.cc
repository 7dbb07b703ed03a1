#include "backend/cpu/tokens/pack_tokens.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "backend/cpu/tokens/token_flow.h"
#include "backend/cpu/tokens/token_list.h"
#include "core/fail.h"
#include "graph/fused/fused_ops.h"
#include "graph/ops.h"

namespace tahr::backend::cpu {
namespace {

using graph::kBatch;
using graph::Node;
using graph::Op;
using graph::Type;
using graph::Value;
using Values = std::vector<Value>;

Type without_steps(Type type) {
  type.shape.erase(type.shape.begin() + 1);
  return type;
}

// The node's attributes for the same op on values that lack axis 1.
graph::Attributes without_steps(const Node& node) {
  graph::Attributes attributes = node.attributes;
  if (auto* axes = std::get_if<graph::Axes>(&attributes)) {
    std::erase(*axes, 1);
    for (int& axis : *axes) axis -= axis > 1 ? 1 : 0;
  }
  if (auto* range = std::get_if<graph::Range>(&attributes)) --range->axis;
  if (node.op == Op::Concat || node.op == Op::Reverse) --std::get<int64_t>(attributes);
  return attributes;
}

template <typename T>
Value counting(graph::Graph& graph, const Shape& shape) {
  std::vector<T> numbers(element_count(shape));
  std::iota(numbers.begin(), numbers.end(), T{0});
  return graph.constant(Tensor::of(shape, numbers));
}

// For each query of an attention mask: the first key that it may see, the end, and their count.
Value spans_of(Value mask, int64_t steps) {
  Shape shape = mask.shape();
  shape[3] = steps;
  const Value shown = broadcast(1 - equal(mask, 0), shape);
  const Value places = counting<float>(mask.graph(), {steps});
  const auto length = static_cast<double>(steps);
  const auto largest = [&](Value x) { return max(shown * x, {3}, graph::Keep::Dims); };
  return graph::concat(
      {length - largest(length - places), largest(places + 1), sum(shown, {3}, graph::Keep::Dims)},
      3);
}

class Packer {
 public:
  Packer(const graph::Graph& graph, int64_t max_rows)
      : old_(graph), max_rows_(max_rows), flow_(graph), copies_(graph.nodes().size()) {}

  graph::Graph run() && {
    for (const Value input : old_.inputs()) copies_[input.node().id] = {{new_.input(input.type())}};
    for (const Node& node : old_.nodes()) {
      if (flow_.is_live(node)) copy_of(node.output());
    }
    for (const Value output : old_.outputs()) new_.add_output(whole(output));
    for (const auto& [variable, value] : old_.updates()) new_.update(variable, whole(value));
    return std::move(new_);
  }

 private:
  struct Copy {
    Value value;
    Value list;  // The list of tokens, if the value is packed.
  };

  Value list_of(TokenSet set, int64_t steps) {
    const TokenList layout = {max_rows_, steps};
    if (layout.size() > INT32_MAX) {
      reject("a batch of {} rows of {} tokens is past the limit of 2^30 tokens", max_rows_, steps);
    }
    const Value mask = flow_.sets().mask_of(set, steps, new_, [&](Value x) { return whole(x); });
    return new_
        .add(Op::ListTokens, {mask}, flow_.sets().most_in_a_row(set, steps),
             {DType::Int32, {layout.size()}})
        .output();
  }

  Value move(TokenMove how, Values inputs, Type type) {
    type.shape[0] = kBatch;
    return new_.add(Op::MoveTokens, std::move(inputs), static_cast<int64_t>(how), type).output();
  }

  Value pack(Value x, Value list) {
    return move(TokenMove::Pack, {x, list}, without_steps(x.type()));
  }

  // The value in the old graph's shape, with zeros for the tokens that were left out.
  Value whole(Value old) {
    const Copy copy = copy_of(old);
    return copy.list ? move(TokenMove::Unpack, {copy.value, copy.list}, old.type()) : copy.value;
  }

  Value packed(Value old, Value list) {
    const int64_t steps = TokenList::of(list).steps;
    if (old.shape()[1] != steps) return pack(whole(old), list);
    // Look-ups and random draws are made for the listed tokens alone.
    if (flow_.is_early(old) && is_tokenwise(old.node()) && old.type().size() > steps) {
      Value& remade = remade_[{old, list}];
      if (!remade) remade = on_tokens(old.node(), list).output(old.output());
      return remade;
    }
    const Copy copy = copy_of(old);
    if (!copy.list) return pack(copy.value, list);
    if (copy.list == list) return copy.value;
    return move(TokenMove::Repack, {copy.value, copy.list, list}, copy.value.type());
  }

  // An operand that broadcasts to `node`'s result.
  Value broadcast_operand(const Node& node, Value old, Value list) {
    if (old.batched()) return packed(old, list);
    Shape shape = old.shape();
    if (shape.size() + 1 < node.types[0].shape.size() && node.op != Op::Broadcast)
      return whole(old);
    shape.insert(shape.begin(), node.types[0].shape.size() - shape.size(), 1);
    const Value x = reshape(whole(old), shape);
    // Every packed value needs a packed operand, which tells whose tokens it has.
    if (shape[1] > 1 || node.op == Op::Broadcast) return pack(x, list);
    return reshape(x, without_steps(x.type()).shape);
  }

  const Node& on_tokens(const Node& node, Value list) {
    const graph::Graph::Scope scope(new_, node.origin);
    Values inputs;
    for (const Value input : node.inputs) {
      if (node.op == Op::RandomUniform) {
        // A second input tells which part of its row's draws a token has.
        inputs = {pack(reshape(whole(input), {kBatch, 1, 2}), list),
                  pack(counting<int32_t>(new_, {1, TokenList::of(list).steps}), list)};
      } else if (is_elementwise(node.op) || node.op == Op::Broadcast) {
        inputs.push_back(broadcast_operand(node, input, list));
      } else {
        inputs.push_back(input.batched() ? packed(input, list) : whole(input));
      }
    }
    const Type& type = node.types[0];
    return new_.add(node.op, std::move(inputs), without_steps(node),
                    type.batched() ? without_steps(type) : type);
  }

  // After the op's own inputs come the spans of its mask, and the lists of queries and of keys.
  std::vector<Copy> copy_attention(const Node& node) {
    const int64_t steps = node.inputs[1].shape()[1];
    const Value queries = list_of(flow_.tokens_of(node), node.inputs[0].shape()[1]);
    const Value keys = list_of(flow_.keys_of(node), steps);
    Values inputs;
    for (int i = 0; i < node.inputs.size(); ++i) {
      const bool is_extra = i >= 3 && i < node.get<graph::Attending>().inputs();
      const Value list = i == 1 || i == 2 ? keys : queries;
      inputs.push_back(is_extra ? whole(node.inputs[i]) : packed(node.inputs[i], list));
    }
    if (const Value mask = graph::attention_extras(node).mask) {
      inputs.push_back(spans_of(whole(mask), steps));
    }
    inputs.insert(inputs.end(), {queries, keys});
    const Node& copy = new_.add(node.op, std::move(inputs), node.attributes);
    if (node.op == Op::Attention) return {{copy.output(0), queries}, {copy.output(1), queries}};
    std::vector<Copy> slopes = {
        {copy.output(0), queries}, {copy.output(1), keys}, {copy.output(2), keys}};
    if (copy.types.size() > 3) slopes.push_back({copy.output(3)});
    return slopes;
  }

  // The gradient of a cross-entropy gives the losses too, so the logits are computed only once.
  const Node* gradient_of(const Node& node) const {
    if (node.op != Op::SoftmaxCrossEntropy) return nullptr;
    for (const Node& other : old_.nodes()) {
      if (other.op == Op::SoftmaxCrossEntropyGrad && flow_.is_live(other) &&
          other.attributes == node.attributes && flow_.is_early(other.inputs.back()) &&
          std::equal(node.inputs.begin(), node.inputs.end(), other.inputs.begin()) &&
          flow_.tokens_of(other) == flow_.tokens_of(node)) {
        return &other;
      }
    }
    return nullptr;
  }

  std::vector<Copy> copy_node(const Node& node) {
    const graph::Graph::Scope scope(new_, node.origin);
    const bool is_packed = flow_.is_packed(node);
    if (is_packed && (node.op == Op::Attention || node.op == Op::AttentionGrad)) {
      return copy_attention(node);
    }
    const Node* copy = nullptr;
    Value list;
    if (is_packed) {
      const Value like = sums_tokens(node) ? node.inputs[0] : node.output();
      list = list_of(flow_.tokens_of(node), like.shape()[1]);
      const Node* gradient = gradient_of(node);
      copy = &on_tokens(gradient ? *gradient : node, list);
    } else {
      Values inputs = node.inputs;
      for (Value& input : inputs) input = whole(input);
      copy = &new_.add(node.op, std::move(inputs), node.attributes, node.types[0]);
    }
    std::vector<Copy> outputs;
    for (int i = 0; i < node.types.size(); ++i) {
      const Value y = copy->output(i);
      outputs.push_back(y.batched() ? Copy{y, list} : Copy{reshape(y, node.types[i].shape)});
    }
    return outputs;
  }

  Copy copy_of(Value old) {
    std::vector<Copy>& copies = copies_[old.node().id];
    if (copies.empty()) copies = copy_node(old.node());
    return copies[old.output()];
  }

  const graph::Graph& old_;
  int64_t max_rows_;
  TokenFlow flow_;
  graph::Graph new_;
  std::vector<std::vector<Copy>> copies_;  // By node id.
  std::map<std::pair<Value, Value>, Value> remade_;
};

}  // namespace

std::optional<graph::Graph> pack_tokens(const graph::Graph& graph, int64_t max_rows) {
  if (std::ranges::none_of(graph.nodes(), needs_packing, &Node::op)) return {};
  return Packer(graph, max_rows).run();
}

}  // namespace tahr::backend::cpu
