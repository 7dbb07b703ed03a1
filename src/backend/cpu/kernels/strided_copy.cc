#include "backend/cpu/kernels/strided_copy.h"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/strided_copy.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {

// Runs such as a pixel's channels are too short to be worth a call of memcpy.
void copy_runs(StridedCopy::Axis axis, int64_t length, const float* from, float* to) {
  for (int64_t i = 0; i < axis.length; ++i, from += axis.from, to += axis.to)
    copy(from, length, to);
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {

HWY_EXPORT(copy_runs);

StridedCopy::StridedCopy(const std::vector<Axis>& axes) {
  for (const Axis& axis : axes) {
    if (axis.length == 1) continue;
    if (!axes_.empty() && axes_.back().from == axis.from * axis.length &&
        axes_.back().to == axis.to * axis.length) {
      axes_.back() = {axes_.back().length * axis.length, axis.from, axis.to};
    } else {
      axes_.push_back(axis);
    }
  }
  if (axes_.empty()) axes_.push_back({1, 1, 1});
}

void StridedCopy::run(size_t depth, const float* from, float* to) const {
  const Axis axis = axes_[depth];
  constexpr int64_t kShortRun = 256;
  const Axis inner = axes_.back();
  if (depth + 2 == axes_.size() && inner.from == 1 && inner.to == 1 && inner.length <= kShortRun) {
    HWY_DYNAMIC_DISPATCH(copy_runs)(axis, inner.length, from, to);
  } else if (depth + 1 < axes_.size()) {
    for (int64_t i = 0; i < axis.length; ++i)
      run(depth + 1, from + i * axis.from, to + i * axis.to);
  } else if (axis.from == 1 && axis.to == 1) {
    std::memcpy(to, from, axis.length * sizeof(float));
  } else {
    for (int64_t i = 0; i < axis.length; ++i) {
      std::memcpy(to + i * axis.to, from + i * axis.from, sizeof(float));
    }
  }
}

}  // namespace tahr::backend::cpu
#endif
