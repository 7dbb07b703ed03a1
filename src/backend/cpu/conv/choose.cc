#include "backend/cpu/conv/conv.h"
#include "core/switches.h"

namespace tahr::backend::cpu {

ConvKernelPtr choose_dense_conv(const ConvJob& job) {
  const auto cost = [&](const ConvKernelPtr& kernel) {
    return kernel->needs().cycles * static_cast<double>(job.images) + kernel->needs().batch_cycles;
  };
  ConvKernelPtr best = make_direct_conv(job);
  const ConvKernelPtr winograd = enabled("winograd") ? make_winograd_conv(job) : nullptr;
  if (winograd && (cost(winograd) < cost(best) || !enabled("direct"))) best = winograd;
  return best;
}

}  // namespace tahr::backend::cpu
