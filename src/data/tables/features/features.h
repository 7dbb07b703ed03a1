#pragma once

#include <tahr/data/load.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/tables/features/cells.h"
#include "data/tables/features/column.h"

// Turns a column's cells into a model's input, by the column's description.

namespace tahr::data {

inline constexpr size_t kMostCategories = 1000;
inline constexpr size_t kMostWords = 5000;

/// What a column holds, by row: its cells for a category or a text, and else its numbers or times,
/// with NaN for a gap.
struct ColumnData {
  const Cells* cells = nullptr;
  std::vector<double> values;
};

/// Completes the description from the `training` rows: a median, values, words or parts. Unless
/// `is_wanted`, a column that could tell the model nothing becomes unused.
void learn_column(Column& column, const ColumnData& data, std::span<const int64_t> training,
                  bool is_wanted);

/// Gives a column of numbers with a heavy tail their logarithm as a second feature.
void learn_log_scale(Column& column, const ColumnData& data, std::span<const int64_t> training);

/// One input, of feature_count() numbers in a row. `data` is by column. Warns of gaps that the
/// model cannot tell from values, and, in a table that `is_new` to it, of values that it does not
/// know.
Dataset encode(const std::vector<Column>& columns, const std::vector<ColumnData>& data,
               int64_t rows, bool is_new, const std::string& name, const DataOptions& options);

}  // namespace tahr::data
