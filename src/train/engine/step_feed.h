#pragma once

#include <tahr/train/fit.h>

#include <deque>
#include <vector>

#include "collective/shares.h"
#include "strategy/strategy.h"
#include "train/engine/bound_dataset.h"

namespace tahr::train {

struct FeedOptions {
  int64_t batch_size = 32;  ///< The rows of all the processes, or with shards of each one.
  bool shuffle = false;

  /// Whether the rows are only one step's, of a stream of batches.
  bool is_one_step = false;

  /// If each process has rows of its own, how many each has. A process that has none still needs a
  /// data set, which is not read.
  std::vector<int64_t> shard_rows;
};

/// The most rows that one of the replicas gets of a batch.
int64_t largest_share(int64_t batch_size, int64_t replicas);

/// Whether a replica must be told its rows' places in the batch, to join its outputs to the
/// others'.
bool joins_rows(const StepProgram& program, const DistributeOptions& distribute);

/// Which rows each replica takes in each step, and their reading.
///
/// A sweep is one reading of all the rows. It is cut into steps, a step into the batches that it
/// accumulates, and a batch into one share for each replica. All of that follows from the step's
/// number, so a run can go on from any step, on any processes.
class StepFeed {
 public:
  /// `run` must have its number of replicas filled in.
  StepFeed(BoundDataset rows, FeedOptions options, const FitOptions& run);

  const StepProgramPtr& program() const { return rows_.program(); }
  int64_t steps_in_sweep() const { return (batches_ + accumulate_ - 1) / accumulate_; }
  collective::IndexRange own_replicas() const { return own_; }

  /// Whether this process can read any replica's share of any step.
  bool has_every_share() const { return !options_.is_one_step && options_.shard_rows.empty(); }

  /// `origin` is the optimizer's step count at the run's step 0.
  void set_origin(int64_t origin) { origin_ = origin; }

  /// Queues this process's shares of the steps from `first` on, as far as it reads ahead, and
  /// before `end`.
  void request_steps(int64_t first, int64_t end);

  /// Queues one replica's share of one step: number step * replicas + replica.
  void request_share(int64_t number);

  /// The oldest queued shares, valid until the next call.
  const strategy::Shares& next();

  double seconds_waited() const { return loader_.seconds_waited(); }

 private:
  struct Request {
    std::vector<int64_t> rows;
    strategy::Shares shares;
    int64_t first_place = 0;
  };

  int64_t rows_in(collective::IndexRange batches, int64_t of_rows) const;
  int64_t rows_of_all(collective::IndexRange batches, size_t shards = SIZE_MAX) const;
  void request(int64_t step, collective::IndexRange replicas);

  BoundDataset rows_;
  FeedOptions options_;
  int rank_;
  int64_t own_rows_;
  int64_t batches_;
  int64_t accumulate_;
  int64_t replicas_;
  collective::IndexRange own_;
  bool tells_places_;
  int64_t prefetch_;
  data::Loader loader_;
  int64_t origin_ = 0;
  int64_t requested_steps_ = 0;
  std::deque<Request> queue_;
  Request given_;
};

}  // namespace tahr::train
