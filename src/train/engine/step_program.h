#pragma once

#include <tahr/train/history.h>

#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "nn/step/step_graph.h"
#include "strategy/strategy.h"

namespace tahr::train {

/// One step of a model's layers, or of a tape, for one shape of rows. A Stepper or a Scorer
/// compiles it, and it can then serve any number of runs.
class StepProgram {
 public:
  /// Both constructors throw InputError if the rows do not fit.
  StepProgram(Model model, nn::Mode mode, nn::BatchLayout layout);
  StepProgram(std::shared_ptr<const nn::Tape> tape, nn::Mode mode, int64_t batch_size);

  nn::Mode mode() const { return mode_; }
  const nn::Tape* tape() const { return tape_.get(); }
  const nn::BatchLayout& layout() const { return layout_; }

  /// The step's graph, as a single replica runs it. A tape's graph has no gradients.
  const nn::StepGraph& step() const { return step_; }

  /// The number of outputs that are handed back as they are. They follow the sums for a Tally.
  size_t exposed_count() const;

  /// The loss and the metrics over the tallied batches, in float32 as Keras's are. A tape's logs
  /// have no names, and can only be read in order.
  Logs read(const nn::Tally& tally) const;
  nn::Logs read_in_order(const nn::Tally& tally) const;
  std::vector<std::string> log_names() const;

  /// Whether another batch size gives other logs, beyond rounding.
  bool depends_on_batch_size() const;

  /// A checksum of the step's ops, shapes and constants. Names do not count.
  uint32_t checksum() const;

  std::shared_ptr<backend::Backend> backend;  ///< Outlives the compiled programs below.
  std::unique_ptr<strategy::Strategy> trainer;
  std::unique_ptr<backend::Program> scorer;

 private:
  Model model_;
  nn::Mode mode_;
  std::shared_ptr<const nn::Tape> tape_;
  nn::BatchLayout layout_;
  nn::StepGraph step_;
};

using StepProgramPtr = std::shared_ptr<StepProgram>;

}  // namespace tahr::train
