// The walk over a graph: its leaves, its replicas and the sums between them.

#include "backend/xla/lower/lower.h"

#include <algorithm>
#include <utility>

#include "backend/xla/lower/buckets.h"
#include "backend/xla/lower/rules.h"
#include "core/fail.h"
#include "core/switches.h"

namespace tahr::backend::xla {
namespace {

using graph::Node;
using graph::Op;
using graph::Value;
using graph::VariablePtr;
using hlo::Array;
using hlo::Arrays;

constexpr int64_t kMostRows = int64_t{1} << 24;  // The count of rows travels as a float.
constexpr double kMostElements = 0x1p40;
constexpr int64_t kMostElementsOfSmallInput = 1 << 15;

struct Facts {
  bool is_own = false;      // Each replica has its own value.
  bool needs_rows = false;  // The value is meaningless for a replica with no rows.
  int round = 0;  // How many sums between processes, one after another, the value waits for.
  int ready = 0;  // The id of the last node that works on the batch, among those it follows from.
  bool is_unmixed = false;  // A weight that is not rounded to bfloat16, or made of one alone.
};

bool is_weight_gradient(Op op) { return op == Op::MatMulWeightGrad || op == Op::ConvFilterGrad; }

Array flat(Array x) { return reshape(x, {element_count(x.shape())}); }

class Walk {
 public:
  Walk(const graph::Graph& graph, const Target& target)
      : graph_(graph), target_(target), facts_(graph.nodes().size()) {
    const std::vector<bool> live = graph.live_nodes();
    for (const Node& node : graph.nodes()) {
      if (live[node.id]) study(node);
    }
  }

  Lowered run() && {
    next_offset_ = target_.slots + std::ssize(lowered_.scalars);
    int64_t size = next_offset_;
    for (const Node* node : nodes_) {
      const int64_t copies = facts_[node->id].is_own ? target_.slots : 1;
      if (is_small_input(*node)) size += copies * elements_of(*node);
    }
    lowered_.numbers = code().parameter({hlo::Element::Int32, {size}});
    for (int64_t slot = 0; slot < target_.slots; ++slot) {
      replicas_.emplace_back(number(slot), target_.max_rows);
    }
    for (int round = 0; round <= last_round_; ++round) {
      if (round > 0) exchange(round);
      for (const Node* node : nodes_) {
        if (facts_[node->id].round == round && !is_exchanged(*node)) lower_node(*node);
      }
    }
    for (const auto& [variable, value] : graph_.updates()) update(variable, value);
    gather_outputs();
    return std::move(lowered_);
  }

 private:
  hlo::Code& code() const { return *lowered_.code; }
  const Facts& facts(Value value) const { return facts_[value.node().id]; }
  bool is_exchanged(const Node& node) const {
    return node.op == Op::AllReduce && target_.exchanges;
  }
  bool is_copied(const VariablePtr& variable) const { return target_.copied.contains(&*variable); }

  int64_t elements_of(const Node& node) const {
    return element_count(node.types[0].with_rows(target_.max_rows));
  }

  bool is_small_input(const Node& node) const {
    return node.op == Op::Input && elements_of(node) <= kMostElementsOfSmallInput &&
           enabled("join-inputs");
  }

  void check_types(const Node& node) const {
    for (const graph::Type& type : node.types) {
      double elements = 1;
      for (const int64_t length : type.with_rows(target_.max_rows)) {
        if (length == kUnknown) {
          reject("cannot compile {} for the unknown shape {}", to_string(node.op),
                 to_string(type.shape));
        }
        elements *= static_cast<double>(length);
      }
      if (elements > kMostElements) {
        reject("an array of shape {} is too large for any device; lower the batch size",
               to_string(type.with_rows(target_.max_rows)));
      }
    }
  }

