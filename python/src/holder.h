#pragma once

#include "nn/model/model_impl.h"
#include "nn/tape/tape.h"

namespace tahr::python {

/// A live model's weights and optimizer.
struct Holder {
  Model model = nn::make_weight_holder();

  nn::Optimizer& optimizer() const { return *model.impl().optimizer; }
  std::vector<nn::Weight*> trainable() const { return model.impl().network->trainable_weights(); }
};

}  // namespace tahr::python
