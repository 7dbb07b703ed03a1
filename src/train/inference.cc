#include <tahr/train/fit.h>

#include <algorithm>
#include <cstring>

#include "core/fail.h"
#include "nn/compile.h"
#include "nn/model_impl.h"
#include "train/pass.h"

namespace tahr {
namespace {

std::vector<Shape> row_shapes(std::vector<Shape> shapes) {
  for (Shape& shape : shapes) shape.erase(shape.begin());
  return shapes;
}

nn::Step step_without_data(const Model& model, int64_t batch_size) {
  nn::BatchLayout layout{row_shapes(model.input_shapes()), row_shapes(model.output_shapes()),
                         batch_size};
  for (const Shape& shape : layout.x) {
    if (std::ranges::count(shape, kUnknown) > 0) {
      reject("a plan needs every axis of the input, but the model takes rows of shape {}",
             to_string(shape));
    }
  }
  const CompileOptions compiled = nn::compile_options(model);
  if (compiled.loss.is_null() || compiled.optimizer.is_null() ||
      !nn::compile_problems(model).empty()) {
    return {model, nn::Mode::Predict, layout};
  }
  nn::Problems none;
  const std::vector<nn::Objective> objectives = model.impl().read_objectives(none);
  for (size_t i = 0; i < objectives.size(); ++i) {
    const std::optional<nn::Measure>& loss = objectives[i].loss;
    if (loss && loss->target == nn::TargetKind::ClassNumbers && !layout.y[i].empty())
      layout.y[i].pop_back();
  }
  return {model, nn::Mode::Train, layout};
}

}  // namespace

Logs evaluate(const Model& model, const Dataset& data, const InferenceOptions& options) {
  const auto backend = train::make_backend(options.threads);
  train::Pass pass(model, nn::Mode::Evaluate, data, {.batch_size = options.batch_size});
  pass.compile(*backend);
  train::ProgressBar bar("Evaluating", pass.steps(), options.verbose);
  return pass.evaluate(bar);
}

std::vector<Tensor> predict(const Model& model, const Dataset& data,
                            const InferenceOptions& options) {
  const auto backend = train::make_backend(options.threads);
  train::Pass pass(model, nn::Mode::Predict, data, {.batch_size = options.batch_size});
  pass.compile(*backend);
  train::ProgressBar bar("Predicting", pass.steps(), options.verbose);

  std::vector<Tensor> results;
  int64_t done = 0;
  pass.loader().start(0);
  while (const data::Batch* batch = pass.loader().next()) {
    const std::vector<Tensor>& outputs = pass.run(*batch);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor part = outputs[i].cast(DType::Float32);
      if (i == results.size()) {
        Shape shape = part.shape();
        shape[0] = data.size();
        results.emplace_back(DType::Float32, shape);
      }
      Tensor rows = results[i].rows(batch->first_place, batch->first_place + batch->rows);
      std::memcpy(rows.data(), part.data(), rows.byte_size());
    }
    bar.update(++done, {});
  }
  return results;
}

std::string describe_plan(const Model& model, const InferenceOptions& options) {
  if (options.batch_size < 1) reject("batch_size must be at least 1, got {}", options.batch_size);
  const auto backend = train::make_backend(options.threads);
  const nn::Step step = step_without_data(model, options.batch_size);
  return backend->compile(step.graph(), options.batch_size)->describe();
}

}  // namespace tahr
