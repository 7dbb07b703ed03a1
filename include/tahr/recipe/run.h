#pragma once

#include <tahr/nn/model.h>
#include <tahr/recipe/recipe.h>
#include <tahr/train/callback.h>
#include <tahr/train/class_report.h>
#include <tahr/train/history.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

// The commands of the command line, one function each. All throw InputError, before they write
// anything, if the recipe, a file that it names or an output's path is wrong. Under a launcher
// every process calls them, and process 0 alone writes.

namespace tahr {

struct RunOptions {
  std::string run_dir;  ///< By default runs/NAME-TIME. A folder that holds a run is refused.
  int threads = 0;      ///< 0 for all that the process may use.
  bool verbose = true;  ///< Shows progress on standard error.

  /// Called after the recipe's own callbacks.
  std::vector<CallbackPtr> callbacks;

  /// Gets what `--json` prints, as it happens: a map with an "event".
  /// It is called on process 0 only.
  std::function<void(const Config& event)> on_event;

  /// For run(): goes on from the newest whole checkpoint in `run_dir`, or starts if it has none.
  bool resume = false;
  std::optional<int64_t> checkpoint_every;  ///< In steps; see CheckpointOptions.
  std::optional<double> time_limit;         ///< In seconds, from the call.
  double timeout = 300;                     ///< The seconds to wait for a silent process.
  std::string device = "cpu";               ///< As in FitOptions.

  /// For run() and bench(): writes trace.json and profile.sqlite to the run folder.
  bool profile = false;
};

/// One line of valid JSON, without its newline. A number that is not finite becomes null.
std::string json_line(const Config& event);

struct RunResult {
  Model model;  ///< Only the first process has the optimizer's state for large tables.
  History history;
  std::optional<Logs> test;  ///< If the data has a test part.
  std::string run_dir;
};

/// Trains, saves and exports the model, and evaluates the data's test part. If the history says
/// that it was interrupted, it has saved a checkpoint instead.
RunResult run(const Recipe& recipe, const RunOptions& options = {});

/// Trains `repeats` times, each from the same weights, and returns the seconds that each took.
/// The run folder is left as the last repeat's.
std::vector<double> bench(const Recipe& recipe, int64_t repeats, const RunOptions& options = {});

/// evaluate(), class_report(), predict() and predict_text() apply the preprocessing that was saved
/// with the model.
Logs evaluate(const Recipe& recipe, const RunOptions& options = {});

/// Evaluates, and then scores each class.
ClassReport class_report(const Recipe& recipe, const RunOptions& options = {});

struct Predictions {
  Model model;
  std::vector<Tensor> outputs;
  Dataset rows;  ///< The rows that were predicted.
};

/// Predicts for the recipe's data, and saves the predictions if `output` is not empty.
Predictions predict(const Recipe& recipe, const std::string& output = {},
                    const RunOptions& options = {});

/// As predict(), for `texts` in place of the recipe's data.
Predictions predict_text(const Recipe& recipe, const std::vector<std::string>& texts,
                         const std::string& output = {}, const RunOptions& options = {});

/// The table of layers, the compile options, and what in them is not supported.
/// `with_plan` adds the kernels and memory chosen at the recipe's batch size.
std::string summarize(const Recipe& recipe, bool with_plan = false, const RunOptions& options = {});

}  // namespace tahr