  void study(const Node& node) {
    check_types(node);
    nodes_.push_back(&node);
    Facts& own = facts_[node.id];
    own.is_own = own.needs_rows = node.output().batched() || node.op == Op::RowCount;
    for (const Value input : node.inputs) {
      own.is_own |= facts(input).is_own;
      own.needs_rows |= facts(input).needs_rows;
      own.is_unmixed |= facts(input).is_unmixed;
      own.round = std::max(own.round, facts(input).round);
      own.ready = std::max(own.ready, input.batched() ? node.id : facts(input).ready);
    }
    own.is_unmixed &= !own.needs_rows;
    if (node.op == Op::AllReduce) own = {.round = own.round + (target_.exchanges ? 1 : 0)};
    last_round_ = std::max(last_round_, own.round);
    if (node.op == Op::Variable) study_variable(node.get<VariablePtr>(), own);

    // A weight gradient sums over the batch, so one of its factors needs zeros in the spare rows.
    // The later factor is a gradient itself, so zeroing it changes no forward value.
    if (is_weight_gradient(node.op)) zeroed_.insert(std::max(node.inputs[0], node.inputs[1]));
    if (node.inputs.size() > 1 && facts(node.inputs[1]).is_unmixed &&
        (node.op == Op::MatMul || node.op == Op::Conv || node.op == Op::ConvInputGrad)) {
      unmixed_factors_.insert(node.inputs[0]);
    }
  }

  void study_variable(const VariablePtr& variable, Facts& own) {
    own.is_own = is_copied(variable);
    own.is_unmixed = target_.products.unmixed.contains(&*variable);
    if (variable->shape().empty() && !own.is_own &&
        std::ranges::count(graph_.updates(), variable, &graph::Graph::Update::variable) == 0) {
      lowered_.scalars.push_back(variable);
    }
  }

  hlo::Arithmetic arithmetic_of(const Node& node) const {
    const auto is_unmixed = [&](Value factor) {
      return is_weight_gradient(node.op) ? unmixed_factors_.contains(factor)
                                         : facts(factor).is_unmixed;
    };
    const bool is_mixed =
        target_.products.is_mixed && std::ranges::none_of(node.inputs, is_unmixed);
    return is_mixed ? hlo::Arithmetic::BFloat16 : target_.products.arithmetic;
  }

  // Reads a value from the vector of numbers; by default, one float32.
  Array number(int64_t offset, const hlo::Type& type = {}) const {
    const Array bits = slice(lowered_.numbers, 0, offset, offset + element_count(type.shape));
    return bitcast(reshape(bits, type.shape), type.element);
  }

  Lowered::State& state(const VariablePtr& variable, int64_t slot) {
    const auto [entry, is_new] = states_.try_emplace({&*variable, slot}, lowered_.states.size());
    if (is_new) {
      lowered_.states.push_back({code().parameter({.shape = variable->shape()}), variable, slot});
    }
    return lowered_.states[entry->second];
  }

  Array read(const VariablePtr& variable, int64_t slot) {
    const auto scalar = std::ranges::find(lowered_.scalars, variable);
    if (scalar == lowered_.scalars.end()) return state(variable, slot).array;
    return number(target_.slots + (scalar - lowered_.scalars.begin()));
  }

  Array feed(const Node& node, int64_t slot) {
    const hlo::Type type = {hlo::element_of(node.types[0].dtype),
                            replicas_[slot].shape_of(node.output())};
    std::optional<int64_t> offset;
    if (is_small_input(node))
      offset = std::exchange(next_offset_, next_offset_ + elements_of(node));
    const Array array = offset ? number(*offset, type) : code().parameter(type);
    lowered_.inputs.push_back({array, node.get<int64_t>(), slot, offset});
    return array;
  }

  // The sum over the device's replicas.
  Array local_sum(Value value) {
    if (target_.devices * target_.slots == 1 && !target_.exchanges) return replicas_[0][value];
    Array total;
    for (Replica& replica : replicas_) {
      const Array counts = compare(replica.rows(), "GT", facts(value).needs_rows ? 0 : kVacant);
      const Array part = select(counts, replica[value], 0);
      total = total ? total + part : part;
    }
    return total;
  }

  Arrays lower_in_slot(const Node& node, int64_t slot) {
    switch (node.op) {
      case Op::Input: return {feed(node, slot)};
      case Op::Variable: return {read(node.get<VariablePtr>(), slot)};
      case Op::Constant: return {hlo::constant(code(), node.get<graph::ConstantData>().tensor)};
      case Op::RowCount: return {replicas_[slot].rows()};
      case Op::AllReduce: return {all_reduce(local_sum(node.inputs[0]), target_.devices)};
      default: return lower_op({node, replicas_[slot], arithmetic_of(node), target_});
    }
  }

