#pragma once

#include <tahr/data/dataset.h>
#include <tahr/nn/model.h>
#include <tahr/train/history.h>

// What a run takes from the labels of its training rows.

namespace tahr::recipe {

/// Has each output that answers a quantity learn it at a scale of about 1.
void scale_labels(Model& model, const Dataset& training);

/// Adds the score of always guessing the commonest class of `training`, or else its mean.
void add_baseline(const Model& model, const Dataset& training, const Dataset& scored, Logs& logs);

}  // namespace tahr::recipe
