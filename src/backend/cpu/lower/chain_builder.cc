#include "backend/cpu/lower/chain_builder.h"

#include <algorithm>
#include <bit>

#include "backend/cpu/lower/rules.h"
#include "core/fail.h"
#include "graph/rewrites/patterns.h"

namespace tahr::backend::cpu {
namespace {

using Code = Chain::Code;
using Kind = Chain::Kind;

// An op's codes with the accumulator as the first operand, and as the second.
struct Codes {
  Code forward;
  Code reversed = forward;
};

Codes codes_of(Op op) {
  switch (op) {
    case Op::Neg: return {Code::Neg};
    case Op::Abs: return {Code::Abs};
    case Op::Sign: return {Code::Sign};
    case Op::Exp: return {Code::Exp};
    case Op::Log: return {Code::Log};
    case Op::Log1p: return {Code::Log1p};
    case Op::Sqrt: return {Code::Sqrt};
    case Op::Tanh: return {Code::Tanh};
    case Op::Sigmoid: return {Code::Sigmoid};
    case Op::Relu: return {Code::Relu};
    case Op::Erf: return {Code::Erf};
    case Op::Sin: return {Code::Sin};
    case Op::Cos: return {Code::Cos};
    case Op::Atan: return {Code::Atan};
    case Op::Add: return {Code::Add};
    case Op::Sub: return {Code::Sub, Code::SubFrom};
    case Op::Mul: return {Code::Mul};
    case Op::Div: return {Code::Div, Code::DivInto};
    case Op::Pow: return {Code::Pow, Code::PowOf};
    case Op::Maximum: return {Code::Maximum};
    case Op::Minimum: return {Code::Minimum};
    case Op::Greater: return {Code::Greater, Code::Less};
    case Op::GreaterEqual: return {Code::GreaterEqual, Code::LessEqual};
    case Op::Equal: return {Code::Equal};
    default: fail("{} is not elementwise", to_string(op));
  }
}

class ChainBuilder {
 public:
  ChainBuilder(Lowering& lowering, const Group& group) : lowering_(lowering), group_(group) {
    built_.inputs = group.producer.inputs;
    for (const Value member : group.members) {
      for (const Value input : member.node().inputs) ++uses_[source_of(input)];
    }
    for (const Node* sum : group.sums) ++uses_[source_of(sum->inputs[0])];
    for (const Value value : group.stored) {
      outputs_[value] =
          add_slot({.kind = Kind::Output, .buffer = add_output(lowering.write(value))});
    }
  }

  BuiltChain build(const std::vector<BufferId>& sums) && {
    for (const Value value : group_.stored) {
      if (!slots_.contains(value)) evaluate({value});
    }
    for (size_t i = 0; i < sums.size(); ++i) {
      evaluate(full(group_.sums[i]->inputs[0]));
      emit(Code::Accumulate, add_slot({.kind = Kind::Sum,
                                       .buffer = add_output(sums[i]),
                                       .period = group_.sums[i]->types[0].size()}));
    }
    find_overwrites();
    for (Chain::Slot& slot : built_.chain.slots) {
      if (slot.kind == Kind::Output || slot.kind == Kind::Sum) slot.buffer += built_.inputs.size();
    }
    return std::move(built_);
  }

 private:
  // An operand: a member of the group, or else a slot.
  struct Term {
    Value member;
    int slot = kNone;
  };

  int add_output(BufferId buffer) {
    built_.outputs.push_back(buffer);
    return static_cast<int>(built_.outputs.size()) - 1;
  }

  int add_slot(const Chain::Slot& slot) {
    built_.chain.slots.push_back(slot);
    return static_cast<int>(built_.chain.slots.size()) - 1;
  }

  int shared_slot(const Chain::Slot& slot) {
    const auto& slots = built_.chain.slots;
    const auto twin = std::ranges::find_if(slots, [&](const Chain::Slot& other) {
      return other.kind == slot.kind && other.buffer == slot.buffer &&
             std::bit_cast<uint32_t>(other.constant) == std::bit_cast<uint32_t>(slot.constant);
    });
    return twin != slots.end() ? static_cast<int>(twin - slots.begin()) : add_slot(slot);
  }

  int input_slot(Kind kind, BufferId buffer, int64_t period = 1) {
    auto& inputs = built_.inputs;
    auto found =
        std::find(inputs.begin() + std::ssize(group_.producer.inputs), inputs.end(), buffer);
    if (found == inputs.end()) found = inputs.insert(found, buffer);
    return shared_slot({kind, static_cast<int>(found - inputs.begin()), period});
  }

  Term full(Value value) {
    value = source_of(value);
    if (group_.members.contains(value)) return {value};
    const auto& parts = group_.producer.sparse.parts;
    for (int i = 0; i < std::ssize(parts); ++i) {
      if (parts[i].first == value) return {.slot = shared_slot({Kind::Input, i})};
    }
    if (value == group_.produced) return {.slot = shared_slot({Kind::Produced})};
    return {.slot = input_slot(Kind::Input, lowering_.read(value))};
  }

