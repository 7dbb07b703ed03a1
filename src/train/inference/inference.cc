#include <tahr/train/fit.h>

#include <algorithm>
#include <cmath>

#include "collective/world.h"
#include "core/fail.h"
#include "train/checkpoints/identity.h"
#include "train/device.h"
#include "train/engine/scorer.h"
#include "train/placement.h"
#include "train/prepared_rows.h"
#include "train/reporting/progress.h"

namespace tahr {
namespace {

// Larger batches spread the cost of a step, but their memory grows with the rows'.
int64_t batch_size_for(const Model& model, nn::Mode mode, const Dataset& data,
                       const InferenceOptions& options) {
  if (options.batch_size) return *options.batch_size;
  constexpr int64_t kKerasDefault = 32;
  if (mode == nn::Mode::Evaluate && train::logs_depend_on_batches(model, data))
    return kKerasDefault;
  constexpr int64_t kValuesInBatch = int64_t{1} << 18;
  int64_t values = 1;
  if (data) {
    for (const Shape& shape : data.input_shapes()) values += element_count(shape);
  }
  return std::clamp<int64_t>(kValuesInBatch / values, kKerasDefault, 256);
}

template <typename Score>
auto score(const Model& model, nn::Mode mode, const Dataset& raw, const InferenceOptions& options,
           const Score& action) {
  collective::Group& group = collective::world();
  return collective::together(group, [&] {
    train::set_timeout(options.timeout);
    const Dataset data = train::prepared_for(model, raw);
    const int threads = train::count_threads(options.threads);
    const std::shared_ptr<backend::Backend> backend = train::open_backend(model, options);
    if (options.verbose && options.device != "cpu") {
      train::print_message("Running on " + backend->describe());
    }
    train::BoundDataset rows(model, mode, data, batch_size_for(model, mode, data, options));
    if (group.size() > 1) {
      train::check_processes_agree(
          group, train::identify_scoring(model, data, rows.program()->layout().rows));
    }
    train::Scorer::compile(*rows.program(), backend);
    train::Scorer scorer(
        group, {.prefetch = train::checked_prefetch(options.prefetch), .threads = threads});
    return action(scorer, rows);
  });
}

}  // namespace

Logs evaluate(const Model& model, const Dataset& data, const InferenceOptions& options) {
  Logs logs = score(model, nn::Mode::Evaluate, data, options,
                    [&](train::Scorer& scorer, train::BoundDataset& rows) {
                      return scorer.evaluate_all(rows, "Evaluating", options.verbose);
                    });
  if (std::isnan(logs.at("loss"))) {
    predict(model, data, options);  // predict() names the row, if a prediction is the cause.
    fail("{}: the loss is NaN, though no prediction is; does it suit the labels and the output?",
         data.name());
  }
  return logs;
}

std::vector<Tensor> predict(const Model& model, const Dataset& data,
                            const InferenceOptions& options) {
  return score(model, nn::Mode::Predict, data, options,
               [&](train::Scorer& scorer, train::BoundDataset& rows) {
                 return scorer.predict_all(rows, options.verbose);
               });
}

}  // namespace tahr
