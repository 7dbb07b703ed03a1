#pragma once

#include <tahr/core/config.h>
#include <tahr/strategy/distribute.h>

#include <memory>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "collective/group.h"
#include "collective/sums/reduction_pool.h"
#include "nn/step/step_graph.h"
#include "strategy/copies.h"

namespace tahr::strategy {

/// What a strategy is made from. All of it must outlive the strategy.
struct Setting {
  const Model& model;
  nn::BatchLayout layout;     ///< Sized for the rows of the largest share.
  DistributeOptions options;  ///< Checked, with the replicas and the change step filled in.
  uint64_t seed = 0;
  collective::Group& group;
  bool shares_memory = false;
  backend::Backend& backend;
  collective::ReductionPool buckets;  ///< Shared with the run's steps for other shapes of batch.
};

/// This process's part of one batch.
struct Shares {
  std::span<const Tensor> inputs;  ///< The step graph's inputs: the replicas' rows, concatenated.
  std::span<const int64_t> rows;   ///< The row count of each local replica.
  int64_t batch_rows = 0;          ///< The rows of all the replicas.
  int64_t step_rows = 0;           ///< The rows of all the batches in the step.
  bool begins_step = true;
  bool ends_step = true;
};

/// How replicas take a training step together. Every process must make the same calls, except
/// between open() and close() of a strategy that is_asynchronous().
class Strategy {
 public:
  virtual ~Strategy() = default;

  /// Starts to learn from a batch. The outputs are the sums for a Tally: over all the replicas, or,
  /// if the strategy is asynchronous, over this process's.
  virtual backend::Pending run(const Shares& shares) = 0;

  /// Call before each step, with the number of steps that the run has taken.
  virtual void reach(int64_t /*steps*/) {}

  /// Null while the replicas share the model's own variables.
  virtual Copies* copies() { return nullptr; }

  virtual bool is_asynchronous() const { return false; }
  virtual void open() {}
  virtual void close() {}

  /// What the strategy logs, and what it needs to go on logging after a checkpoint.
  virtual nn::Logs logs() const { return {}; }
  virtual Config state() const { return {}; }
  virtual void restore(const Config& /*state*/) {}
};

/// Every process must call this function. Throws InputError if the step would not fit in memory.
std::unique_ptr<Strategy> make_strategy(const Setting& setting);

}  // namespace tahr::strategy