  Term operand(const Node& node, int position) {
    const Value value = node.inputs[position];
    if (const std::optional<float> constant = graph::constant_of(source_of(value))) {
      return {.slot = shared_slot({.kind = Kind::Constant, .constant = *constant})};
    }
    switch (fit_of(node, position)) {
      case Fit::Full: return full(value);
      case Fit::Periodic:
        return {.slot = input_slot(Kind::Periodic, lowering_.read(value), value.type().size())};
      case Fit::Stretched:
        return {.slot = input_slot(Kind::Stretched, lowering_.read(value),
                                   group_.size / value.type().size())};
      case Fit::Spread: break;
    }
    const auto [spread, is_new] = spread_.try_emplace({value, node.types[0].shape});
    if (is_new) {
      spread->second =
          group_.batched ? lowering_.new_batch(group_.size) : lowering_.new_whole(group_.size);
      lower_broadcast(lowering_, value, node.types[0], spread->second);
    }
    return {.slot = input_slot(Kind::Input, spread->second)};
  }

  bool is_in_memory(const Term& term) const { return !term.member || slots_.contains(term.member); }

  int slot_of(const Term& term) {
    if (!term.member) return term.slot;
    if (!slots_.contains(term.member)) compute(term.member, true);
    return slots_.at(term.member);
  }

  void evaluate(const Term& term) {
    if (!is_in_memory(term)) return compute(term.member, uses_[term.member] > 1);
    const int slot = slot_of(term);
    const auto& code = built_.chain.instructions;
    const bool is_held = !code.empty() && code.back().code == Code::Store && code.back().a == slot;
    if (!is_held) emit(Code::Load, slot);
  }

  void emit(Code code, int a = 0, int64_t b = 0) {
    auto& instructions = built_.chain.instructions;
    if (code == Code::Add && instructions.back().code == Code::Mul) {
      instructions.back() = {Code::MulAdd, instructions.back().a, static_cast<uint32_t>(a)};
    } else {
      instructions.push_back({code, a, static_cast<uint32_t>(b)});
    }
  }

  void compute_binary(const Node& node) {
    const Term left = operand(node, 0);
    const Term right = operand(node, 1);
    if (node.op == Op::Mul && node.inputs[0] == node.inputs[1]) {
      if (left.member) --uses_[left.member];
      evaluate(left);
      return emit(Code::Square);
    }
    const bool reversed = is_in_memory(left) && !is_in_memory(right);
    const int other = slot_of(reversed ? left : right);
    evaluate(reversed ? right : left);
    emit(reversed ? codes_of(node.op).reversed : codes_of(node.op).forward, other);
  }

  void compute_select(const Node& node) {
    const Term condition = operand(node, 0);
    const Term then = operand(node, 1);
    const int otherwise = slot_of(operand(node, 2));
    const bool holds_condition = !is_in_memory(condition) && is_in_memory(then);
    const int other = slot_of(holds_condition ? then : condition);
    evaluate(holds_condition ? condition : then);
    emit(holds_condition ? Code::Choose : Code::KeepIf, other, otherwise);
  }

  // Leaves the member in the accumulator, and in a slot too if it is stored or to be kept.
  void compute(Value member, bool keep) {
    const Node& node = member.node();
    if (node.op == Op::RandomUniform) {
      if (node.inputs.size() > 1) input_slot(Kind::Steps, lowering_.read(node.inputs[1]));
      emit(Code::Random, input_slot(Kind::Keys, lowering_.read(node.inputs[0]), group_.size),
           node.get<int64_t>());
    } else if (node.op == Op::Select) {
      compute_select(node);
    } else if (node.op == Op::Relu6) {
      evaluate(operand(node, 0));
      emit(Code::Relu);
      emit(Code::Minimum, shared_slot({.kind = Kind::Constant, .constant = 6}));
    } else if (node.inputs.size() == 2) {
      compute_binary(node);
    } else {
      evaluate(operand(node, 0));
      if (node.op != Op::Broadcast) emit(codes_of(node.op).forward);
    }
    const auto output = outputs_.find(member);
    if (output == outputs_.end() && !keep) return;
    slots_[member] = output != outputs_.end() ? output->second : add_slot({Kind::Temporary});
    emit(Code::Store, slots_[member]);
  }

  // An output may take the place of an input that no later instruction reads.
  void find_overwrites() {
    const auto& slots = built_.chain.slots;
    std::vector<bool> is_read_later(slots.size());
    const auto& code = built_.chain.instructions;
    for (auto instruction = code.rbegin(); instruction != code.rend(); ++instruction) {
      if (instruction->code == Code::Store && slots[instruction->a].kind == Kind::Output) {
        for (size_t s = 0; s < slots.size(); ++s) {
          if (slots[s].kind != Kind::Input || is_read_later[s]) continue;
          built_.overwrites.push_back({slots[instruction->a].buffer, slots[s].buffer});
        }
      }
      // Slot 0, which stands in for a missing operand, is marked needlessly at worst.
      is_read_later[instruction->a] = true;
      if (instruction->code != Code::Random) is_read_later[instruction->b] = true;
    }
  }

  Lowering& lowering_;
  const Group& group_;
  BuiltChain built_;
  std::map<Value, int> uses_;
  std::map<Value, int> outputs_;
  std::map<Value, int> slots_;
  std::map<std::pair<Value, Shape>, BufferId> spread_;
};

}  // namespace

BuiltChain build_chain(Lowering& lowering, const Group& group, const std::vector<BufferId>& sums) {
  return ChainBuilder(lowering, group).build(sums);
}

}  // namespace tahr::backend::cpu
