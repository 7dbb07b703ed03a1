#pragma once

#include <climits>
#include <functional>
#include <optional>

#include "backend/cpu/kernels/prefetcher.h"
#include "backend/cpu/lower/lowering.h"

namespace tahr::backend::cpu {

/// Computes a matrix a block at a time, for the one chain that reads it. The matrix never leaves
/// the cache.
struct Producer {
  struct Block {
    int64_t row = 0;
    int64_t rows = 0;
    int64_t column = 0;
    int64_t columns = 0;
  };

  std::string name;
  std::vector<BufferId> inputs;  ///< These come first among the Call's inputs.
  int64_t block_rows = 0;
  int64_t block_columns = 0;
  int64_t scratch = 0;
  double cycles = 0;
  /// `inputs` holds what the chain will read next.
  std::function<void(const Call& call, const Block& block, float* values, Prefetcher& inputs)> run;

  /// A table's gradient is not produced by `run`. A TablePass takes it from packed SparseRows.
  struct Sparse {
    int64_t rows = 0;   ///< About how many are packed.
    int64_t width = 0;  ///< Of a packed row.
    /// For each input, which all are the packed rows: the value that it stands for, and that
    /// value's first column there.
    std::vector<std::pair<Value, int64_t>> parts;
  };
  Sparse sparse;

  int64_t block_size() const { return block_rows * block_columns; }
};

/// Nodes of one size that run as one Chain.
struct Group {
  bool batched = false;
  int64_t size = 0;
  int position = 0;        ///< The id of its last node.
  int deadline = INT_MAX;  ///< The position of the first kernel call that reads its results.
  int depth = 0;           ///< How many sums over the batch come before the group's nodes.
  bool is_own = false;     ///< Whether each replica has its own values of the group.
  std::set<Value> members;
  std::set<Value> stored;
  std::vector<const Node*> sums;  ///< Over the leading axes of a member or an input.
  Value produced;
  Producer producer;
};

/// How an elementwise node's operand lines up with its result.
enum class Fit {
  Full,       ///< Element by element.
  Periodic,   ///< Repeated along the leading axes.
  Stretched,  ///< Each element repeated along the last axes.
  Spread,     ///< Broadcast in some other way, which takes a copy.
};
Fit fit_of(const Node& node, int position);

/// Gathers elementwise nodes into groups, as they come, last to first. A node joins the group that
/// reads it. With several readers, a cheap node joins them all, since computing it again costs less
/// than keeping it.
class Fusion {
 public:
  Fusion(Lowering& lowering, const graph::Graph& graph);

  bool wants(Value value) const { return readers_.contains(value); }

  /// Adds the node to a group. False if it cannot be part of a chain.
  bool take(const Node& node);

  bool can_produce_in_chain(Value value);
  /// For columns of packed rows, which several chains may read, and a chain several times.
  bool can_produce_in_chains(Value value, BufferId packed);
  void produce_in_chain(Value value, const Producer& producer);

  /// Adds the groups' kernel calls.
  void finish();

 private:
  int new_group(Value like, int position);
  int group_now(int group) const;
  std::set<int> readers_of(Value value) const;
  int first_outside_use(Value value) const;
  bool merge(std::set<int>& groups, int deadline);
  int find_host(Value value, const std::set<int>& readers, int deadline);
  void place(const Node& node);
  void join(int group, const Node& node, bool stored);
  void take_sum(const Node& node);

  Lowering& lowering_;
  bool fuses_;
  std::vector<int> depths_;
  std::vector<bool> are_own_;
  std::vector<Group> groups_;
  std::vector<int> merged_into_;
  std::map<Value, std::set<int>> readers_;
};

/// Adds the kernel calls of one group.
void lower_group(Lowering& lowering, const Group& group);

}  // namespace tahr::backend::cpu
