#pragma once

#include <cstdint>
#include <vector>

#include "graph/attributes.h"

// The kernels of Resize, Warp and their gradients.

namespace tahr::backend::cpu {

/// Each place along an axis as a weighted sum of a few places of the source.
class Blend {
 public:
  struct Term {
    int32_t source;
    float weight;
  };

  /// Resizes an axis of length `from` to `to`.
  Blend(const graph::Resampling& resampling, int64_t from, int64_t to);

  Blend transposed() const;
  int64_t terms() const;
  const std::vector<std::vector<Term>>& places() const { return places_; }

  /// Resamples the middle axis of an array [outer, length, inner].
  void run(const float* x, int64_t outer, int64_t inner, float* y) const;

 private:
  Blend(int64_t from, int64_t to) : from_(from), places_(to) {}

  int64_t from_;
  std::vector<std::vector<Term>> places_;
};

struct ImageWarp {
  graph::Warping warping;
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;

  /// These take one image and its motion.
  void forward(const float* x, const float* motion, float* y) const;
  void backward(const float* dy, const float* motion, float* dx) const;
};

}  // namespace tahr::backend::cpu