  void lower_node(const Node& node) {
    Arrays arrays;
    for (int64_t slot = 0; slot < target_.slots; ++slot) {
      if (slot == 0 || facts_[node.id].is_own) arrays = lower_in_slot(node, slot);
      Replica& replica = replicas_[slot];
      for (int output = 0; output < std::ssize(arrays); ++output) {
        // Zeroed for all its readers, so that there is one copy of it.
        const Value value = node.output(output);
        const bool is_zeroed = value.batched() && zeroed_.contains(value);
        replica[value] = is_zeroed ? replica.real_rows(arrays[output]) : arrays[output];
      }
    }
  }

  // Each wave of the sums that `round` starts from ends a segment.
  void exchange(int round) {
    std::vector<PendingSum> sums;
    for (const Node* node : nodes_) {
      if (is_exchanged(*node) && facts_[node->id].round == round) {
        sums.push_back({node, facts(node->inputs[0]).ready});
      }
    }
    for (const Wave& wave : plan_waves(std::move(sums), target_, round == last_round_)) {
      for (const NodeBucket& bucket : wave) exchange(bucket);
      ++lowered_.segments;
    }
  }

  void exchange(const NodeBucket& bucket) {
    Arrays parts;
    for (const Node* node : bucket.sums) parts.push_back(flat(local_sum(node->inputs[0])));
    const Array part = all_reduce(concat(parts, 0), target_.devices);
    const Array whole = code().parameter(part.type());
    lowered_.exchanges.push_back({part, whole, lowered_.segments - 1, bucket.payload});
    int64_t begin = 0;
    for (const Node* node : bucket.sums) {
      const int64_t end = begin + node->types[0].size();
      const Array sum = reshape(slice(whole, 0, begin, end), node->types[0].shape);
      for (Replica& replica : replicas_) replica[node->output()] = sum;
      begin = end;
    }
  }

  void update(const VariablePtr& variable, Value value) {
    const bool has_copies = is_copied(variable);
    if (!has_copies && facts(value).is_own && target_.devices * target_.slots > 1) {
      fail("the replicas share '{}', but each would give it its own value", variable->name());
    }
    const bool may_skip = facts(value).needs_rows && (has_copies || target_.exchanges);
    for (int64_t slot = 0; slot < (has_copies ? target_.slots : 1); ++slot) {
      Replica& replica = replicas_[slot];
      Lowered::State& updated = state(variable, slot);
      updated.next = may_skip
                         ? select(compare(replica.rows(), "GT", 0), replica[value], updated.array)
                         : replica[value];
    }
  }

  void gather_outputs() {
    const auto is_sum = [](Value x) { return !x.batched() && x.type().dtype == DType::Float32; };
    lowered_.joins_outputs =
        !graph_.outputs().empty() && std::ranges::all_of(graph_.outputs(), is_sum);
    for (const Value output : graph_.outputs()) {
      const Array array = replicas_[0][output];
      lowered_.outputs.push_back(lowered_.joins_outputs ? flat(array) : array);
    }
    if (lowered_.joins_outputs) lowered_.outputs = {concat(lowered_.outputs, 0)};
  }

  const graph::Graph& graph_;
  const Target& target_;
  std::vector<const Node*> nodes_;   // The live nodes.
  std::vector<Facts> facts_;         // By node id.
  std::set<Value> zeroed_;           // The batches whose spare rows are made zero.
  std::set<Value> unmixed_factors_;  // What is multiplied by weights that are not rounded.
  std::vector<Replica> replicas_;
  std::map<std::pair<const graph::Variable*, int64_t>, size_t> states_;
  int64_t next_offset_ = 0;  // In the numbers.
  int last_round_ = 0;
  Lowered lowered_;
};

}  // namespace

Array Replica::real_rows(Array batch) const {
  const Array places = hlo::iota(code(), {hlo::Element::Int32, {max_rows_}}, 0);
  const Array is_real = compare(places, "LT", convert(rows_, hlo::Element::Int32));
  return select(broadcast(is_real, batch.shape(), {0}), batch, 0);
}

Lowered lower(const graph::Graph& graph, const Target& target) {
  if (target.max_rows < 1 || target.max_rows > kMostRows) {
    reject("a batch on a device needs 1 to {} rows, got {}", kMostRows, target.max_rows);
  }
  return Walk(graph, target).run();
}

}  // namespace tahr::backend::xla
