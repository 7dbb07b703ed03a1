#include "backend/cpu/lower/fusion.h"

#include <algorithm>

#include "backend/cpu/lower/rules.h"
#include "core/switches.h"

namespace tahr::backend::cpu {
namespace {

constexpr size_t kMostMembers = 128;  // Bounds a chain's temporaries, so that they stay in L1.

bool is_chainable(const Node& node) {
  if (node.op == Op::Broadcast) {
    return node.types[0].dtype == DType::Float32 && fit_of(node, 0) != Fit::Spread;
  }
  return (graph::is_elementwise(node.op) && !is_integer_arithmetic(node)) ||
         node.op == Op::RandomUniform;
}

// Whether the node sums over its leading axes, with the batch axis if it has one. A chain can add
// up such a sum on its way.
bool is_leading_sum(const Node& node) {
  if (node.op != Op::Sum || is_integer_arithmetic(node)) return false;
  const Shape& kept = node.types[0].shape;
  return std::all_of(kept.begin(), kept.begin() + node.get<graph::Axes>().back(),
                     [](int64_t length) { return length == 1; }) &&
         !node.output().batched();
}

// Whether computing the node again in each chain that reads it costs less than storing it.
bool is_cheap(const Node& node) {
  switch (node.op) {
    case Op::Exp:
    case Op::Log:
    case Op::Log1p:
    case Op::Sqrt:
    case Op::Tanh:
    case Op::Sigmoid:
    case Op::Erf:
    case Op::Sin:
    case Op::Cos:
    case Op::Atan:
    case Op::Pow:
    case Op::Div: return false;
    case Op::RandomUniform: return true;
    default: break;
  }
  std::set<Value> streams;
  for (int i = 0; i < node.inputs.size(); ++i) {
    const Fit fit = fit_of(node, i);
    if (fit != Fit::Periodic && fit != Fit::Stretched) streams.insert(source_of(node.inputs[i]));
  }
  return streams.size() <= 1;
}

}  // namespace

Fit fit_of(const Node& node, int position) {
  const Value operand = node.inputs[position];
  const graph::Type& result = node.types[0];
  if (operand.batched() == result.batched() && operand.type().size() == result.size()) {
    return Fit::Full;
  }
  const Shape& shape = operand.shape();
  const auto start = std::ranges::find_if(shape, [](int64_t length) { return length != 1; });
  const bool is_suffix = std::equal(start, shape.end(), result.shape.end() - (shape.end() - start));
  if (!operand.batched() && is_suffix) return Fit::Periodic;
  const auto ones = std::ranges::mismatch(shape, result.shape).in1;
  const bool is_prefix = shape.size() == result.shape.size() &&
                         operand.batched() == result.batched() &&
                         std::all_of(ones, shape.end(), [](int64_t length) { return length == 1; });
  return is_prefix && enabled("stretch") ? Fit::Stretched : Fit::Spread;
}

Fusion::Fusion(Lowering& lowering, const graph::Graph& graph)
    : lowering_(lowering),
      fuses_(enabled("fuse-elementwise")),
      depths_(graph.nodes().size()),
      are_own_(graph.nodes().size()) {
  for (const Node& node : graph.nodes()) {
    are_own_[node.id] = node.op == Op::RowCount;
    for (const Value input : node.inputs) {
      if (node.op != Op::AllReduce && (input.batched() || are_own_[input.node().id])) {
        are_own_[node.id] = true;
      }
      const int barrier = input.batched() && !node.output().batched() ? 1 : 0;
      depths_[node.id] = std::max(depths_[node.id], depths_[input.node().id] + barrier);
    }
  }
}

int Fusion::new_group(Value like, int position) {
  groups_.push_back({.batched = like.batched(),
                     .size = like.type().size(),
                     .position = position,
                     .depth = depths_[like.node().id],
                     .is_own = like.batched() || are_own_[like.node().id]});
  merged_into_.push_back(kNone);
  return static_cast<int>(groups_.size()) - 1;
}

// The group that `group` has been merged into, or itself.
int Fusion::group_now(int group) const {
  while (merged_into_[group] != kNone) group = merged_into_[group];
  return group;
}

std::set<int> Fusion::readers_of(Value value) const {
  std::set<int> groups;
  if (const auto found = readers_.find(value); found != readers_.end()) {
    for (const int group : found->second) groups.insert(group_now(group));
  }
  return groups;
}

// The first node that needs `value` in memory, however the groups fall.
int Fusion::first_outside_use(Value value) const {
  for (const Node* user : lowering_.users(value)) {
    if (is_leading_sum(*user)) continue;
    if (!is_chainable(*user)) return user->id;
    for (int i = 0; i < user->inputs.size(); ++i) {
      if (source_of(user->inputs[i]) == value && fit_of(*user, i) != Fit::Full) return user->id;
    }
  }
  return INT_MAX;
}

// Groups can be one kernel call if all of their nodes come before any reader of their results.
bool Fusion::merge(std::set<int>& groups, int deadline) {
  int position = 0;
  size_t members = 0;
  int producers = 0;
  for (const int id : groups) {
    position = std::max(position, groups_[id].position);
    deadline = std::min(deadline, groups_[id].deadline);
    members += groups_[id].members.size();
    producers += groups_[id].produced ? 1 : 0;
  }
  if (position >= deadline || members >= kMostMembers || producers > 1) return false;
  const int kept = *groups.begin();
  Group& whole = groups_[kept];
  for (const int id : groups) {
    if (id == kept) continue;
    Group& part = groups_[id];
    whole.members.merge(part.members);
    whole.stored.merge(part.stored);
    whole.sums.insert(whole.sums.end(), part.sums.begin(), part.sums.end());
    if (part.produced) {
      whole.produced = part.produced;
      whole.producer = part.producer;
    }
    merged_into_[id] = kept;
  }
  whole.position = position;
  whole.deadline = deadline;
  groups = {kept};
  return true;
}

void Fusion::join(int group, const Node& node, bool stored) {
  groups_[group].members.insert(node.output());
  if (stored) groups_[group].stored.insert(node.output());
  for (int i = 0; i < node.inputs.size(); ++i) {
    if (node.op != Op::RandomUniform && fit_of(node, i) == Fit::Full) {
      readers_[source_of(node.inputs[i])].insert(group);
    } else {
      lowering_.read(node.inputs[i]);
    }
  }
}

// A group among the readers that can compute `value` in time for the rest; kNone if there is none.
int Fusion::find_host(Value value, const std::set<int>& readers, int deadline) {
  // A batch's value must not wait for a later stage, which would keep its operands alive. A value
  // that the replicas share must not be stored by each replica, since a shared variable may take
  // it.
  std::set<int> near;
  for (const int id : readers) {
    if (value.batched() ? groups_[id].depth == depths_[value.node().id]
                        : groups_[id].is_own == are_own_[value.node().id]) {
      near.insert(id);
    } else {
      deadline = std::min(deadline, groups_[id].position);
    }
  }
  if (near.empty()) return kNone;
  if (merge(near, deadline)) return *near.begin();
  const int first = std::ranges::min(near, {}, [&](int id) { return groups_[id].position; });
  return groups_[first].position < deadline ? first : kNone;
}

// Puts an elementwise node into the groups that read it, or else into a new one.
void Fusion::place(const Node& node) {
  const Value value = node.output();
  const std::set<int> readers = readers_of(value);
  const bool is_read = lowering_.is_read(value);
  const auto has_room = [&](int id) { return groups_[id].members.size() < kMostMembers; };
  const bool may_join = fuses_ && !readers.empty() && std::ranges::all_of(readers, has_room);
  if (may_join && !is_read && (readers.size() == 1 || (is_cheap(node) && value.batched()))) {
    for (const int group : readers) join(group, node, false);
    return;
  }

  int deadline = is_read ? first_outside_use(value) : INT_MAX;
  int host = may_join ? find_host(value, readers, deadline) : kNone;
  if (host == kNone) host = new_group(value, node.id);
  std::set<int> others = readers_of(value);
  others.erase(host);
  for (const int id : others) deadline = std::min(deadline, groups_[id].position);
  groups_[host].deadline = std::min(groups_[host].deadline, deadline);
  join(host, node, is_read || !others.empty());
}

void Fusion::take_sum(const Node& node) {
  const int id = new_group(node.inputs[0], node.id);
  groups_[id].sums.push_back(&node);
  if (const auto& users = lowering_.users(node.output()); !users.empty()) {
    groups_[id].deadline = users.front()->id;
  }
  readers_[source_of(node.inputs[0])].insert(id);
}

bool Fusion::take(const Node& node) {
  if (is_leading_sum(node)) {
    take_sum(node);
  } else if (is_chainable(node)) {
    place(node);
  } else {
    return false;
  }
  return true;
}

bool Fusion::can_produce_in_chain(Value value) {
  return can_produce_in_chains(value, kNone) && readers_of(value).size() == 1;
}

bool Fusion::can_produce_in_chains(Value value, BufferId packed) {
  std::set<int> readers = readers_of(value);
  if (!enabled("fuse-update") || lowering_.is_read(value) || readers.empty()) return false;
  merge(readers, INT_MAX);
  return std::ranges::all_of(readers, [&](int id) {
    const Producer& known = groups_[id].producer;
    return !groups_[id].produced || (!known.sparse.parts.empty() && known.inputs[0] == packed);
  });
}

void Fusion::produce_in_chain(Value value, const Producer& producer) {
  for (const int id : readers_of(value)) {
    Group& group = groups_[id];
    if (group.produced) {
      group.producer.inputs.push_back(producer.inputs[0]);
      group.producer.sparse.parts.push_back(producer.sparse.parts[0]);
    } else {
      group.produced = value;
      group.producer = producer;
    }
  }
}

void Fusion::finish() {
  for (size_t id = 0; id < groups_.size(); ++id) {
    if (merged_into_[id] != kNone) continue;
    lowering_.set_position(groups_[id].position);
    lower_group(lowering_, groups_[id]);
  }
}

}  // namespace tahr::backend::cpu
