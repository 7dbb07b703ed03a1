#include "recipe/tables/labels.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "data/preprocessing/normalize.h"
#include "data/tables/load_table.h"
#include "nn/model/label_scaling.h"
#include "train/model_kind.h"
#include "train/reporting/progress.h"

namespace tahr::recipe {
namespace {

// A target as rows of `width` numbers.
Tensor labels_of(const Dataset& rows, size_t target, int64_t width) {
  const Tensor y = rows.y(target).cast(DType::Float32);
  return y.reshape({y.size() / width, width});
}

DataOptions statistics_of(const Tensor& labels) {
  DataOptions found;
  data::measure_features(labels, found);
  return found;
}

double accuracy_of_commonest(const Tensor& training, const Tensor& scored) {
  std::map<float, int64_t> counts;
  for (const float label : training.values<float>()) ++counts[label];
  const float commonest =
      std::ranges::max_element(counts, {}, [](const auto& one) { return one.second; })->first;
  return static_cast<double>(std::ranges::count(scored.values<float>(), commonest)) /
         static_cast<double>(scored.size());
}

// The R2 of always guessing the training mean, averaged over the columns as Keras's R2Score takes
// it.
double r2_of_mean(const Tensor& training, const Tensor& scored) {
  const std::vector<double> guess = statistics_of(training).mean;
  const DataOptions truth = statistics_of(scored);
  double sum = 0;
  for (size_t i = 0; i < guess.size(); ++i) {
    const double miss = (guess[i] - truth.mean[i]) / truth.stddev[i];
    sum -= miss * miss;
  }
  return sum / static_cast<double>(guess.size());
}

}  // namespace

void scale_labels(Model& model, const Dataset& training) {
  nn::ModelImpl& impl = model.impl();
  nn::Problems unsupported;
  const std::vector<nn::Objective> objectives = impl.read_objectives(unsupported);
  const std::vector<Shape> targets = training.target_shapes();
  if (targets.size() != objectives.size()) return;
  Config::List entries(targets.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    const Shape shape = model.output_shapes()[i];
    const int64_t width = shape.size() > 1 ? shape.back() : 1;
    if (width < 1 || element_count(targets[i]) % width != 0) continue;
    const DataOptions found = statistics_of(labels_of(training, i, width));
    entries[i] =
        nn::scaling_for(impl.network->wiring().outputs[i], objectives[i], found.mean, found.stddev);
  }
  if (std::ranges::all_of(entries, &Config::is_null)) return;
  impl.preprocessing[nn::kLabelScalingKey] = std::move(entries);
  nn::apply_label_scaling(impl);
}

void add_baseline(const Model& model, const Dataset& training, const Dataset& scored, Logs& logs) {
  if (training.target_shapes().size() != 1) return;
  const int64_t width = element_count(training.target_shapes()[0]);
  const bool classifies = train::as_classifier(model).has_value();
  if (classifies ? width != 1 : logs.find("r2_score") == nullptr) return;
  const Tensor known = labels_of(training, 0, width);
  const Tensor truth = labels_of(scored, 0, width);
  logs[classifies ? "baseline_accuracy" : "baseline_r2_score"] =
      classifies ? accuracy_of_commonest(known, truth) : r2_of_mean(known, truth);
}

int64_t add_misses(const Dataset& scored, Logs& logs) {
  const int64_t misses = data::count_unknown_classes(scored);
  const int64_t all = scored.size() + misses;
  if (misses == 0) return all;
  for (const auto& [name, value] : logs) {
    if (!name.ends_with("accuracy") && name != "acc") continue;
    logs[name] = value * static_cast<double>(scored.size()) / static_cast<double>(all);
  }
  train::print_warning(fmt::format(
      "{}: the model lacks the class of {} of {} rows; each counts as a miss in the accuracy, and "
      "is left out of the loss and of other scores",
      scored.name(), misses, all));
  return all;
}

}  // namespace tahr::recipe
