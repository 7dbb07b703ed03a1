#include "backend/cpu/trunk_cache.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <set>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "backend/cpu/kernels/shortcuts.h"
#include "backend/signature.h"
#include "core/memory.h"
#include "core/random.h"
#include "graph/extract.h"

namespace tahr::backend::cpu {
namespace {

using graph::Node;
using graph::Op;
using graph::Value;

// The node's multiplications for one row, roughly.
double multiplies_of(const Node& node) {
  if (node.inputs.size() < 2 || !node.inputs[0].batched()) return 0;
  const auto size = [&](int input) {
    return static_cast<double>(node.inputs[input].type().size());
  };
  const auto results = static_cast<double>(node.types[0].size());
  const auto columns =
      static_cast<double>(node.inputs[1].rank() > 0 ? node.inputs[1].shape().back() : 1);
  switch (node.op) {
    case Op::MatMul:
    case Op::Conv: return results * size(1) / columns;
    case Op::MatMulInputGrad:
    case Op::ConvInputGrad: return size(0) * size(1) / columns;
    case Op::MatMulWeightGrad:
    case Op::ConvFilterGrad: return size(1) * results / columns;
    default: return 0;
  }
}

// Whether each row of the node's result has the same bits in any batch and step. That is not so
// for a recurrent layer, whose rows may share a prefix, nor for a loop, which is compiled apart.
bool may_be_in_trunk(const Node& node) {
  if (node.op == Op::RandomUniform || node.op == Op::RowCount || node.op == Op::AllReduce ||
      node.op == Op::Recurrent || node.op == Op::Scan) {
    return false;
  }
  if (node.op == Op::Input) return node.output().batched();
  return node.output().batched() || std::ranges::none_of(node.inputs, &Value::batched);
}

// Features are made for every token, which would undo the skipping of padding before such a node.
bool may_skip_tokens(const Node& node) {
  return node.op == Op::SoftmaxCrossEntropy ||
         (node.op == Op::Attention && node.get<graph::Attending>().masked);
}

graph::Graph head_after(const graph::Graph& whole, const std::vector<Value>& features,
                        const std::vector<bool>& is_skipped) {
  graph::Graph head;
  graph::Copier copier(head);
  for (const Value input : whole.inputs()) copier[input] = head.input(input.type());
  for (const Value feature : features) copier[feature] = head.input(feature.type());
  for (const Node& node : whole.nodes()) {
    if (is_skipped[node.id] || node.op == Op::Input) continue;
    const graph::Graph::Scope scope(head, node.origin);
    copier.copy(node);
  }
  for (const Value output : whole.outputs()) head.add_output(copier[output]);
  for (const auto& [variable, value] : whole.updates()) head.update(variable, copier[value]);
  return head;
}

std::byte* row_of(const Tensor& batch, int64_t row) {
  return static_cast<std::byte*>(const_cast<void*>(batch.data())) +
         row * (batch.byte_size() / batch.shape()[0]);
}

std::vector<Tensor> batches_of(const std::vector<graph::Type>& types, int64_t rows) {
  std::vector<Tensor> batches;
  batches.reserve(types.size());
  for (const graph::Type& type : types) batches.emplace_back(type.dtype, type.with_rows(rows));
  return batches;
}

class CachedTrunk : public Program {
 public:
  CachedTrunk(const TrunkAndHead& graphs, int64_t max_rows, int64_t replicas,
              std::unique_ptr<Program> trunk, std::unique_ptr<Program> head,
              std::shared_ptr<TrunkBudget> budget)
      : signature_(graphs.trunk, max_rows, replicas),
        max_rows_(max_rows),
        trunk_(std::move(trunk)),
        head_(std::move(head)),
        budget_(std::move(budget)) {
    const std::vector<bool> live = graphs.trunk.live_nodes();
    for (const Value input : graphs.trunk.inputs()) {
      if (live[input.node().id]) read_.push_back(input_types_.size());
      input_types_.push_back(input.type());
    }
    for (const Node& node : graphs.trunk.nodes()) {
      if (node.op == Op::Variable) variables_.push_back(node.get<graph::VariablePtr>());
    }
    for (const Value feature : graphs.trunk.outputs()) {
      feature_types_.push_back(feature.type());
      sizes_.push_back(feature.type().size() * sizeof(float));
      row_bytes_ += sizes_.back();
    }
  }

