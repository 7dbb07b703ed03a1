#pragma once

#include <tahr/core/config.h>
#include <tahr/data/dataset.h>

#include <vector>

#include "data/preprocessing/is_padding.h"

namespace tahr::data {

/// Throws InputError unless `class_weight` is null, "balanced", or a map of weights.
void check_class_weight(const Config& class_weight);

/// The rows, each weighted by the class of its label, for a model with these `output_shapes`.
/// "balanced" gives every class that occurs the same total weight, and the rows a mean of 1.
/// A map is by class name or number, and a class that it leaves out weighs 1.
/// Labels for each step or pixel get a weight each, and padding is of no class. If `class_weight`
/// is null, nothing changes.
Dataset weigh_by_class(const Dataset& rows, const Config& class_weight,
                       const std::vector<Shape>& output_shapes, const IsPadding& is_padding = {});

}  // namespace tahr::data
