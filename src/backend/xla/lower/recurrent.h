#pragma once

#include <memory>

#include "backend/xla/lower/lower.h"
#include "backend/xla/lower/recurrent_weights.h"

namespace tahr::backend::xla {

/// One way to run a recurrent layer.
class RecurrentLowering {
 public:
  virtual ~RecurrentLowering() = default;

  struct Forward {
    hlo::Arrays outputs;  ///< The sequence, then the last states.
    hlo::Arrays history;  ///< What backward() needs, if asked for.
  };

  virtual Forward forward(bool remembers) const = 0;

  struct Backward {
    hlo::Arrays outputs;  ///< The gradient of each input that has one.
    hlo::Array table;     ///< The first gradient summed by token, if asked for.
  };

  /// `given` has the gradient of each of the node's outputs, or an empty array.
  virtual Backward backward(const hlo::Arrays& history, const hlo::Arrays& given,
                            bool sums_by_token) const = 0;
};

/// For any device and size.
std::unique_ptr<RecurrentLowering> lower_as_loops(RecurrentInputs inputs,
                                                  hlo::Arithmetic arithmetic, const Target& target);

/// For NVIDIA's GPUs, and only if the layer fits_ptx_kernels().
std::unique_ptr<RecurrentLowering> lower_as_ptx_kernels(RecurrentInputs inputs,
                                                        hlo::Arithmetic arithmetic);
bool fits_ptx_kernels(const RecurrentInputs& inputs);

}  // namespace tahr::backend::xla
