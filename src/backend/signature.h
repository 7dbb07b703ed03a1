#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace tahr::backend {

/// What a Program takes and returns.
class Signature {
 public:
  Signature(const graph::Graph& graph, int64_t max_rows, int64_t replicas);

  const std::vector<graph::Type>& inputs() const { return inputs_; }
  const std::vector<graph::Type>& outputs() const { return outputs_; }

  /// The rows in one replica's inputs. Throws Error if they have none.
  int64_t rows_in(std::span<const Tensor> inputs) const;

  /// Throws Error unless these are valid arguments of Program::run.
  void check(std::span<const Tensor> inputs, std::span<const int64_t> rows) const;

 private:
  int64_t max_rows_;
  int64_t replicas_;
  std::vector<graph::Type> inputs_;
  std::vector<graph::Type> outputs_;
};

}  // namespace tahr::backend
