#include "collective/world.h"

#include <dlfcn.h>
#include <tahr/collective/processes.h>

#include <cstdlib>
#include <filesystem>
#include <optional>

#include "collective/open_mpi.h"
#include "collective/placement.h"
#include "core/fail.h"

namespace tahr {
namespace collective {
namespace {

namespace fs = std::filesystem;

struct Launch {
  const char* variable = nullptr;
  std::optional<int> processes;  // PMIx tells that only to MPI.
};

Launch find_launch() {
  // The size variables of Open MPI, MPICH and Intel MPI, MVAPICH, and srun. Slurm's SLURM_NTASKS
  // would not do, as a batch script has it too.
  for (const char* name :
       {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    // Where prterun has started its daemons with srun, that step's tasks are the daemons.
    if (std::string_view(name).starts_with("SLURM") && std::getenv("PRTE_LAUNCHED") != nullptr)
      break;
    if (const char* size = std::getenv(name)) {
      return {name, static_cast<int>(std::strtol(size, nullptr, 10))};
    }
  }
  return std::getenv("PMIX_RANK") != nullptr ? Launch{"PMIX_RANK", {}} : Launch{nullptr, 1};
}

// Looks for the MPI module beside the program or library that holds this code, or else where it was
// built.
fs::path find_module() {
  if (const char* named = std::getenv("TAHR_MPI_MODULE")) return named;
  constexpr const char* kName = "libtahr_mpi.so";
  std::error_code ignored;
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&find_module), &own);
  for (const fs::path& file : {fs::read_symlink("/proc/self/exe", ignored),
                               fs::path(own.dli_fname != nullptr ? own.dli_fname : "")}) {
    for (const char* folder : {".", "tahr", "../tahr", "../lib", "../lib/tahr"}) {
      fs::path path = file.parent_path() / folder / kName;
      if (file.is_absolute() && fs::exists(path, ignored)) return path;
    }
  }
  return fs::path(TAHR_BUILT_MODULES) / kName;
}

std::unique_ptr<Transport> open_transport(const Launch& launch) {
  if (launch.processes && *launch.processes <= 1) return nullptr;
  const char* value = std::getenv(launch.variable);
  const auto refuse = [&](const std::string& cause) {
    reject(
        "a launcher started {0} processes ({1}={2}), but {3}. Each would do all the work alone; if "
        "they are meant to be independent runs, unset {1}",
        launch.processes ? value : "the", launch.variable, value, cause);
  };
  // Open MPI 4 and 5 have one ABI, but each works only under its own launcher. A library of that
  // name that is already loaded serves the module in place of the system's.
  if (const std::optional launcher = OpenMpiLauncher::find()) {
    dlopen((launcher->program.parent_path() / "../lib/libmpi.so.40").c_str(), RTLD_NOW);
  }
  // Open MPI's plug-ins look for its symbols among the global ones.
  void* module = dlopen(find_module().c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* open = module != nullptr ? dlsym(module, kOpenTransport) : nullptr;
  if (open == nullptr) {
    refuse(
        fmt::format("MPI is missing ({}). Install it (Debian's openmpi-bin; to build Tahr, "
                    "libopenmpi-dev too)",
                    dlerror()));
  }
  std::unique_ptr<Transport> transport(reinterpret_cast<OpenTransport*>(open)());
  const int found = transport->size();
  if (launch.processes ? found != *launch.processes : std::to_string(transport->rank()) != value) {
    transport->close();
    refuse(
        fmt::format("MPI finds {}. Use the launcher of the MPI that Tahr was built with", found));
  }
  if (found > 1) return transport;
  transport->close();
  return nullptr;
}

struct World {
  World() {
    try {
      const Launch launch = find_launch();
      group = std::make_unique<Group>(open_transport(launch));
      if (launch.variable != nullptr) resources = share_host(*group);
    } catch (const std::exception&) {
      failure = std::current_exception();  // MPI cannot be started twice.
    }
  }
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  ~World() {
    try {
      if (!failure) group->leave();
    } catch (const std::exception&) {
      return;  // The launcher ends the job, since this process has not closed MPI.
    }
  }

  std::unique_ptr<Group> group;
  HostResources resources;
  std::exception_ptr failure;
};

World& the_world() {
  static World world;
  if (world.failure) std::rethrow_exception(world.failure);
  return world;
}

}  // namespace

Group& world() { return *the_world().group; }

const HostResources& host_resources() { return the_world().resources; }

}  // namespace collective

int process_rank() { return collective::world().rank(); }

int process_count() { return collective::world().size(); }

}  // namespace tahr
