#pragma once

#include <tahr/train/fit.h>

#include <deque>
#include <vector>

#include "collective/shares.h"
#include "strategy/strategy.h"
#include "train/engine/bound_dataset.h"

namespace tahr::train {

/// Which rows each replica takes in each step, and their reading.
///
/// A sweep is one reading of all the rows. It is cut into steps, a step into the batches that it
/// accumulates, and a batch into one share for each replica. All of that follows from the step's
/// number, so a run can go on from any step, on any processes.
class StepFeed {
 public:
  /// `options` are resolved.
  StepFeed(BoundDataset& pass, const FitOptions& options, int threads,
           const collective::Group& group);

  int64_t steps_in_sweep() const { return (rows_ + step_rows_ - 1) / step_rows_; }

  /// `origin` is the optimizer's step count at the run's step 0.
  void set_origin(int64_t origin) { origin_ = origin; }

  /// Queues this process's shares of those steps from `first` on that it reads ahead, short of
  /// `end`.
  void request_steps(int64_t first, int64_t end);

  /// Queues one replica's share of one step: number step * replicas + replica.
  void request_share(int64_t number);

  /// The oldest in the queue, valid until the next call.
  const strategy::Shares& next();

  double seconds_waited() const { return loader_.seconds_waited(); }

 private:
  struct Request {
    std::vector<int64_t> rows;
    strategy::Shares shares;
  };

  void request(int64_t step, collective::IndexRange replicas);

  BoundDataset& pass_;
  int64_t rows_;
  int64_t batch_rows_;
  int64_t step_rows_;
  int64_t replicas_;
  collective::IndexRange own_;
  int64_t prefetch_;
  data::Loader loader_;
  int64_t origin_ = 0;
  int64_t requested_steps_ = 0;
  std::deque<Request> queue_;
  Request given_;
};

}  // namespace tahr::train
