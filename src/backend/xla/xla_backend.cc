#include <algorithm>
#include <utility>

#include "backend/device.h"
#include "backend/xla/program.h"
#include "backend/xla/setup/platform.h"
#include "core/advice.h"
#include "core/fail.h"
#include "storage/environment.h"

namespace tahr::backend {
namespace xla {
namespace {

// One step runs and one is queued while the host prepares a third.
constexpr size_t kRunsAhead = 2;

std::vector<Device> choose_devices(const Platform& platform, std::optional<int64_t> wanted) {
  if (wanted > platform.machine_devices) {
    reject("distribute.devices is {}, but {} has {}; `tahr devices` lists them", *wanted,
           platform.client->plugin().file().filename().string(), platform.machine_devices);
  }
  // The CPU plug-in's devices share the cores, so more than one is only for tests.
  const int64_t own = std::ssize(platform.devices);
  const int64_t count = wanted.value_or(platform.client->platform() == "cpu" ? 1 : own);
  return {platform.devices.begin(), platform.devices.begin() + std::min(count, own)};
}

Products choose_products(const DeviceRequest& request, const Platform& platform) {
  Products products = {.is_mixed = request.precision == "mixed_bfloat16"};
  if (request.precision.empty())
    products = {.is_mixed = request.is_mixed, .unmixed = request.unmixed};
  if (request.precision == "float32") return products;
  // Off by default: no GPU has checked it.
  products.uses_cudnn_attention = products.is_mixed && platform.is_ampere_or_later &&
                                  storage::environment("TAHR_CUDNN_ATTENTION") == "1";
  // NVIDIA's libraries heed NVIDIA_TF32_OVERRIDE, but XLA's own kernels would not.
  if (platform.is_ampere_or_later && storage::environment("NVIDIA_TF32_OVERRIDE") != "0") {
    products.arithmetic = hlo::Arithmetic::Fastest;
  }
  if (platform.client->platform() == "tpu") products.arithmetic = hlo::Arithmetic::ThreePasses;
  return products;
}

class XlaBackend final : public Backend {
 public:
  XlaBackend(const DeviceRequest& request, const Platform& platform)
      : fleet_(
            std::make_shared<Fleet>(*platform.client, choose_devices(platform, request.devices))),
        compiler_(*platform.client, platform.flags, platform.compiler_tools),
        products_(choose_products(request, platform)) {}

  std::unique_ptr<Program> compile(const graph::Graph& graph, int64_t max_rows,
                                   const Replicas& replicas) override {
    return make_program(graph, max_rows, replicas, products_, compiler_, fleet_);
  }

  int64_t devices() const override { return std::ssize(fleet_->devices()); }
  size_t runs_ahead() const override { return kRunsAhead; }

  std::string describe() const override {
    return fmt::format("{} through PJRT ({} x {}), with products in {}{}",
                       fleet_->client().platform(), devices(), fleet_->devices()[0].kind,
                       describe_products(),
                       products_.uses_cudnn_attention ? ", and cuDNN's attention" : "");
  }

 private:
  std::string describe_products() const {
    std::string floats = "float32 (no TF32)";
    if (products_.arithmetic != hlo::Arithmetic::Float32) {
      floats = products_.arithmetic == hlo::Arithmetic::Fastest ? "TF32" : "three bfloat16 passes";
      floats += fmt::format(" ({} switches that off)",
                            advice("--precision float32", "precision='float32'"));
    }
    if (!products_.is_mixed) return floats;
    return products_.unmixed.empty() ? "bfloat16"
                                     : "bfloat16, and those of float32 layers in " + floats;
  }

  std::shared_ptr<Fleet> fleet_;
  Compiler compiler_;
  Products products_;
};

}  // namespace
}  // namespace xla

std::unique_ptr<Backend> make_xla_backend(const DeviceRequest& request, collective::Group& group) {
  const xla::Platform platform = xla::open_platform(xla::find_plugin(request.device), group);
  if (request.warn != nullptr && !platform.warning.empty()) request.warn(platform.warning);
  return std::make_unique<xla::XlaBackend>(request, platform);
}

}  // namespace tahr::backend
