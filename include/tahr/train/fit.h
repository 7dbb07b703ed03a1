#pragma once

#include <tahr/data/dataset.h>
#include <tahr/nn/model.h>
#include <tahr/strategy/distribute.h>
#include <tahr/train/callback.h>
#include <tahr/train/history.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tahr {

/// A checkpoint is the whole run: one that is resumed ends with the same bits as an unbroken one.
struct CheckpointOptions {
  std::string folder;  ///< Empty for none. Only process 0 uses it.

  /// The steps between checkpoints. By default at an epoch's end if 30 s have passed, and every 10
  /// minutes within one. There is always one at the end.
  std::optional<int64_t> every;
  int64_t keep = 3;

  /// Goes on from the newest undamaged checkpoint, or starts if there is none. `epochs` and
  /// `max_steps` are totals, and may have grown; other changes to the maths are refused.
  bool resume = false;

  /// Whatever else must be unchanged on resuming, and the same on every process.
  Config settings;
};

struct FitOptions {
  /// The index at which to stop, as in Keras. By default one epoch, or as many as max_steps takes.
  std::optional<int64_t> epochs;
  int64_t batch_size = 32;  ///< The rows of all the replicas together.

  /// Holds out this share of the rows, from the end. Give this or validation_data, not both.
  double validation_split = 0;
  Dataset validation_data;

  std::vector<CallbackPtr> callbacks;
  bool shuffle = true;
  uint64_t seed = 0;  ///< Seeds shuffling and dropout.

  /// Stops after this many steps, also in mid-epoch.
  std::optional<int64_t> max_steps;

  /// Each epoch goes on where the last one stopped, and the data starts over when it runs out.
  std::optional<int64_t> steps_per_epoch;
  int64_t initial_epoch = 0;

  int threads = 0;      ///< 0 for all that the process may use. Changes no result.
  bool verbose = true;  ///< Shows progress on standard error.

  std::optional<int64_t> batch_size_per_replica;  ///< In place of batch_size.
  DistributeOptions distribute;
  CheckpointOptions checkpoints;

  /// The seconds after which the run is interrupted, as by request_stop().
  std::optional<double> time_limit;
  double timeout = 300;  ///< The seconds to wait for a silent process.
  int64_t prefetch = 2;  ///< The batches that are read ahead. Changes no result.

  /// Weighs the training rows, and not the validation's, by their class: "balanced", or a map by
  /// class name or number, such as Config::Map{{"0", 1}, {"1", 5}}. A class left out weighs 1.
  Config class_weight;

  /// "cpu", "cuda", "tpu", or "pjrt:" and the path of a PJRT plug-in.
  std::string device = "cpu";

  /// The precision of an accelerator's matrix products and convolutions: "float32", "tf32" or
  /// "mixed_bfloat16". By default as the layers' dtype policies say, with TF32 for float32 where
  /// the device has it.
  std::string precision;

  /// Receives warnings about arrays that the model cannot learn from. By default they go to
  /// standard error.
  std::function<void(std::string_view)> on_warning;
};

/// Interrupts the run that is in progress, or else the next, after its present step. It saves a
/// checkpoint and returns a History that says so. Safe in a signal handler.
void request_stop();

/// Trains on from the model's present weights and optimizer state. Throws InputError, before any
/// step, for bad data or options, and Error if the loss stops being finite.
History fit(Model& model, const Dataset& data, const FitOptions& options = {});

struct InferenceOptions {
  /// By default 32 to 256, by the size of a row, which changes results only by rounding. A loss
  /// that depends on how rows are batched, such as a masked one, gets Keras's 32.
  std::optional<int64_t> batch_size;
  int threads = 0;
  bool verbose = true;  ///< Shows a bar if standard error is a terminal.
  double timeout = 300;
  int64_t prefetch = 2;
  std::string device = "cpu";  ///< `device` and `precision` are as in FitOptions.
  std::string precision;
};

/// The loss and the metrics over all rows. Here and in predict(), processes share out the rows, and
/// each gets the whole result.
Logs evaluate(const Model& model, const Dataset& data, const InferenceOptions& options = {});

/// One float32 tensor for each of the model's outputs. The data needs no targets.
std::vector<Tensor> predict(const Model& model, const Dataset& data,
                            const InferenceOptions& options = {});

}  // namespace tahr
