#pragma once

#include <tahr/core/tensor.h>

#include <string>
#include <vector>

#include "data/purpose.h"
#include "data/tables/features/cells.h"

namespace tahr::data {

/// What a table's labels ask of a model.
struct Task {
  std::vector<std::string> label;
  int64_t rows = 0;        ///< That have a label.
  int64_t classes = 0;     ///< How many the one label has, or would have as classes; else 0.
  bool has_names = false;  ///< The labels are names, so they cannot be a quantity.
  bool looks_like_classes = false;  ///< The labels look like classes, though they may be numbers.
};

/// The task of a lone label column. With `is_categorical` its numbers are names too.
Task task_of(const Table& table, size_t column, const Cells& cells, bool is_categorical);

/// Whether a lone label column holds the names of classes, such as "cat" or, for a model that
/// counts its classes from 0, the numbers 1 to N. Otherwise its numbers reach the loss as they are.
bool holds_class_names(const Cells& cells, const Purpose& purpose, const DataOptions& options);

/// The label of a row to evaluate whose class the model does not have.
inline constexpr int32_t kUnknownClass = -2;

/// The int32 label of each row, or -1 where it has none, from a column of class names. They are
/// `options.class_names` if it has any, and otherwise go there, sorted.
Tensor read_classes(const Table& table, size_t column, const Purpose& purpose,
                    DataOptions& options);

}  // namespace tahr::data
