#pragma once

#include <tahr/core/config.h>

#include <string_view>
#include <vector>

#include "nn/model/model_impl.h"

// A model learns a quantity best at a scale of about 1, and must answer in the label's own units.
// So a last Rescaling layer converts to those units, for Tahr, Keras and exports alike, and the
// loss is taken as if it were not there.

namespace tahr::nn {

/// The prefix of a label-scaling layer's name. The rest is the name of the output that it scales.
inline constexpr std::string_view kLabelScaling = "tahr_label_";

/// The key of the preprocessing that lists, by output, that layer's `scale` and `offset`, or null.
/// It lets a file of weights bring the layers.
inline constexpr const char* kLabelScalingKey = "label_scaling";

/// The kLabelScalingKey entry for an output whose labels have this mean and stddev along the last
/// axis. Null unless the output and its loss suit a quantity.
Config scaling_for(const Symbol& output, const Objective& objective, std::vector<double> mean,
                   std::vector<double> stddev);

bool has_label_scaling(const Symbol& output);

/// Adds, replaces or removes the label-scaling layers, as the model's preprocessing says.
void apply_label_scaling(ModelImpl& model);

/// Makes a loss of distances measure them in the scale that the output is learned in.
void measure_before_scaling(const Symbol& output, Measure& loss);

}  // namespace tahr::nn
