#pragma once

#include <tahr/data/dataset.h>
#include <tahr/nn/model.h>
#include <tahr/train/history.h>

// What a run takes from its labels.

namespace tahr::recipe {

/// Has each output that answers a quantity learn it at a scale of about 1.
void scale_labels(Model& model, const Dataset& training);

/// Adds the score of always guessing the commonest class of `training`, or else its mean.
void add_baseline(const Model& model, const Dataset& training, const Dataset& scored, Logs& logs);

/// Counts as misses, in each accuracy, the rows that were left out of `scored` for a class that
/// the model does not have. Returns the number of all rows.
int64_t add_misses(const Dataset& scored, Logs& logs);

}  // namespace tahr::recipe
