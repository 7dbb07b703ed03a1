#pragma once

#include <tahr/data/dataset.h>
#include <tahr/nn/model.h>
#include <tahr/train/callback.h>
#include <tahr/train/history.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace tahr {

struct FitOptions {
  /// The index at which to stop, as in Keras. By default one epoch, or as many as max_steps takes.
  std::optional<int64_t> epochs;
  int64_t batch_size = 32;

  /// Holds out this share of the rows, from the end. Give this or validation_data, not both.
  double validation_split = 0;
  Dataset validation_data;

  std::vector<CallbackPtr> callbacks;
  bool shuffle = true;
  uint64_t seed = 0;  ///< Of shuffling and dropout.

  /// Stops after this many steps, also in mid-epoch.
  std::optional<int64_t> max_steps;

  /// Each epoch goes on where the last one stopped, and the data starts over when it runs out.
  std::optional<int64_t> steps_per_epoch;
  int64_t initial_epoch = 0;

  int threads = 0;      ///< 0 for all that the process may use. Changes no result.
  bool verbose = true;  ///< Shows progress on standard error.
};

/// Trains on from the model's present weights and optimizer state. Throws InputError, before any
/// step, for bad data or options, and Error if the loss stops being finite.
History fit(Model& model, const Dataset& data, const FitOptions& options = {});

struct InferenceOptions {
  /// Changes speed and memory, and results only by rounding. By default 32 to 256, by the size of a
  /// row.
  std::optional<int64_t> batch_size;
  int threads = 0;
  bool verbose = true;  ///< Shows a bar if standard error is a terminal.
};

/// The loss and the metrics over all rows.
Logs evaluate(const Model& model, const Dataset& data, const InferenceOptions& options = {});

/// One float32 tensor for each of the model's outputs. The data needs no targets.
std::vector<Tensor> predict(const Model& model, const Dataset& data,
                            const InferenceOptions& options = {});

}  // namespace tahr
