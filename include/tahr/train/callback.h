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
  /// Its weights and scalars may be changed: the next step uses them, with no recompiling.
  virtual Model& model() = 0;

  virtual int64_t epoch() const = 0;  ///< From 0.
  virtual int64_t batch() const = 0;  ///< The step's place in its epoch, from 0.
  virtual int64_t steps() const = 0;  ///< Finished since fit() was called.
  virtual int64_t steps_per_epoch() const = 0;

  /// The names in a step's logs.
  virtual const std::vector<std::string>& batch_log_names() const = 0;

  /// The names in an epoch's logs, with those that the callbacks before this one add.
  virtual const std::vector<std::string>& epoch_log_names() const = 0;

  /// Takes no further step. An epoch that has taken any is validated and reported as usual.
  virtual void stop() = 0;

 protected:
  ~Training() = default;
};

/// Derive from this to take part in a run. Callbacks are called in the order given. An exception
/// from one ends the run and leaves fit() as it is.
class Callback {
 public:
  virtual ~Callback() = default;

  /// Called for all callbacks before any begins. Throw if this one could not do its work.
  virtual void check(Training& /*training*/) {}

  /// The names that on_epoch_end() adds to the logs, so that later callbacks may monitor them.
  virtual std::vector<std::string> added_logs() const { return {}; }

  virtual void on_train_begin(Training& /*training*/) {}
  virtual void on_epoch_begin(Training& /*training*/) {}
  virtual void on_train_batch_begin(Training& /*training*/) {}

  /// `logs` holds the means over the epoch so far.
  virtual void on_train_batch_end(Training& /*training*/, const Logs& /*logs*/) {}

  /// What is added to `epoch.logs` reaches later callbacks and the History.
  virtual void on_epoch_end(Training& /*training*/, Epoch& /*epoch*/) {}
  virtual void on_train_end(Training& /*training*/) {}
};

using CallbackPtr = std::shared_ptr<Callback>;

}  // namespace tahr
