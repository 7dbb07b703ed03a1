#pragma once

#include <tahr/data/dataset.h>
#include <tahr/nn/model.h>
#include <tahr/train/history.h>

#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "data/loader.h"
#include "nn/step.h"
#include "train/progress.h"

namespace tahr::train {

inline constexpr int kMostThreads = 1024;

std::unique_ptr<backend::Backend> make_backend(int threads);

/// The inputs as the model takes them. The targets stay as stored, since what fits is for the loss
/// to say.
data::Layout lay_out(const Model& model, nn::Mode mode, const Dataset& dataset);

/// A data set joined to one step of a model: the batches, and the Program that takes them.
class Pass {
 public:
  /// Throws InputError if the data, or any row of it, does not fit. Compiles nothing.
  Pass(const Model& model, nn::Mode mode, const Dataset& dataset, data::LoaderOptions options);

  /// Once, for the largest batch. `backend` must outlive the pass.
  void compile(backend::Backend& backend);

  data::Loader& loader() { return *loader_; }
  int64_t steps() const { return loader_->steps(); }

  /// The step's outputs, valid until the next run.
  const std::vector<Tensor>& run(const data::Batch& batch);

  /// Sets the loss and the metrics in `logs` to their values over the tallied batches.
  void read(const nn::Tally& tally, Logs& logs) const;
  std::vector<std::string> log_names() const;

  /// Runs every batch of an Evaluate pass.
  Logs evaluate(ProgressBar& bar);

 private:
  nn::Mode mode_;
  data::LoaderOptions options_;
  Dataset dataset_;
  data::Layout layout_;
  nn::Step step_;
  std::unique_ptr<data::Loader> loader_;
  std::unique_ptr<backend::Program> program_;
  std::vector<Tensor> arguments_;
};

}  // namespace tahr::train
