#include "train/device.h"

#include "backend/device.h"
#include "core/fail.h"
#include "nn/model/model_impl.h"
#include "train/checkpoints/identity.h"
#include "train/placement.h"
#include "train/reporting/progress.h"

namespace tahr::train {
namespace {

struct Policies {
  bool has_mixed = false;
  std::vector<const nn::Weight*> unmixed;
};

// A layer's policy holds for its parts too, but a nested model's layers keep their own.
void read_policies(nn::LayerImpl& layer, bool is_inside_mixed, Policies& policies) {
  const Config* policy = layer.options().is_map() ? layer.options().find("dtype") : nullptr;
  const bool is_mixed = dynamic_cast<nn::Network*>(&layer) == nullptr &&
                        (is_inside_mixed || (policy != nullptr && *policy == "mixed_bfloat16"));
  policies.has_mixed |= is_mixed;
  for (const nn::Weight& weight : layer.own_weights()) {
    if (!is_mixed) policies.unmixed.push_back(&weight);
  }
  for (const nn::LayerImpl::Part& part : layer.parts())
    read_policies(*part.layer, is_mixed, policies);
}

std::unique_ptr<backend::Backend> open(const Model& model, backend::DeviceRequest request,
                                       int threads, collective::Group& group) {
  backend::check_device(request.device);
  backend::check_precision(request.precision);
  Policies policies;
  read_policies(*model.impl().network, false, policies);
  request.is_mixed = policies.has_mixed;
  const bool is_cpu = request.device == "cpu";
  if (group.size() > 1) {
    check_processes_agree(group, Config::Map{{"the device", is_cpu ? "cpu" : "an accelerator"},
                                             {"precision", request.precision}});
  }
  if (request.is_mixed) model.impl().drawn_weights();
  for (const nn::Weight* weight : policies.unmixed) request.unmixed.insert(weight->variable.get());
  if (is_cpu) return backend::make_cpu_backend(request, count_threads(threads));
  request.warn = print_warning;
  const collective::Group::BusyScope starting(group);
  return backend::make_xla_backend(request, group);
}

}  // namespace

std::unique_ptr<backend::Backend> open_backend(const Model& model, const FitOptions& options) {
  return open(model, {options.device, options.precision, options.distribute.devices},
              options.threads, collective::world());
}

std::unique_ptr<backend::Backend> open_backend(const Model& model, const InferenceOptions& options,
                                               collective::Group& group) {
  return open(model, {options.device, options.precision, 1}, options.threads, group);
}

int64_t count_devices(const backend::Backend& backend) {
  int64_t count = 0;
  for (const std::string& own : collective::world().all_gather(std::to_string(backend.devices()))) {
    count += std::stoll(own);
  }
  return count;
}

}  // namespace tahr::train
