#pragma once

#include <string>
#include <vector>

namespace tahr {

/// One kind of device, and what this machine has of it.
struct DeviceInfo {
  std::string name;                  ///< For FitOptions::device.
  std::string plugin;                ///< The file, if one was found.
  std::vector<std::string> devices;  ///< What each is, such as "NVIDIA H100 80GB HBM3".
  std::string note;                  ///< If there are no devices: why, and what to do.
};

/// The CPU, CUDA, the TPU, and XLA's CPU plug-in if it is installed. The TPU's plug-in asks its
/// cloud about the machine, so it is only looked for.
std::vector<DeviceInfo> list_devices();

/// Starts the named device's plug-in, even the TPU's. Throws InputError if it cannot be used.
DeviceInfo inspect_device(const std::string& name);

}  // namespace tahr
