#pragma once

#include <tahr/data/load.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/purpose.h"
#include "data/sources/source.h"
#include "data/tables/columns.h"
#include "data/tables/features/features.h"
#include "data/tables/read_numbers.h"

namespace tahr::data {

/// The way from a table's chosen columns to the model's input: each gets its description, as saved
/// or as its cells suggest, and is then encoded by that.
class TableInput {
 public:
  TableInput(const Table& table, const Columns& chosen, const Purpose& purpose,
             DataOptions& options);

  /// For read_numbers(), which settles their decimal mark together with the labels'.
  std::vector<NumberColumn> number_columns() const;

  /// A row for each of the table's. `numbers` holds number_columns(), if there are any. What is not
  /// saved is learned from the `training` rows, and goes to the options.
  Dataset encode(const Tensor& numbers, std::span<const int64_t> training);

  /// The column that each feature comes from.
  std::vector<std::string> feature_columns() const;

  /// Gives the features that are 0 or 1 a mean of 0 and a stddev of 1, as a rare one would
  /// otherwise become huge.
  void keep_indicators_unscaled(DataOptions& options) const;

  std::shared_ptr<const std::vector<Identifier>> identifiers() const;

 private:
  void take_saved();
  void infer(bool wants_all);
  ColumnData data_of(size_t column, const Tensor& numbers) const;
  void learn(const Tensor& numbers, std::span<const int64_t> training);
  void fit_model(bool has_gaps);

  const Table& table_;
  const Columns& chosen_;
  DataOptions& options_;
  bool learns_;
  bool is_described_;  // If false, the columns must hold bare numbers, with no gap.

  // The next three vectors have an entry for each description.
  std::vector<Column> columns_;
  std::vector<size_t> places_;          // Each input column's place in the table.
  std::vector<int64_t> number_places_;  // Among number_columns(), or -1.

  std::vector<Cells> cells_;  // By the table's columns.
};

}  // namespace tahr::data
