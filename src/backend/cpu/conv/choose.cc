#include "backend/cpu/conv/conv.h"
#include "backend/cpu/kernels/isa.h"
#include "core/switches.h"

namespace tahr::backend::cpu {

ConvKernelPtr choose_dense_conv(const ConvJob& job) {
  const ConvKernelPtr winograd = enabled("winograd") ? make_winograd_conv(job) : nullptr;
  if (!enabled("direct")) return winograd ? winograd : make_onednn_conv(job);
  // Where Highway has no vectors for this processor, oneDNN may.
  if (current_isa().name == "portable") return make_onednn_conv(job);

  const auto cost = [&](const ConvKernelPtr& kernel) {
    return kernel->needs().cycles * static_cast<double>(job.images) + kernel->needs().batch_cycles;
  };
  const ConvKernelPtr direct = make_direct_conv(job);
  return winograd && cost(winograd) < cost(direct) ? winograd : direct;
}

}  // namespace tahr::backend::cpu
