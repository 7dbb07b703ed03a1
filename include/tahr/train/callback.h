#pragma once

#include <tahr/nn/model.h>
#include <tahr/train/history.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace tahr {

/// A call of fit() in progress, as its callbacks see it.
class Training {
 public:
  /// The model's weights and scalars may be changed: the next step uses them, with no recompiling.
  virtual Model& model() = 0;

  virtual int64_t epoch() const = 0;  ///< From 0.
  virtual int64_t batch() const = 0;  ///< The step's place in its epoch, from 0.
  virtual int64_t steps() const = 0;  ///< Finished since fit() was called.
  virtual int64_t steps_per_epoch() const = 0;

  /// The names in a step's logs.
  virtual const std::vector<std::string>& batch_log_names() const = 0;

  /// The names in an epoch's logs, with those that the callbacks before this one add.
  virtual const std::vector<std::string>& epoch_log_names() const = 0;

  /// Takes no further step, on any process. An epoch that has taken any is validated and reported
  /// as usual.
  virtual void stop() = 0;

  virtual int64_t replicas() const { return 1; }

  /// What scaling and warm-up multiplied the model's learning rate by in the last step.
  virtual double rate_factor() const { return 1; }
  virtual bool is_warming_up() const { return false; }

  /// Where replicas have weights of their own, the model holds their mean as of the last epoch's
  /// end. This call brings that mean up to date between steps. Every process must call it at the
  /// same step.
  virtual void average_weights() {}

  /// Saves the run at the next chance, if it has checkpoints.
  virtual void request_checkpoint() {}

 protected:
  ~Training() = default;
};

/// What a checkpoint keeps of a callback.
struct CallbackState {
  Config values;  ///< Null only, and always, for a callback that keeps nothing.
  std::vector<Tensor> tensors;
};

/// Derive from this to take part in a run. Callbacks are called in the order given, on every
/// process; what a callback logs, decides or changes in the model on any process holds for all. A
/// callback's exception ends the run and propagates unchanged from fit().
class Callback {
 public:
  virtual ~Callback() = default;

  /// Called for all callbacks before any begins. Throw if this callback could not do its work.
  virtual void check(Training& /*training*/) {}

  /// The names that on_epoch_end() adds to the logs, so that later callbacks may monitor them.
  virtual std::vector<std::string> added_logs() const { return {}; }

  virtual void on_train_begin(Training& /*training*/) {}
  virtual void on_epoch_begin(Training& /*training*/) {}
  virtual void on_train_batch_begin(Training& /*training*/) {}

  /// `logs` holds the means over the epoch so far.
  virtual void on_train_batch_end(Training& /*training*/, const Logs& /*logs*/) {
    overrides_batch_end_ = false;
  }

  /// An accelerator runs a few steps ahead of their logs, unless a callback needs them at this
  /// step's end. A callback that overrides on_train_batch_end() does, unless it says otherwise
  /// here.
  virtual bool needs_batch_logs() const { return overrides_batch_end_; }

  /// What is added to `epoch.logs` reaches later callbacks and the History.
  virtual void on_epoch_end(Training& /*training*/, Epoch& /*epoch*/) {}
  virtual void on_train_end(Training& /*training*/) {}

  /// A resumed run calls on_train_begin() and then load_state(), with what process 0 saved. It does
  /// not begin an epoch again that it stopped within.
  virtual CallbackState save_state() const { return {}; }
  virtual void load_state(Training& /*training*/, const CallbackState& /*state*/) {}

 private:
  bool overrides_batch_end_ = true;
};

using CallbackPtr = std::shared_ptr<Callback>;

}  // namespace tahr
