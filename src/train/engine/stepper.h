#pragma once

#include <tahr/train/fit.h>

#include <cmath>
#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "train/checkpoints/checkpoint.h"
#include "train/divergence/finite_guard.h"
#include "train/engine/scorer.h"
#include "train/engine/step_feed.h"
#include "train/reporting/progress.h"

namespace tahr::train {

/// Throws InputError for an option that is out of range, and sets how long to wait for a silent
/// process.
void accept_options(const FitOptions& options);

/// The options that only a live Keras model needs.
struct LiveOptions {
  bool is_sharded = false;  ///< Each process has rows of its own, and a batch is one process's.
  bool allows_nan = false;  ///< A callback handles a loss that is not finite.
};

/// One run of training, of a model's layers or of a tape: its steps, what its processes decide
/// together, and its checkpoints. Its caller brings the data and counts the epochs:
///
///     set_epoch_length(), identify(), compile(), begin();
///     while (has_epoch_left()) begin_epoch(), train()..., sum_up_epoch(), end_epoch();
///     finish();
///
/// Every process must make the same calls.
class Stepper final : public Training {
 public:
  /// The outputs that a tape exposes for one batch, whose first `rows` rows count.
  struct Exposed {
    int64_t rows = 0;
    std::vector<Tensor> values;
  };

  using AfterStep = std::function<void(int64_t batch, const Logs& logs)>;

  /// Reads the checkpoint to resume from. `options` must have passed accept_options().
  Stepper(Model model, FitOptions options, std::shared_ptr<backend::Backend> backend,
          LiveOptions live = {});

  // Setting up: stepper_setup.cc.

  /// The options, completed from the processes, the devices and the checkpoint.
  const FitOptions& options() const { return options_; }

  /// Sets the number of steps in an epoch, if that is known.
  void set_epoch_length(std::optional<int64_t> steps);
  int64_t planned_steps() const;

  /// Whether identify() reads its argument.
  bool needs_identity() const { return group_.size() > 1 || !options_.checkpoints.folder.empty(); }

  /// Throws InputError unless the other processes, and the checkpoint, have the same identity.
  /// Then gives every process the first one's weights and optimizer state.
  void identify(Config identity);

  void compile(StepProgram& program);

  /// The callbacks' states in the checkpoint to resume from. Available until begin().
  std::vector<CallbackState> saved_callbacks() const;

  /// Calls the callbacks, and restores the checkpoint. `first` is compiled.
  void begin(StepProgramPtr first, const std::vector<std::string>& validation_logs);

  /// Goes on with other weights or another optimizer, for which `first` is yet to be compiled.
  void replace_model(Model model, StepProgramPtr first, Config identity);

  // The epochs and their steps: stepper.cc.

  bool has_epoch_left() const;
  int64_t end_epoch_index() const { return end_epoch_; }

  /// The steps of this epoch, limited by max_steps.
  int64_t steps_in_epoch() const;

  /// Does nothing within an epoch that is resumed.
  void begin_epoch();

  /// Takes steps until the epoch has `end_batch`, or the run is stopped, interrupted or paused.
  void train(StepFeed& feed, int64_t end_batch, const AfterStep& after_step = {});

  /// Waits for the epoch's steps. The model then holds the mean of the replicas' weights.
  Epoch sum_up_epoch();

  /// Takes the epoch with its validation's logs, and returns it with the callbacks' too.
  const Epoch& end_epoch(Epoch epoch);

  /// With `averages_weights`, an optimizer's moving averages replace the weights.
  History finish(bool averages_weights = true);

  /// Resets this epoch's counts, but keeps the weights that its steps have trained.
  void restart_epoch();
  void skip_to_epoch(int64_t epoch);

  bool is_stopped() const { return state_.stopped; }
  bool is_interrupted() const { return is_interrupted_; }

  /// Has train() return on every process, and take no step before replace_model().
  void pause() { is_paused_ = true; }
  bool is_paused() const { return is_paused_; }

  /// This epoch's tally. In a callback, it covers the step just taken only if some callback
  /// needs_batch_logs().
  nn::Tally& tally() { return state_.tally; }
  nn::Logs strategy_logs() const { return program_->trainer->logs(); }

