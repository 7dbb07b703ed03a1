#pragma once

#include <vector>

#include "nn/layer_impl.h"

namespace tahr::nn {

struct CallOrder {
  std::vector<const Call*> calls;  ///< Each call comes after its inputs.
  std::vector<LayerPtr> layers;
};

/// The calls and layers that lead to `outputs`, and the `inputs` that lead nowhere, in the order
/// that Keras gives them. Its weights files name a layer only by its class and its place.
CallOrder order_calls(const std::vector<Symbol>& inputs, const std::vector<Symbol>& outputs);

}  // namespace tahr::nn
