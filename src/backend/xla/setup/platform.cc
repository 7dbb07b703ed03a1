#include "backend/xla/setup/platform.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <mutex>

#include "backend/xla/setup/cuda.h"
#include "backend/xla/setup/installed.h"
#include "collective/shares.h"
#include "core/fail.h"
#include "storage/environment.h"

namespace tahr::backend::xla {
namespace {

namespace fs = std::filesystem;
using collective::IndexRange;
using storage::environment;

/// A process's place among those that see the same devices.
struct Place {
  Place(const std::string& identity, collective::Group& group) {
    const std::vector<std::string> all = group.all_gather(identity);
    rank = std::count(all.begin(), all.begin() + group.rank(), identity);
    processes = std::ranges::count(all, identity);
  }

  /// If there are fewer devices than processes, processes share them.
  IndexRange part_of(int64_t devices) const {
    if (devices >= processes) return collective::share_of(devices, rank, processes);
    return {rank % devices, rank % devices + 1};
  }

  int64_t rank = 0;
  int64_t processes = 1;
};

std::string machine_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return boot;
}

bool is_named(const fs::path& plugin, std::string_view word) {
  return plugin.filename().string().find(word) != std::string::npos;
}

// A plug-in serves one client in a process, and that lasts until the process ends.
template <typename Start>
const Client& client_of(const fs::path& plugin, const Start& start) {
  static std::mutex mutex;
  static auto& clients = *new std::map<fs::path, std::unique_ptr<Client>>;
  const std::lock_guard lock(mutex);
  std::error_code ignored;
  std::unique_ptr<Client>& client = clients[fs::canonical(plugin, ignored)];
  if (!client) client = start();
  if (client->devices().empty()) reject("{}: the plug-in finds no device", plugin.string());
  return *client;
}

std::unique_ptr<Client> start(const fs::path& plugin, const std::string& advice,
                              const std::vector<ClientOption>& options) {
  try {
    return std::make_unique<Client>(Plugin(plugin, advice), options);
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    reject("cannot start the devices of {}", error.what());
  }
}

// A client takes memory on each GPU that it sees, so they are divided before it starts.
Platform open_cuda(const fs::path& plugin, collective::Group& group) {
  const CudaDriver driver = find_cuda_driver();
  const IndexRange own = Place(driver.identity, group).part_of(driver.gpus);
  std::string warning;
  const Client& client = client_of(plugin, [&] {
    auto started =
        start(plugin, load_cuda_libraries(plugin), cuda_client_options(own.begin, own.end));
    warning = cuda_memory_warning(own.begin, own.end);
    return started;
  });
  constexpr int kAmpere = 80;
  return {&client,
          client.devices(),
          driver.gpus,
          cuda_compiler_flags(plugin),
          driver.capability >= kAmpere,
          cuda_compiler_tools(plugin),
          warning};
}

}  // namespace

fs::path find_plugin(const std::string& device) {
  if (device == "cuda") return find_cuda_plugin();
  if (device != "tpu") {
    const fs::path file = fs::absolute(device.substr(device.find(':') + 1));
    if (std::error_code ignored; fs::is_regular_file(file, ignored)) return file;
    reject("{}: no such plug-in file; `tahr devices` lists those that are installed",
           file.string());
  }
  if (const auto named = environment("TPU_LIBRARY_PATH")) return find_plugin("pjrt:" + *named);
  const std::vector<fs::path> installed = find_installed(kTpuPlugin);
  if (installed.empty()) {
    reject("no TPU plug-in is installed. Run pip install libtpu in the active Python environment");
  }
  return installed[0];
}

Platform open_platform(const fs::path& plugin, collective::Group& group) {
  if (is_named(plugin, "cuda")) return open_cuda(plugin, group);
  const Place place(machine_identity() + environment("TPU_VISIBLE_CHIPS").value_or(""), group);
  if (is_named(plugin, "libtpu") && place.processes > 1) {
    reject("one process drives all of a machine's TPU chips, and this machine has {}; start one",
           place.processes);
  }
  const Client& client = client_of(plugin, [&] { return start(plugin, {}, {}); });
  const std::vector<Device>& all = client.devices();
  const IndexRange own = place.part_of(std::ssize(all));
  std::vector<CompilerFlag> flags;
  if (client.platform() == "cpu") {
    // By default XLA's CPU maximum loses a NaN, so ReLU would hide a run that has diverged.
    flags.push_back({"xla_cpu_enable_fast_min_max", false});
    // By default XLA copies most weights in each step, to update them in place.
    flags.push_back({"xla_cpu_copy_insertion_use_region_analysis", true});
  }
  return {.client = &client,
          .devices = {all.begin() + own.begin, all.begin() + own.end},
          .machine_devices = std::ssize(all),
          .flags = flags,
          .is_ampere_or_later = client.platform() == "cuda"};
}

}  // namespace tahr::backend::xla