  ~CachedTrunk() override { forget(); }

  const std::vector<Tensor>& run(std::span<const Tensor> inputs) override {
    const int64_t rows = signature_.rows_in(inputs);
    return run(inputs, {&rows, 1});
  }

  const std::vector<Tensor>& run(std::span<const Tensor> inputs,
                                 std::span<const int64_t> rows) override {
    signature_.check(inputs, rows);
    forget_if_stale();
    const int64_t total = inputs[read_[0]].shape()[0];
    // Each shape of batch has a program, so a program holds no batch between its runs.
    const std::vector<Tensor> features = batches_of(feature_types_, total);
    for (int64_t row = 0; row < total; ++row) {
      const uint64_t hash = hash_of(inputs, row);
      if (const auto known = kept_.find(hash); known != kept_.end()) {
        reused_trunk.take();
        const std::byte* next = known->second.data();
        for (size_t i = 0; i < features.size(); next += sizes_[i++]) {
          std::memcpy(row_of(features[i], row), next, sizes_[i]);
        }
      } else {
        misses_.emplace_back(row, hash);
      }
      if (std::ssize(misses_) == max_rows_ || (row + 1 == total && !misses_.empty()))
        compute_misses(inputs, features);
    }
    std::vector<Tensor> arguments(inputs.begin(), inputs.end());
    arguments.insert(arguments.end(), features.begin(), features.end());
    return head_->run(arguments, rows);
  }

  std::string describe() const override {
    return fmt::format(
        "The frozen trunk, whose results are kept for up to {} rows:\n{}The rest:\n{}",
        most_bytes_ / entry_bytes(), trunk_->describe(), head_->describe());
  }

 private:
  // Rows of the batch whose features are not kept, with their hashes.
  using Misses = std::vector<std::pair<int64_t, uint64_t>>;

  size_t entry_bytes() const {
    constexpr size_t kBookkeeping = 80;
    return row_bytes_ + kBookkeeping;
  }

  void forget() {
    budget_->used -= kept_.size() * entry_bytes();
    kept_.clear();
  }

  void forget_if_stale() {
    uint64_t versions = 0;
    for (const graph::VariablePtr& variable : variables_) versions += variable->version();
    if (std::exchange(versions_, versions) != versions) forget();
  }

  uint64_t hash_of(std::span<const Tensor> inputs, int64_t row) const {
    uint64_t hash = 0;
    for (const size_t i : read_) {
      const std::string_view bytes(reinterpret_cast<const char*>(row_of(inputs[i], row)),
                                   inputs[i].byte_size() / inputs[i].shape()[0]);
      hash = derive_key(hash, std::hash<std::string_view>()(bytes));
    }
    return hash;
  }

  std::vector<Tensor> gather(std::span<const Tensor> inputs, const Misses& misses) const {
    const int64_t count = std::ssize(misses);
    std::vector<Tensor> gathered = batches_of(input_types_, count);
    for (const size_t i : read_) {
      for (int64_t miss = 0; miss < count; ++miss) {
        std::memcpy(row_of(gathered[i], miss), row_of(inputs[i], misses[miss].first),
                    gathered[i].byte_size() / count);
      }
    }
    return gathered;
  }

  void compute_misses(std::span<const Tensor> inputs, const std::vector<Tensor>& features) {
    const Misses misses = std::exchange(misses_, {});
    const int64_t count = std::ssize(misses);
    const bool misses_all = count == inputs[read_[0]].shape()[0];
    const std::vector<Tensor> arguments =
        misses_all ? std::vector<Tensor>(inputs.begin(), inputs.end()) : gather(inputs, misses);
    const std::vector<Tensor>& made = trunk_->run(arguments);
    for (int64_t miss = 0; miss < count; ++miss) {
      std::vector<std::byte> all;
      all.reserve(row_bytes_);
      for (size_t i = 0; i < made.size(); ++i) {
        const std::byte* feature = row_of(made[i], miss);
        std::memcpy(row_of(features[i], misses[miss].first), feature, sizes_[i]);
        all.insert(all.end(), feature, feature + sizes_[i]);
      }
      // An epoch meets each row once, so dropping old rows for new ones would gain nothing.
      if (budget_->used + entry_bytes() > most_bytes_) continue;
      if (kept_.emplace(misses[miss].second, std::move(all)).second) budget_->used += entry_bytes();
    }
  }

