#pragma once

#include <vector>

#include "backend/cpu/conv/conv.h"

namespace tahr::backend::cpu {

/// A convolution whose filter is too large to pass over for each tile of a batch: one product for
/// each tap, of all the pixels for which it is not on padding, cut into tasks by channels. The job
/// is the forward pass or one gradient. The filter is read where it is, as ConvWork::packed, and
/// its gradient is written to ConvWork::sums.
class TapProducts {
 public:
  /// The cycles for the whole batch. Infinite if the job does not suit this kernel.
  static double cycles_for(const ConvJob& job);

  explicit TapProducts(const ConvJob& job);

  int64_t tasks() const;
  static int64_t scratch();
  void run(int64_t task, const ConvWork& work) const;

 private:
  /// The pixels that one tap joins, image by image, as offsets in x and in y.
  struct Tap {
    std::vector<int32_t> inputs;
    std::vector<int32_t> outputs;
  };

  int64_t columns() const;
  void spread(int64_t task, const ConvWork& work) const;
  void correlate(int64_t task, const ConvWork& work) const;

  ConvJob job_;
  int64_t task_images_;
  std::vector<Tap> taps_;
};

}  // namespace tahr::backend::cpu
