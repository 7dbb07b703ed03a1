#include "backend/cpu/conv/conv.h"
#include "backend/cpu/kernels/isa.h"
#include "core/switches.h"

namespace tahr::backend::cpu {
namespace {

// Winograd rounds more coarsely, so it flips more ReLUs that are near zero. In a batch of few
// pixels each flip is a large share of the gradient, and the filter's transform eats much of the
// gain.
bool needs_fine_rounding(const ConvJob& job) {
  constexpr int64_t kFewPixels = 1024;
  return job.is_training && job.is_forward() &&
         job.images * job.conv.y.output * job.conv.x.output < kFewPixels;
}

}  // namespace

ConvKernelPtr choose_dense_conv(const ConvJob& job) {
  if (job.groups > 1) {
    const bool is_depthwise = job.groups == job.conv.channels && enabled("depthwise");
    return is_depthwise ? make_depthwise_conv(job) : make_grouped_conv(job);
  }
  ConvKernelPtr winograd;
  if (enabled("winograd")) {
    winograd = job.conv.x.taps == 1 ? make_winograd_1d(job) : make_winograd_conv(job);
  }
  if (!enabled("direct")) return winograd ? winograd : make_onednn_conv(job);
  // Where Highway has no vectors for this processor, oneDNN may.
  if (current_isa().name == "portable") return make_onednn_conv(job);

  const auto cost = [&](const ConvKernelPtr& kernel) {
    return kernel->needs().cycles * static_cast<double>(job.images) + kernel->needs().batch_cycles;
  };
  ConvKernelPtr direct = make_direct_conv(job);
  if (!winograd || needs_fine_rounding(job)) return direct;
  constexpr double kWorthRounding = 0.9;
  return cost(winograd) < kWorthRounding * cost(direct) ? winograd : direct;
}

}  // namespace tahr::backend::cpu