  Signature signature_;
  int64_t max_rows_;
  std::unique_ptr<Program> trunk_;
  std::unique_ptr<Program> head_;
  std::shared_ptr<TrunkBudget> budget_;
  size_t most_bytes_ = std::min(size_t{512} << 20, memory_limit() / 16);
  std::vector<graph::VariablePtr> variables_;
  uint64_t versions_ = 0;

  std::vector<size_t> read_;  // The inputs that the trunk reads.
  std::vector<graph::Type> input_types_;
  Misses misses_;
  std::vector<graph::Type> feature_types_;
  std::vector<size_t> sizes_;  // The size of one row of each feature.
  size_t row_bytes_ = 0;
  std::unordered_map<uint64_t, std::vector<std::byte>> kept_;
};

}  // namespace

std::optional<TrunkAndHead> split_off_trunk(
    const graph::Graph& graph, const std::function<bool(const graph::Variable&)>& is_frozen) {
  const std::vector<bool> live = graph.live_nodes();
  std::vector<bool> is_fixed(live.size());  // Follows from one row and frozen variables alone.
  std::vector<bool> is_trunk(live.size());  // Fixed, and behind a product.
  std::set<Value> features;
  const auto fixed = [&](Value x) -> bool { return is_fixed[x.node().id]; };
  const auto in_trunk = [&](Value x) -> bool { return is_trunk[x.node().id]; };
  double saved = 0;
  double all = 0;
  for (const Node& node : graph.nodes()) {
    if (!live[node.id]) continue;
    is_fixed[node.id] = node.op == Op::Variable
                            ? is_frozen(*node.get<graph::VariablePtr>())
                            : may_be_in_trunk(node) && std::ranges::all_of(node.inputs, fixed);
    is_trunk[node.id] = is_fixed[node.id] &&
                        (multiplies_of(node) > 0 || std::ranges::any_of(node.inputs, in_trunk));
    all += multiplies_of(node);
    if (is_trunk[node.id]) {
      saved += multiplies_of(node);
      continue;
    }
    if (may_skip_tokens(node)) return {};
    std::ranges::copy_if(node.inputs, std::inserter(features, features.end()), in_trunk);
  }
  if (std::ranges::any_of(graph.outputs(), in_trunk) || features.empty()) return {};

  const std::vector<Value> listed(features.begin(), features.end());
  const std::vector<bool> is_read = ancestors(graph, listed);
  double moved = 0;  // The floats of a row that are hashed or copied.
  for (const Value input : graph.inputs())
    moved += is_read[input.node().id] ? input.type().size() : 0;
  if (moved == 0) return {};
  for (const Value feature : features) moved += feature.type().size();
  constexpr double kLeastSaved = 1e6;
  constexpr double kMultipliesForAFloat = 256;
  if (saved < std::max({all / 4, kLeastSaved, kMultipliesForAFloat * moved})) return {};

  for (size_t id = 0; id < live.size(); ++id) is_trunk[id] = is_trunk[id] || !live[id];
  return TrunkAndHead{extract(graph, listed), head_after(graph, listed, is_trunk)};
}

std::unique_ptr<Program> cache_trunk(const TrunkAndHead& graphs, int64_t max_rows, int64_t replicas,
                                     std::unique_ptr<Program> trunk, std::unique_ptr<Program> head,
                                     std::shared_ptr<TrunkBudget> budget) {
  return std::make_unique<CachedTrunk>(graphs, max_rows, replicas, std::move(trunk),
                                       std::move(head), std::move(budget));
}

}  // namespace tahr::backend::cpu
