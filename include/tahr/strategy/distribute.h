#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tahr {

/// How a batch is shared among replicas, and how they are kept together. The replicas define the
/// result; processes and threads only place the work.
struct DistributeOptions {
  /// "sync", "sma", "pair" or "adaptive"; also KungFu's "sync-sgd" and "async-sgd".
  std::string strategy = "sync";

  /// By default the number of processes or devices, and on resuming the checkpoint's.
  std::optional<int64_t> replicas;

  bool scale_learning_rate = false;  ///< Multiplies the rate by the number of replicas.
  double warmup_epochs = 0;          ///< Horovod's: from 1 / replicas of the rate up to all of it.

  // For sync.
  int64_t accumulate = 1;            ///< The batches in a step.
  std::string compression = "none";  ///< Or "float16".
  std::string reduction =
      "ordered";  ///< Or "native": MPI's own, whose bits depend on the processes.
  std::vector<std::string> monitor;  ///< "noise_scale", "variance".

  // For sma and adaptive.
  double alpha = 0.1;  ///< How far each step moves a replica towards the mean.

  /// The steps of sma before adaptive turns to sync. By default half the run's.
  std::optional<int64_t> change_step;

  /// The most devices that a process uses. By default all of its part of the machine's
  /// accelerators, but one of XLA's CPU plug-in.
  std::optional<int64_t> devices;

  /// For sync. Multiplies the mean gradient, as when Horovod sums gradients.
  double gradient_scale = 1;
};

}  // namespace tahr
