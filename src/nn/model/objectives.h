#pragma once

#include <optional>
#include <string>
#include <vector>

#include "nn/measure.h"
#include "nn/model/problems.h"

namespace tahr::nn {

/// The loss, loss weights and metrics as they were given. A file's may be unsupported, and are
/// kept all the same: prediction does not need them, and saving writes them back.
struct ObjectiveSettings {
  Config loss;
  Config loss_weights;
  Config metrics;
  Config weighted_metrics;
};

/// How one output of a model is judged.
struct Objective {
  std::string output;
  std::optional<Measure> loss;
  double weight = 1;
  std::vector<Measure> metrics;
  std::vector<Measure> weighted_metrics;
};

/// Returns an Objective for each output. What is wrong goes to `problems`, under `origin` if it has
/// none itself.
std::vector<Objective> read_objectives(const ObjectiveSettings& settings,
                                       const std::vector<std::string>& outputs,
                                       const std::string& origin, Problems& problems);

/// For each output, its metric, its list of them, or null.
std::vector<Config> metrics_per_output(const Config& metrics,
                                       const std::vector<std::string>& outputs);

}  // namespace tahr::nn
