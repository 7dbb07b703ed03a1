#pragma once

#include <tahr/data/dataset.h>
#include <tahr/nn/model.h>
#include <tahr/train/fit.h>

#include <string>

namespace tahr::train {

/// The kernels and memory chosen for a training step, or for prediction if the model cannot train.
/// `data` gives the lengths that the model leaves open; it may be empty if there are none.
std::string describe_plan(const Model& model, const Dataset& data, int64_t batch_size,
                          const FitOptions& options);

/// Whether an input has an axis, besides the batch's, that takes its length from the data.
bool has_open_axis(const Model& model);

}  // namespace tahr::train
