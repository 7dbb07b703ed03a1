#include "backend/xla/setup/cuda.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <sstream>

#include "backend/xla/setup/installed.h"
#include "core/fail.h"
#include "core/memory.h"
#include "storage/environment.h"

namespace tahr::backend::xla {
namespace {

namespace fs = std::filesystem;
using storage::environment;

// Constants of the CUDA driver's API.
constexpr int kNoDevice = 100;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;

constexpr const char* kDriver = "libcuda.so.1";
constexpr std::string_view kDataFolderFlag = "xla_gpu_cuda_data_dir";
constexpr std::array kCudaVersions = {13, 12};
constexpr int kLowestCapabilityOfCuda13 = 75;

// The driver, cuDNN and NCCL need some memory outside the pool. The plug-in's own limit is three
// quarters.
constexpr float kMemoryFraction = 0.92F;

std::string install_command(int cuda) { return fmt::format("pip install 'jax[cuda{}]'", cuda); }

int newest_cuda_for(const CudaDriver& driver) {
  return std::min(driver.version, driver.capability >= kLowestCapabilityOfCuda13 ? 13 : 12);
}

template <typename... Arguments>
int call_driver(void* driver, const char* name, Arguments... arguments) {
  void* function = dlsym(driver, name);
  if (function == nullptr) reject("the NVIDIA driver lacks {}; update it", name);
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

// PACKAGES/jax_plugins/xla_cuda13/xla_cuda_plugin.so has PACKAGES/nvidia beside it.
fs::path nvidia_packages(const fs::path& plugin) {
  return plugin.parent_path().parent_path().parent_path() / "nvidia";
}

int cuda_version_of(const fs::path& plugin) {
  return plugin.parent_path().filename().string().find("12") != std::string::npos ? 12 : 13;
}

// CUDA 13's packages share one folder, and 12's each have their own.
fs::path package_folder(const fs::path& plugin, std::string_view package) {
  const bool is_shared = cuda_version_of(plugin) == 13 && package != "cudnn" && package != "nccl";
  return nvidia_packages(plugin) / (is_shared ? "cu13" : package);
}

// The folder with bin/ptxas and libdevice that XLA is to use, or an empty path for its own search.
fs::path data_folder(const fs::path& plugin) {
  const std::string flags = environment("XLA_FLAGS").value_or("");
  if (const size_t flag = flags.find(kDataFolderFlag); flag != std::string::npos) {
    std::string folder;
    std::istringstream(flags.substr(flag + kDataFolderFlag.size())).ignore() >> folder;
    return folder;
  }
  for (const fs::path& folder :
       {package_folder(plugin, "cuda_nvcc"), fs::path(environment("CUDA_ROOT").value_or("")),
        fs::path(environment("CUDA_HOME").value_or(""))}) {
    std::error_code ignored;
    if (!folder.empty() && fs::exists(folder / "bin" / "ptxas", ignored)) return folder;
  }
  return {};
}

}  // namespace

CudaDriver find_cuda_driver() {
  void* driver = dlopen(kDriver, RTLD_LAZY | RTLD_LOCAL);
  if (driver == nullptr) {
    reject(
        "there is no NVIDIA driver ({}). Install it, so that nvidia-smi lists the GPU; a container "
        "needs --gpus all",
        dlerror());
  }
  CudaDriver found;
  const int status = call_driver(driver, "cuInit", 0U);
  if (status == 0) call_driver(driver, "cuDeviceGetCount", &found.gpus);
  if (status != 0 && status != kNoDevice) {
    reject("the NVIDIA driver cannot start (CUDA error {}). See what nvidia-smi says", status);
  }
  if (found.gpus == 0) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    reject("the NVIDIA driver finds no GPU{}. See what nvidia-smi lists",
           visible != nullptr ? fmt::format(" with CUDA_VISIBLE_DEVICES='{}'", visible) : "");
  }
  call_driver(driver, "cuDriverGetVersion", &found.version);
  found.version /= 1000;
  for (int place = 0; place < found.gpus; ++place) {
    int gpu = 0;
    int major = 0;
    int minor = 0;
    std::array<char, 16> uuid{};
    call_driver(driver, "cuDeviceGet", &gpu, place);
    call_driver(driver, "cuDeviceGetAttribute", &major, kCapabilityMajor, gpu);
    call_driver(driver, "cuDeviceGetAttribute", &minor, kCapabilityMinor, gpu);
    call_driver(driver, "cuDeviceGetUuid", uuid.data(), gpu);
    found.capability = std::min(place > 0 ? found.capability : INT32_MAX, 10 * major + minor);
    found.identity.append(uuid.data(), uuid.size());
  }
  return found;
}

fs::path find_cuda_plugin() {
  std::vector<fs::path> installed;
  for (const int cuda : kCudaVersions) {
    std::ranges::copy(
        find_installed(fmt::format("jax_plugins/xla_cuda{}/xla_cuda_plugin.so", cuda)),
        std::back_inserter(installed));
  }
  if (installed.empty()) {
    reject(
        "no CUDA plug-in is installed. For jax-cuda13-pjrt and NVIDIA's libraries, run {} in the "
        "active Python environment; with a driver before 580, {}",
        install_command(13), install_command(12));
  }
  const CudaDriver driver = find_cuda_driver();
  for (const fs::path& plugin : installed) {
    if (cuda_version_of(plugin) <= newest_cuda_for(driver)) return plugin;
  }
  reject("{} needs CUDA {}, and this driver and GPU run only {}. {}", installed[0].string(),
         cuda_version_of(installed[0]), newest_cuda_for(driver),
         driver.version < 12 ? "Update the driver" : "Run " + install_command(12));
}

std::string load_cuda_libraries(const fs::path& plugin) {
  struct Library {
    std::string_view package;
    std::string_view name;
    bool is_needed = false;
  };
  // Each library comes after those that it uses.
  constexpr std::array<Library, 7> kLibraries = {{{"cuda_runtime", "libcudart.so.", true},
                                                  {"nvjitlink", "libnvJitLink.so."},
                                                  {"cuda_nvrtc", "libnvrtc.so."},
                                                  {"cublas", "libcublasLt.so."},
                                                  {"cublas", "libcublas.so.", true},
                                                  {"nccl", "libnccl.so."},
                                                  {"cudnn", "libcudnn.so.", true}}};
  std::string missing;
  for (const auto& [package, name, is_needed] : kLibraries) {
    const std::vector<fs::path> files = entries_like(package_folder(plugin, package) / "lib", name);
    const bool is_loaded =
        !files.empty() && dlopen(files[0].c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr;
    if (is_needed && !is_loaded) missing += fmt::format("{}{}*", missing.empty() ? "" : ", ", name);
  }
  if (missing.empty()) return {};
  return fmt::format("\n{} lacks {}. Unless CUDA and cuDNN are on the library path, run {}",
                     nvidia_packages(plugin).string(), missing,
                     install_command(cuda_version_of(plugin)));
}

std::vector<ClientOption> cuda_client_options(int64_t first, int64_t end) {
  std::vector<int64_t> visible(end - first);
  std::iota(visible.begin(), visible.end(), first);
  return {
      {"preallocate", false}, {"memory_fraction", kMemoryFraction}, {"visible_devices", visible}};
}

std::string cuda_memory_warning(int64_t first, int64_t end) {
  void* driver = dlopen(kDriver, RTLD_LAZY | RTLD_LOCAL);
  for (auto place = static_cast<int>(first); place < end; ++place) {
    int gpu = 0;
    void* context = nullptr;
    size_t free = 0;
    size_t total = 0;
    call_driver(driver, "cuDeviceGet", &gpu, place);
    if (call_driver(driver, "cuDevicePrimaryCtxRetain", &context, gpu) != 0) continue;
    if (call_driver(driver, "cuCtxPushCurrent_v2", context) == 0) {
      call_driver(driver, "cuMemGetInfo_v2", &free, &total);
      call_driver(driver, "cuCtxPopCurrent_v2", &context);
    }
    call_driver(driver, "cuDevicePrimaryCtxRelease_v2", gpu);
    if (2 * free >= total) continue;
    return fmt::format(
        "only {} of the {} of GPU {} are free. JAX and TensorFlow take most of a GPU as they "
        "start, also under Keras: set XLA_PYTHON_CLIENT_PREALLOCATE=false for JAX, and "
        "TF_FORCE_GPU_ALLOW_GROWTH=true for TensorFlow's memory growth. nvidia-smi lists other "
        "programs",
        format_bytes(free), format_bytes(total), place);
  }
  return {};
}

std::vector<fs::path> cuda_compiler_tools(const fs::path& plugin) {
  const int cuda = cuda_version_of(plugin);
  std::vector<fs::path> tools;
  // These names find what is loaded already, and otherwise what the plug-in would load.
  for (const std::string& name :
       {std::string(kDriver), std::string("libcudnn.so.9"), fmt::format("libcublas.so.{}", cuda),
        fmt::format("libnvJitLink.so.{}", cuda)}) {
    void* library = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL);
    link_map* loaded = nullptr;
    if (library != nullptr && dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0) {
      tools.emplace_back(loaded->l_name);
    }
  }
  std::istringstream folders(fmt::format("{}/bin:{}:/usr/local/cuda/bin",
                                         data_folder(plugin).string(),
                                         environment("PATH").value_or("")));
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (std::error_code ignored; fs::exists(folder + "/ptxas", ignored))
      tools.emplace_back(folder + "/ptxas");
  }
  return tools;
}

std::vector<CompilerFlag> cuda_compiler_flags(const fs::path& plugin) {
  const fs::path folder = data_folder(plugin);
  if (folder.empty() ||
      environment("XLA_FLAGS").value_or("").find(kDataFolderFlag) != std::string::npos)
    return {};
  return {{std::string(kDataFolderFlag), folder.string()}};
}

}  // namespace tahr::backend::xla
