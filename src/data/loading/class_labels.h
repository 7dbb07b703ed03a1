#pragma once

#include <tahr/data/dataset.h>

#include <optional>
#include <string>
#include <utility>

// How a data set's rows fall into classes, and splits that respect them.

namespace tahr::data {

/// Whether the first target holds class labels (numbers or one-hot rows) in sorted runs, so that
/// Dataset::split(), not being stratified, would give its two sides different classes.
bool is_sorted_by_class(const Dataset& dataset);

/// Whether a class has all its rows among those that Dataset::split() would hold out unstratified.
bool split_loses_a_class(const Dataset& dataset, double fraction);

/// Why training on these rows can teach nothing, if that is so: they all weigh 0, or the model
/// `classifies` and they are all of one class.
std::optional<std::string> why_nothing_is_learned(const Dataset& rows, bool classifies);

/// The rows that are kept, and about `held_out` others: the last of each class, in equal shares.
/// Every class keeps a row. Throws InputError unless the first target holds class labels.
std::pair<Dataset, Dataset> split_by_class(const Dataset& dataset, int64_t held_out);

}  // namespace tahr::data
