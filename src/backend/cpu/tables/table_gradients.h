#pragma once

#include <map>

#include "backend/cpu/lower/fusion.h"

namespace tahr::backend::cpu {

/// Keeps the gradients of large tables as packed SparseRows: a ScatterAdd, a sum of such gradients,
/// and their sum over the replicas. The chains that read one get it block by block.
class TableGradients {
 public:
  TableGradients(Lowering& lowering, Fusion& fusion) : lowering_(lowering), fusion_(fusion) {}

  /// Lowers the node, if its result is such a gradient.
  bool take(const Node& node);

 private:
  struct Packed {
    BufferId buffer = kNone;
    int64_t most_rows = 0;
  };

  int64_t most_indices(const Node& scatter);
  /// Whether `value` is one replica's gradient of such a table.
  bool is_sparse(Value value, const Shape& table);
  Packed new_packed(int64_t most_rows, const Shape& table);
  Packed packed(Value value);
  Packed scatter(const Node& node);
  Packed add(const Node& node);
  Packed sum_over_replicas(const Node& node);
  Packed pack_used_rows(Value dense, int position);

  Lowering& lowering_;
  Fusion& fusion_;
  std::map<Value, Packed> packed_;
};

}  // namespace tahr::backend::cpu