  /// The exposed outputs of the batches that were tallied since the last call.
  std::vector<Exposed> take_exposed() { return std::exchange(exposed_, {}); }

  // Deciding together, and saving: stepper_agreement.cc.

  /// If any process requests a stop or a checkpoint, all comply. What only some have changed in the
  /// model is taken from the first of them.
  void agree() { agree(INFINITY); }

  Model& model() override { return model_; }
  int64_t epoch() const override { return state_.epoch; }
  int64_t batch() const override { return state_.batch; }
  int64_t steps() const override { return state_.steps; }
  int64_t steps_per_epoch() const override { return epoch_length_; }
  const std::vector<std::string>& batch_log_names() const override { return batch_log_names_; }
  const std::vector<std::string>& epoch_log_names() const override { return epoch_log_names_; }
  void stop() override { state_.stopped = true; }
  int64_t replicas() const override { return *options_.distribute.replicas; }
  double rate_factor() const override { return rate_factor_; }
  bool is_warming_up() const override;
  void average_weights() override;
  void request_checkpoint() override { wants_checkpoint_ = true; }

 private:
  static constexpr double kSecondsBetweenEpochCheckpoints = 30;
  static constexpr double kSecondsBetweenStepCheckpoints = 600;
  static constexpr int64_t kEndless = INT64_MAX / 2;

  /// A batch that a device may still be working on.
  struct Untallied {
    backend::Pending outputs;
    int64_t rows = 0;
    int64_t step = 0;  // In its epoch, from 1.
    bool ends_step = true;
  };

  /// While the processes step asynchronously, each tallies its own shares.
  struct Apart {
    nn::Tally before;
    nn::Tally own;
  };

  template <typename... Parameters, typename... Arguments>
  void notify(void (Callback::*hook)(Training&, Parameters...), Arguments&... arguments) {
    for (const CallbackPtr& callback : options_.callbacks) (*callback.*hook)(*this, arguments...);
  }

  void guard_weights();
  int64_t steps_left() const;
  bool is_finished() const;
  void step_together(StepFeed& feed, const AfterStep& after_step);
  double epochs_at(int64_t batch) const;
  backend::Pending learn(const strategy::Shares& shares);
  void tally_all_but(size_t batches);
  void catch_up();
  Logs read_logs() const;

  // The strategy pair: stepper_apart.cc.
  void step_apart(StepFeed& feed, int64_t end_batch, const AfterStep& after_step);
  bool must_meet() const;
  void learn_share(StepFeed& feed, int64_t step, const AfterStep& after_step);
  void come_together();

  bool is_out_of_time() const;
  bool is_checkpoint_overdue(double seconds) const;
  void agree(double seconds_between_checkpoints);
  void agree_on_logs(Logs& logs);
  void save_checkpoint();
  RunParts parts();

  Stopwatch clock_;
  Model model_;
  FitOptions options_;
  LiveOptions live_;
  collective::Group& group_;
  std::shared_ptr<backend::Backend> backend_;
  collective::ReductionPool buckets_;
  std::optional<CheckpointData> resumed_;
  std::optional<ModelState> model_state_;
  std::optional<FiniteGuard> guard_;
  StepProgramPtr program_;  // The program that ran last.
  std::vector<std::string> batch_log_names_;
  std::vector<std::string> epoch_log_names_;
  Config identity_;

  LoopState state_;
  std::deque<Untallied> untallied_;
  std::vector<Exposed> exposed_;
  Logs batch_logs_;  // As of the last step that is tallied.
  int64_t epoch_length_ = kEndless;
  int64_t end_epoch_ = 0;
  double rate_factor_ = 1;
  std::optional<Apart> apart_;
  double share_seconds_ = 0;  // How long this process takes over one share, if it steps apart.
  bool is_interrupted_ = false;
  bool is_paused_ = false;
  bool wants_checkpoint_ = false;
  bool is_saved_ = true;
  Stopwatch since_saving_;
};

}  // namespace tahr::train
