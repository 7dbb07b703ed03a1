#pragma once

#include <map>

#include "graph/graph.h"

namespace tahr::graph {

/// Whether a table's gradient is zero in the rows that were not looked up. It is not if the table
/// is also used whole, as by a regularizer or a tied output layer.
bool is_row_sparse(Value gradient);

/// Whether any of a row-sparse gradient comes through a product that was folded into the table.
bool is_folded(Value gradient);

/// The gradients of the looked-up rows that a row-sparse gradient adds up, by their indices.
std::map<Value, Value> look_up_gradients(Value gradient);

}  // namespace tahr::graph
