#pragma once

#include <tahr/recipe/run.h>

#include <filesystem>
#include <optional>
#include <string>

#include "recipe/report/report_page.h"
#include "train/reporting/progress.h"

namespace tahr::recipe {

/// A recipe that repeats the run from any folder, with the defaults written out.
std::string resolved_recipe(const Config& settings, const Model& model, int64_t replicas);

/// Keeps a run's resolved recipe, history and report in its folder, and passes on its events.
/// On any process but the first it does nothing.
class Recorder : public Callback {
 public:
  /// Gives the text of resolved.yaml.
  using Describe = std::function<std::string(Training&)>;

  Recorder(Describe describe, std::filesystem::path folder, const RunOptions& options,
           std::optional<int64_t> repeat);

  void on_train_begin(Training& training) override;
  void on_train_batch_begin(Training& /*training*/) override { has_trained_ = true; }
  void on_epoch_end(Training& training, Epoch& epoch) override;

  CallbackState save_state() const override;
  void load_state(Training& training, const CallbackState& state) override;

  /// For a run that Keras trains, whose history has no epochs.
  void begin_without_training();

  /// Sets the epochs of an earlier start, which stay unless they are trained again.
  void set_earlier_epochs(Config::List epochs) { epochs_ = std::move(epochs); }

  bool has_trained() const { return has_trained_; }

  /// Whether the folder's run had finished, with its model saved, after exactly `steps` steps.
  bool had_finished_at(int64_t steps) const { return finished_at_ == steps; }

  /// Whether the run had finished before this call, which has taken no step since.
  bool was_finished_before() const { return was_finished_before_; }
  bool has_exported(const std::string& format, const std::string& to) const;

  void record_finish(int64_t steps);
  void record_export(const std::string& format, const std::string& to, const std::string& place);
  void record_test(const Config& event);

  /// save_history() and save_report() do nothing before training has begun, and their failure is
  /// only a warning.
  void save_history();

  /// Saves the report, from `content` and what the recorder has recorded.
  void save_report(ReportContent content) const;

 private:
  Config history() const;

  Describe describe_;
  std::filesystem::path folder_;
  const RunOptions& options_;
  std::optional<int64_t> repeat_;
  bool begun_ = false;
  bool has_trained_ = false;
  bool history_fails_ = false;
  Config::List epochs_;
  Config::List finished_epochs_;  ///< As first recorded, before a resume closed the last again.
  Config test_;
  Config::List exports_;
  std::string resolved_;
  int64_t replicas_ = 1;
  bool was_finished_before_ = false;
  std::optional<int64_t> finished_at_;
  train::Stopwatch since_saving_;
};

}  // namespace tahr::recipe
