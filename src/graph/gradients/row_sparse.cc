#include "graph/gradients/row_sparse.h"

#include "graph/ops.h"

// A MatMulInputGrad is what the rewrite fold-embedding leaves between a table and its look-ups.

namespace tahr::graph {

bool is_row_sparse(Value gradient) {
  switch (gradient.op()) {
    case Op::ScatterAdd: return true;
    case Op::Add: return is_row_sparse(gradient.input(0)) && is_row_sparse(gradient.input(1));
    case Op::MatMulInputGrad: return is_row_sparse(gradient.input(0));
    default: return false;
  }
}

bool is_folded(Value gradient) {
  if (gradient.op() != Op::Add) return gradient.op() == Op::MatMulInputGrad;
  return is_folded(gradient.input(0)) || is_folded(gradient.input(1));
}

std::map<Value, Value> look_up_gradients(Value gradient) {
  if (gradient.op() == Op::ScatterAdd) return {{gradient.input(1), gradient.input(0)}};
  std::map<Value, Value> found = look_up_gradients(gradient.input(0));
  if (gradient.op() == Op::MatMulInputGrad) {
    for (auto& [indices, rows] : found) {
      rows = gradient.graph().add(Op::MatMulInputGrad, {rows, gradient.input(1)}).output();
    }
    return found;
  }
  for (const auto& [indices, rows] : look_up_gradients(gradient.input(1))) {
    Value& total = found[indices];
    total = total ? total + rows : rows;
  }
  return found;
}

}  // namespace tahr::graph
