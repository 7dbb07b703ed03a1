#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "backend/xla/pjrt/client.h"
#include "collective/group.h"

namespace tahr::backend::xla {

/// A started plug-in, as one process sees it.
struct Platform {
  const Client* client = nullptr;
  std::vector<Device> devices;  ///< This process's part of the machine's.
  int64_t machine_devices = 0;
  std::vector<CompilerFlag> flags;
  bool is_ampere_or_later = false;  ///< Such GPUs of NVIDIA have TF32, and cuDNN's attention.
  std::vector<std::filesystem::path> compiler_tools;  ///< As for Compiler.
  std::string warning;                                ///< Given only when the plug-in starts.
};

/// The file that "cuda", "tpu" or "pjrt:FILE" stands for. Loads no plug-in. Throws InputError, with
/// a remedy, if there is none.
std::filesystem::path find_plugin(const std::string& device);

/// Every process must call this. Processes that see the same devices divide them by their order.
Platform open_platform(const std::filesystem::path& plugin, collective::Group& group);

}  // namespace tahr::backend::xla
