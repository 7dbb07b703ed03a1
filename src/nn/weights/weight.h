#pragma once

#include <tahr/core/config.h>
#include <tahr/core/tensor.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "graph/variable.h"

namespace tahr::nn {

/// A layer declares its weights when it is built. They take no memory until a model needs them,
/// by which time their sizes have been checked, and it is known whether a file supplies them.
struct Weight {
  std::string name;
  Shape shape;
  Config initializer;
  Config regularizer;
  Config constraint;
  bool trainable = true;
  std::function<void(std::span<float>)> after_initializer;
  graph::VariablePtr variable;
  bool learned = true;  ///< Whether the weight trains when its layer does. add_weight() sets this.

  /// Keras's `variable.path`, with the names of the layers around it. Optimizers select by it.
  std::string path;
  bool decays = true;  ///< False if a live Keras optimizer excludes it from weight decay.

  /// The variable, made of zeros if there is none yet.
  graph::Variable& allocate() {
    if (!variable) {
      variable = std::make_shared<graph::Variable>(name, Tensor(DType::Float32, shape));
    }
    return *variable;
  }
};

inline int64_t count_params(const std::vector<Weight*>& weights) {
  int64_t count = 0;
  for (const Weight* weight : weights) count += element_count(weight->shape);
  return count;
}

}  // namespace tahr::nn
