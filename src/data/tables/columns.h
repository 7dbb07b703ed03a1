#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/purpose.h"
#include "data/tables/table.h"

namespace tahr::data {

/// The part that each column of a table plays.
struct Columns {
  std::vector<size_t> label;
  std::optional<size_t> text;  ///< For a model that takes tokens.

  /// The columns that the input is made from. Empty if there is text.
  std::vector<size_t> features;

  enum class Reading {
    Saved,     ///< As the options describe them, one input after another.
    Plain,     ///< Each is one number: the model has room for just that.
    Inferred,  ///< As their cells suggest.
  };
  Reading reading = Reading::Plain;

  int64_t width = 0;  ///< The features that the model takes in a row or a step; 0 if that is open.
};

/// The names that choose_columns() will look for.
std::vector<std::string> likely_names(const TableOptions& options);

/// Rejects a name that the table lacks, with the nearest that it has.
size_t column_named(const Table& table, const std::string& name);

bool is_categorical(const Table& table, size_t column, const TableOptions& options);

/// Takes the columns that the options name. The rest are chosen by their first cells and by the
/// model.
Columns choose_columns(const Table& table, const DataOptions& options, const Purpose& purpose);

/// Rejects a model that takes another number of features than `count`.
void check_width(const Table& table, const Columns& columns, int64_t count, int64_t window);

/// Whether the name is what pandas gives a column that had none.
bool is_unnamed(std::string_view name);

/// Whether the column holds a series' dates, which a spreadsheet or a clock wrote as numbers.
bool is_serial_time(std::string_view name);

}  // namespace tahr::data
