#pragma once

#include <tahr/train/fit.h>

#include <deque>
#include <memory>
#include <optional>

#include "train/checkpoints/checkpoint.h"
#include "train/engine/scorer.h"
#include "train/engine/step_feed.h"
#include "train/reporting/progress.h"

namespace tahr::train {

/// Whether request_stop() has been called since a run last obeyed it.
bool is_stop_requested();
void clear_stop_request();

/// One call of fit(). Every process runs one, and they take each decision together.
class Loop final : public Training {
 public:
  /// `options` are resolved, and must outlive it.
  Loop(Model& model, const Dataset& rows, const Dataset& validation, const FitOptions& options,
       std::optional<CheckpointData> resumed, std::unique_ptr<backend::Backend> backend);

  History run();

  Model& model() override { return model_; }
  int64_t epoch() const override { return state_.epoch; }
  int64_t batch() const override { return state_.batch; }
  int64_t steps() const override { return state_.steps; }
  int64_t steps_per_epoch() const override;
  const std::vector<std::string>& batch_log_names() const override { return batch_log_names_; }
  const std::vector<std::string>& epoch_log_names() const override { return epoch_log_names_; }
  void stop() override { state_.stopped = true; }
  int64_t replicas() const override { return *options_.distribute.replicas; }
  double rate_factor() const override { return rate_factor_; }
  bool is_warming_up() const override;
  void average_weights() override;
  void request_checkpoint() override { wants_checkpoint_ = true; }

 private:
  /// A batch that a device may still be working on.
  struct Untallied {
    backend::Pending sums;
    int64_t rows = 0;
    int64_t step = 0;  // In its epoch, from 1.
    bool ends_step = true;
  };

  template <typename... Parameters, typename... Arguments>
  void notify(void (Callback::*hook)(Training&, Parameters...), Arguments&... arguments) {
    for (const CallbackPtr& callback : options_.callbacks) (*callback.*hook)(*this, arguments...);
  }

  // Setting out: loop_setup.cc.
  void check_identity(const Dataset& rows, const Dataset& validation);
  void begin();

  // The steps: loop.cc.
  int64_t steps_left() const;
  int64_t end_epoch() const;
  bool is_finished() const;
  void run_epoch();
  void step_together(ProgressBar& bar);
  void step_apart(int64_t end_batch, ProgressBar& bar);
  double epochs_at(int64_t batch) const;
  backend::Pending learn(const strategy::Shares& shares);
  void tally_all_but(size_t batches);
  void catch_up();
  Logs read_logs(const nn::Tally& tally) const;
  void check_loss(const Logs& logs, std::string_view name, int64_t step) const;
  void close_epoch(ProgressBar& bar);

  // Deciding together, and saving: loop_agreement.cc.
  bool is_out_of_time() const;
  bool is_checkpoint_overdue(double seconds) const;
  void agree(double seconds_between_checkpoints);
  void agree_on_logs(Logs& logs);
  void save_checkpoint();
  RunParts parts();

  Stopwatch clock_;
  Model& model_;
  const FitOptions& options_;
  collective::Group& group_;
  std::optional<CheckpointData> resumed_;
  int threads_;
  std::unique_ptr<backend::Backend> backend_;
  BoundDataset training_;
  std::optional<BoundDataset> validation_;
  ModelState model_state_;
  StepFeed feed_;
  std::unique_ptr<strategy::Strategy> strategy_;
  std::optional<Scorer> validator_;
  std::vector<std::string> batch_log_names_;
  std::vector<std::string> epoch_log_names_;
  Config identity_;

  LoopState state_;
  std::deque<Untallied> untallied_;
  Logs batch_logs_;  // As of the last step that is tallied.
  int64_t end_epoch_ = 0;
  double rate_factor_ = 1;
  double share_seconds_ = 0;  // How long this process takes over one share, if it steps apart.
  bool is_apart_ = false;
  bool is_interrupted_ = false;
  bool wants_checkpoint_ = false;
  bool is_saved_ = true;
  Stopwatch since_saving_;
};

}  // namespace tahr::train
