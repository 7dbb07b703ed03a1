#pragma once

#include <map>
#include <set>
#include <vector>

#include "backend/cpu/lower/lower.h"
#include "backend/cpu/plan/plan.h"
#include "graph/graph.h"

namespace tahr::backend::cpu {

using graph::Node;
using graph::Op;
using graph::Value;

/// The value that holds `value`'s elements: reshapes and the like move nothing.
Value source_of(Value value);

/// Whether `node` is an AllReduce whose parts and result travel as packed rows.
bool is_summed_by_rows(const Node& node);

/// A plan in the making. Nodes are lowered last to first, and only if some kernel call reads them,
/// so a kernel that takes in the nodes before it need only leave their values unread.
class Lowering {
 public:
  Lowering(const graph::Graph& graph, int64_t max_rows, const Arithmetic& arithmetic);

  /// The most rows of the batch that the present node works on, whose rows may be tokens.
  int64_t max_rows() const;
  bool rows_are_tokens() const { return static_cast<bool>(list_); }
  bool trains() const { return trains_; }
  /// Whether the value follows only from constants, and from variables that the graph does not
  /// update.
  bool is_frozen(Value value) const { return frozen_[value.node().id]; }
  /// Whether a product may look at its left factor, and choose to visit only the non-zeros.
  bool skips_zeros() const { return skips_zeros_; }
  /// Whether a product with this factor may round both to bfloat16.
  bool rounds(Value factor) const { return is_mixed_ && !unmixed_.contains(source_of(factor)); }

  /// The buffer to read `value` from; kNone for an empty one.
  BufferId read(Value value);
  bool is_read(Value value) const { return read_.contains(source_of(value)); }

  /// As read(), but a buffer that may move into a bucket: a copy, if the value's own may not.
  BufferId read_for_exchange(Value value);

  /// The buffer to write `value` to; kNone if it is empty or nothing in the graph uses it.
  BufferId write(Value value);

  /// The live nodes that take `value`, also through reshapes, in the graph's order.
  const std::vector<const Node*>& users(Value value) const;
  bool is_result(Value value) const { return results_.contains(source_of(value)); }
  bool has_one_user(Value value) const { return users(value).size() == 1 && !is_result(value); }

  BufferId new_batch(int64_t size_of_row);
  BufferId new_whole(int64_t size);
  BufferId new_lanes(int64_t size) { return new_lanes(size, size, size); }
  BufferId new_lanes(int64_t size, int64_t cleared, int64_t touched);

  /// Lanes of `size` sums, and the kernel call that adds them up into `total`.
  BufferId lanes_summed_into(BufferId total, int64_t size);

  void add(KernelCall kernel_call);

  /// Sums each replica's `part` into `total`, and puts both buffers in a bucket.
  void add_exchange(std::string name, BufferId part, BufferId total,
                    const collective::Bucket& payload);

  /// Where in the graph the next kernel calls belong.
  void set_position(int position);

  /// Marks a node that was lowered together with a later one.
  void mark_done(const Node& node) { done_.insert(node.id); }
  bool is_done(const Node& node) const { return done_.contains(node.id); }

  Plan finish() &&;

 private:
  void study(const Node& node, const Arithmetic& arithmetic);
  TokenRows rows_of(Value list);
  BufferId buffer_of(Value source);
  BufferId new_buffer(Buffer buffer);
  BufferId copy_of(BufferId buffer);
  BufferId result_of(Value value, bool alone);
  BufferId variable_buffer(const graph::VariablePtr& variable);
  void drop_unread_calls();

  const graph::Graph& graph_;
  Plan plan_;
  bool trains_;
  bool is_mixed_;
  bool skips_zeros_;
  int position_ = 0;
  Value list_;                    // The list of the tokens that the present node works on.
  std::map<Value, Value> lists_;  // The token list of each packed value.
  std::vector<bool> frozen_;      // By node id.
  std::set<Value> unmixed_;
  std::map<Value, BufferId> buffers_;
  std::map<const graph::Variable*, BufferId> variables_;
  std::map<Value, std::vector<const Node*>> users_;
  std::set<Value> results_;
  std::set<Value> read_;
  std::set<int> done_;
};

/// Tile for a batch, else Whole.
KernelCall::Kind call_kind(Value value);

/// The cycles that `count` multiply-adds, or `count` elements of a light pass, take at best.
double multiply_cycles(double count);
double pass_cycles(double count);

}  // namespace tahr::backend::cpu
