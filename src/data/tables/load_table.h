#pragma once

#include <tahr/data/load.h>

#include <string>
#include <vector>

#include "data/purpose.h"
#include "data/tables/labels.h"

namespace tahr::data {

/// The rows of a CSV text. Writes to `options` the columns that it chose and all that it learned,
/// and leaves normalising to the caller.
Dataset load_table(std::string text, std::string name, const Purpose& purpose,
                   DataOptions& options);

/// How many of a table's rows were left out of `rows`, as the model does not have their class.
int64_t count_unknown_classes(const Dataset& rows);

/// What a model for the table has to answer. Reads only the labels.
Task task_of_table(std::string text, std::string name, const DataOptions& options);

/// A row for each text, for a model whose one input column holds text or categories.
Dataset load_cells(const std::vector<std::string>& texts, const std::string& name,
                   const DataOptions& options);

}  // namespace tahr::data
