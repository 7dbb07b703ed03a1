#include <tahr/train/fit.h>

#include <algorithm>
#include <cstring>

#include "train/pass.h"

namespace tahr {
namespace {

// Larger batches spread the cost of a step, but their memory grows with the rows'.
data::LoaderOptions batches_for(const Dataset& data, const InferenceOptions& options) {
  if (options.batch_size) return {.batch_size = *options.batch_size};
  constexpr int64_t kValuesInBatch = int64_t{1} << 18;
  int64_t values = 1;
  if (data) {
    for (const Shape& shape : data.input_shapes()) values += element_count(shape);
  }
  return {.batch_size = std::clamp<int64_t>(kValuesInBatch / values, 32, 256)};
}

}  // namespace

Logs evaluate(const Model& model, const Dataset& data, const InferenceOptions& options) {
  const auto backend = train::make_backend(options.threads);
  train::Pass pass(model, nn::Mode::Evaluate, data, batches_for(data, options));
  pass.compile(*backend);
  train::ProgressBar bar("Evaluating", pass.steps(), options.verbose);
  return pass.evaluate(bar);
}

std::vector<Tensor> predict(const Model& model, const Dataset& data,
                            const InferenceOptions& options) {
  const auto backend = train::make_backend(options.threads);
  train::Pass pass(model, nn::Mode::Predict, data, batches_for(data, options));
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

}  // namespace tahr
