#pragma once

#include <map>
#include <vector>

#include "backend/cpu/tokens/token_sets.h"
#include "graph/graph.h"

namespace tahr::backend::cpu {

/// Whether the back end computes the op only on packed tokens.
bool needs_packing(graph::Op op);

/// Whether `node` computes each token of its result, along axis 1, from that token of its operands.
bool is_tokenwise(const graph::Node& node);

/// Whether `node` adds up something of each token, over the whole batch.
bool sums_tokens(const graph::Node& node);

/// Which nodes of a graph are worth computing on packed tokens, and on which tokens. Those are the
/// ones that something reads, less those where the result is known to be zero, as most gradients
/// are at padding. Zero times anything counts as zero here.
class TokenFlow {
 public:
  explicit TokenFlow(const graph::Graph& graph);

  TokenSets& sets() { return sets_; }

  bool is_live(const graph::Node& node) const { return live_[node.id]; }
  bool is_packed(const graph::Node& node) const { return packed_[node.id]; }

  /// Whether the value follows from no product, so that sets of tokens may depend on it.
  bool is_early(graph::Value value) const { return early_[value.node().id]; }

  /// The tokens of a packed node. For attention, these are the queries.
  TokenSet tokens_of(const graph::Node& node) const { return tokens_[node.id]; }
  TokenSet keys_of(const graph::Node& attention);

 private:
  void find_packed(const graph::Graph& graph);
  TokenSet support_of(graph::Value value, int64_t steps) const;
  TokenSet find_support(const graph::Node& node);
  void pass_on_demand(const graph::Node& node);

  TokenSets sets_;
  // By node id.
  std::vector<bool> live_;
  std::vector<bool> early_;
  std::vector<bool> packed_;
  std::vector<TokenSet> tokens_;
  std::vector<TokenSet> demand_;
  std::map<graph::Value, TokenSet> support_;  // Where a value may be other than zero.
};

}  // namespace tahr::backend::cpu
