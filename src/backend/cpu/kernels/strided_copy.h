#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tahr::backend::cpu {

/// A copy of four-byte elements between two strided views: a transposition, broadcast, slice or
/// reversal.
class StridedCopy {
 public:
  struct Axis {
    int64_t length;
    int64_t from;  ///< The strides.
    int64_t to;
  };

  /// Outermost axis first.
  explicit StridedCopy(const std::vector<Axis>& axes);

  void run(const float* from, float* to) const { run(0, from, to); }

 private:
  void run(size_t depth, const float* from, float* to) const;

  std::vector<Axis> axes_;
};

}  // namespace tahr::backend::cpu
