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
  Config wrapper;  ///< Its entry in the file. Null if there was none.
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
  std::string file;        ///< Where it was read from, for messages.
  bool untrained = false;  ///< That file held only the architecture.

  /// How the old settings of that file were understood, for its user to be told.
  std::vector<std::string> notes;

  /// All of them, in Keras's order. Those that have no values yet are drawn from the seed.
  std::vector<Weight*> drawn_weights();

  /// Adds to `problems` what is wrong with them.
  std::vector<Objective> read_objectives(Problems& problems) const;

  /// Says why the file's optimizer could not be read, if so.
  void check_optimizer(Problems& problems) const;
};

/// Throws InputError if the weights would not fit in memory. None is allocated yet.
Model make_model(std::shared_ptr<Network> network);

}  // namespace tahr::nn
