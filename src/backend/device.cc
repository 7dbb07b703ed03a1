#include "backend/device.h"

#include <tahr/backend/devices.h>

#include <algorithm>

#include "backend/xla/setup/installed.h"
#include "backend/xla/setup/platform.h"
#include "core/config_check.h"
#include "core/fail.h"

namespace tahr {
namespace backend {

void check_device(const std::string& device) {
  constexpr std::string_view kPlugin = "pjrt:";
  if (device == "cpu" || device == "cuda" || device == "tpu") return;
  if (device.starts_with(kPlugin) && device.size() > kPlugin.size()) return;
  reject("unknown device '{}'; expected cpu, cuda, tpu or pjrt:PLUGIN.so{}", device,
         device.starts_with("cuda:") ? ". CUDA_VISIBLE_DEVICES chooses among the GPUs" : "");
}

void check_installed(const std::string& device) {
  check_device(device);
  if (device != "cpu") xla::find_plugin(device);
}

void check_precision(const std::string& precision) {
  const std::vector<std::string_view> known = {"float32", "tf32", "mixed_bfloat16"};
  if (precision.empty() || std::ranges::count(known, precision) > 0) return;
  reject("unknown precision '{}'{}", precision, suggest(precision, known));
}

}  // namespace backend

DeviceInfo inspect_device(const std::string& name) {
  backend::check_device(name);
  if (name == "cpu") return {.name = name, .devices = {backend::make_cpu_backend()->describe()}};
  DeviceInfo info = {name, backend::xla::find_plugin(name)};
  for (const auto& device : backend::xla::open_platform(info.plugin, collective::alone()).devices) {
    info.devices.push_back(device.kind);
  }
  return info;
}

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> all = {{"cpu"}, {"cuda"}, {"tpu"}};
  const auto cpu_plugins = backend::xla::find_installed(backend::xla::kCpuPlugin);
  if (!cpu_plugins.empty()) all.push_back({"pjrt:" + cpu_plugins[0].string()});
  for (DeviceInfo& info : all) {
    try {
      if (info.name != "cpu") info.plugin = backend::xla::find_plugin(info.name);
      if (info.name == "tpu") {
        info.note = "the plug-in is installed; `tahr devices --device tpu` starts it";
      } else {
        info = inspect_device(info.name);
      }
    } catch (const Error& error) {
      info.note = error.what();
    }
  }
  return all;
}

}  // namespace tahr
