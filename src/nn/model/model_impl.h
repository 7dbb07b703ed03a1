#pragma once

#include <tahr/nn/model.h>

#include <memory>
#include <string>
#include <vector>

#include "nn/model/network.h"
#include "nn/model/objectives.h"
#include "nn/optimizers/optimizer.h"

namespace tahr::nn {

/// A file's LossScaleOptimizer. Float32 needs none, so it is only kept to be written back.
struct LossScaling {
  Config wrapper;  ///< The wrapper's entry in the file. Null if there was none.
  float scale = 0x1p15F;
};

struct ModelImpl {
  std::shared_ptr<Network> network;
  std::string name;
  uint64_t seed = 0;
  Config preprocessing;

  ObjectiveSettings objectives;
  std::shared_ptr<Optimizer> optimizer;
  Config unsupported_optimizer;  ///< A file's, kept to be reported and written back.
  LossScaling loss_scaling;
  std::string file;        ///< The file that the model was read from, for messages.
  bool untrained = false;  ///< The file held only the architecture.

  /// Notes for the user on how the file's old settings were understood.
  std::vector<std::string> notes;

  /// All the weights, in Keras's order. Any that has no values yet is drawn from the seed.
  std::vector<Weight*> drawn_weights();

  /// Reads the losses and metrics, and adds what is wrong with them to `problems`.
  std::vector<Objective> read_objectives(Problems& problems) const;

  /// If the file's optimizer could not be read, adds the reason to `problems`.
  void check_optimizer(Problems& problems) const;
};

/// Throws InputError if the weights would not fit in memory. None is allocated yet.
Model make_model(std::shared_ptr<Network> network);

}  // namespace tahr::nn
