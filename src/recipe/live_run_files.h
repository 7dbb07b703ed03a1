#pragma once

#include <tahr/recipe/run.h>
#include <tahr/train/fit.h>

#include <memory>
#include <optional>
#include <string>

#include "recipe/profile/profiler.h"
#include "recipe/recorder.h"
#include "recipe/run_folder.h"

namespace tahr::recipe {

inline constexpr const char* kWeightsFile = "model.weights.h5";

/// The run folder of a model that lives in Keras. Keras saves the model, and this class writes
/// everything else. Every process makes the same calls, and the first alone writes.
class LiveRunFiles {
 public:
  /// Throws InputError if the folder holds a run that is not to go on. With `is_backed_up`, Keras's
  /// BackupAndRestore goes on with an unfinished run, in place of checkpoints.
  LiveRunFiles(std::string name, RunOptions options, bool is_backed_up);

  /// Gives the run its checkpoints, and the callbacks that keep its history and its curves.
  /// `settings` are shown in resolved.yaml.
  void attach(FitOptions& options, const Config& settings);

  /// In place of attach(), if Keras is to train the model.
  void begin_without_training();

  /// Whether the folder already has the model of this finished run.
  bool has_model_of(const History& history) const;

  /// `model` is as from nn::summary_data().
  void finish(const History& history, const Config& model);

  /// Records that the run failed. Needs no other process.
  void fail(const Config& model);

  /// Lets other runs have the folder, and ends a profile that is unfinished.
  void close();

 private:
  void report(const char* outcome, const Config& model) const;

  std::string name_;
  RunOptions options_;
  bool has_checkpoints_;
  DistributeOptions distribute_;
  std::optional<Profiler> profiler_;
  std::optional<RunFolder> claim_;
  Config::List earlier_epochs_;
  std::shared_ptr<Recorder> recorder_;
};

}  // namespace tahr::recipe
