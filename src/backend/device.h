#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "backend/backend.h"
#include "collective/group.h"

namespace tahr::backend {

/// Where and how to compute. See FitOptions.
struct DeviceRequest {
  std::string device = "cpu";
  std::string precision;
  std::optional<int64_t> devices;

  /// What the layers' dtype policies ask for, which counts if `precision` is empty: products in
  /// bfloat16, but for those with these weights.
  bool is_mixed = false;
  std::set<const graph::Variable*> unmixed;

  void (*warn)(std::string_view) = nullptr;
};

/// Both checks throw InputError for an unknown name.
void check_device(const std::string& device);
void check_precision(const std::string& precision);

/// Throws InputError if the device has no plug-in or no driver. Quick: it starts no plug-in.
void check_installed(const std::string& device);

/// The back end's large products use bfloat16 if the request asks for it and the processor has it.
std::unique_ptr<Backend> make_cpu_backend(const DeviceRequest& request, int threads);

/// For any device but "cpu". Every process must call it. Throws InputError, with a remedy, if the
/// device cannot be used.
std::unique_ptr<Backend> make_xla_backend(const DeviceRequest& request, collective::Group& group);

}  // namespace tahr::backend
