#pragma once

#include <tahr/core/tensor.h>
#include <tahr/data/load.h>

#include <vector>

#include "data/tables/features/column.h"
#include "data/tables/table.h"

namespace tahr::data {

struct NumberColumn {
  size_t place = 0;

  /// Gives the unit, and lets a cell be missing, which reads as NaN. May be null.
  const Column* description = nullptr;
};

/// A float32 tensor of shape (rows, columns) for each group of columns. True and false are 1 and 0.
/// Unless `options.decimal` does, the other numbers of its column, or else of the file, or else
/// `options.usual` decide what a number with two readings means; if not, it is rejected.
/// Sets `options.usual` if the file shows its decimal mark. With `first_has_ids`, the first group
/// is int32 if that holds all of its numbers, and float32 does not.
std::vector<Tensor> read_numbers(const Table& table,
                                 const std::vector<std::vector<NumberColumn>>& groups,
                                 TableOptions& options, bool first_has_ids);

}  // namespace tahr::data
