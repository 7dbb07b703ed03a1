#include "train/reporting/plan.h"

#include <algorithm>

#include "backend/backend.h"
#include "nn/model/compile.h"
#include "nn/model/model_impl.h"
#include "train/device.h"
#include "train/engine/bound_dataset.h"

namespace tahr::train {
namespace {

std::vector<Shape> row_shapes(std::vector<Shape> shapes) {
  for (Shape& shape : shapes) shape.erase(shape.begin());
  return shapes;
}

bool can_train(const Model& model) {
  const CompileOptions compiled = nn::compile_options(model);
  return !compiled.loss.is_null() && !compiled.optimizer.is_null() &&
         nn::compile_problems(model).empty();
}

// The usual shapes of the labels, for these predictions.
std::vector<Shape> label_shapes(const Model& model, const nn::StepGraph& prediction) {
  nn::Problems none;
  const std::vector<nn::Objective> objectives = model.impl().read_objectives(none);
  std::vector<Shape> shapes;
  for (const nn::Objective& objective : objectives) {
    const Shape output = prediction.graph().outputs()[shapes.size()].shape();
    Shape& shape = shapes.emplace_back(output.begin() + 1, output.end());
    const bool has_classes =
        objective.loss && objective.loss->target == nn::TargetKind::ClassNumbers;
    if (has_classes && !shape.empty()) shape.pop_back();
  }
  return shapes;
}

}  // namespace

bool has_open_axis(const Model& model) {
  return std::ranges::any_of(row_shapes(model.input_shapes()), [](const Shape& shape) {
    return std::ranges::count(shape, kUnknown) > 0;
  });
}

std::string describe_plan(const Model& model, const Dataset& data, int64_t batch_size,
                          const FitOptions& options) {
  nn::BatchLayout layout{.x = row_shapes(model.input_shapes()), .rows = batch_size};
  if (data) {
    layout.x.clear();
    for (const data::Slot& slot : lay_out(model, nn::Mode::Predict, data).inputs)
      layout.x.push_back(slot.shape);
  }
  const auto describe = [&](const nn::StepGraph& step) {
    return open_backend(model, options)->compile(step.graph(), batch_size)->describe();
  };
  const nn::StepGraph prediction(model, nn::Mode::Predict, layout);
  if (!can_train(model)) return describe(prediction);
  layout.y = label_shapes(model, prediction);
  return describe(nn::StepGraph(model, nn::Mode::Train, layout));
}

}  // namespace tahr::train
