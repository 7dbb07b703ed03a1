#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "backend/xla/pjrt/client.h"

// What JAX's Python does around its CUDA plug-in.

namespace tahr::backend::xla {

struct CudaDriver {
  int version = 0;       ///< The newest CUDA that the driver runs, such as 13.
  int gpus = 0;          ///< The GPUs that CUDA_VISIBLE_DEVICES leaves.
  int capability = 0;    ///< Their lowest compute capability, such as 90.
  std::string identity;  ///< The same for processes that see the same GPUs.
};

/// Starts no GPU. Throws InputError if there is no driver, or no GPU.
CudaDriver find_cuda_driver();

/// The installed plug-in that suits the driver. Throws InputError, with the command that installs
/// one.
std::filesystem::path find_cuda_plugin();

/// Loads NVIDIA's libraries from the packages beside the plug-in, where they would not find each
/// other. Returns what to add to an error if some are missing.
std::string load_cuda_libraries(const std::filesystem::path& plugin);

/// The options for a client of the GPUs from `first` to before `end`, which takes memory as it
/// needs it.
std::vector<ClientOption> cuda_client_options(int64_t first, int64_t end);

/// What to tell the user if most of the memory of one of those GPUs is taken. Otherwise empty.
std::string cuda_memory_warning(int64_t first, int64_t end);

/// The driver, the libraries and each ptxas that XLA may use. Call load_cuda_libraries() first.
std::vector<std::filesystem::path> cuda_compiler_tools(const std::filesystem::path& plugin);

/// Where ptxas and libdevice are.
std::vector<CompilerFlag> cuda_compiler_flags(const std::filesystem::path& plugin);

}  // namespace tahr::backend::xla
