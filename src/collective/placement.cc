#include "collective/placement.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>

#include "collective/open_mpi.h"
#include "core/cores.h"
#include "core/system/numa.h"

namespace tahr::collective {
namespace {

// By default, Open MPI pins each process to one core or socket, which suits programs without
// threads. The cores that the job was given are its launcher's.
std::vector<int> offered_processors(Group& group) {
  const std::optional launcher = OpenMpiLauncher::find();
  int64_t is_requested = launcher && launcher->is_binding_requested() ? 1 : 0;
  group.maximum({&is_requested, 1});  // Only the processes on mpirun's host see its command.
  std::vector<int> own = allowed_processors();
  if (!launcher || is_requested != 0) return own;
  std::vector<int> wider = allowed_processors(launcher->process);
  return std::ranges::includes(wider, own) ? wider : own;
}

// Sorts so that neighbours in the list share a socket, and a core's hardware threads stay together.
void sort_by_place(std::vector<int>& processors) {
  std::vector<std::array<int, 3>> places;
  for (const int processor : processors) {
    std::array place = {0, 0, processor};
    const std::string folder = fmt::format("/sys/devices/system/cpu/cpu{}/topology/", processor);
    std::ifstream(folder + "physical_package_id") >> place[0];
    std::ifstream(folder + "core_id") >> place[1];
    places.push_back(place);
  }
  std::ranges::sort(places);
  std::ranges::transform(places, processors.begin(), [](const auto& place) { return place[2]; });
}

void pin_all_threads(std::span<const int> processors) {
  std::error_code ignored;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    pin_thread(processors, std::stoi(thread.path().filename().string()));
  }
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

// Open MPI's transport through shared memory is "vader" in version 4, and "sm" in 5. A list of
// transports that starts with '^' names those to leave out.
bool may_use_shared_memory() {
  const char* chosen = std::getenv("OMPI_MCA_btl");
  if (chosen == nullptr) return true;
  const std::string_view list = chosen;
  const bool is_named = list.find("vader") != list.npos || list.find("sm") != list.npos;
  return is_named != list.starts_with('^');
}

std::vector<int> number_hosts(const std::vector<std::string>& names) {
  std::map<std::string, int> known;
  std::vector<int> numbers(names.size());
  std::ranges::transform(names, numbers.begin(), [&](const std::string& name) {
    return known.try_emplace(name, known.size()).first->second;
  });
  return numbers;
}

std::vector<IndexRange> runs_of(const std::vector<int>& hosts) {
  std::vector<IndexRange> runs;
  for (int rank = 0; rank < hosts.size(); ++rank) {
    if (rank == 0 || hosts[rank] != hosts[rank - 1]) runs.push_back({rank, rank});
    ++runs.back().end;
  }
  return runs;
}

}  // namespace

HostResources share_host(Group& group) {
  std::vector<int> processors = offered_processors(group);
  // Containers have host names of their own, and still share a machine's cores.
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  const std::vector<int> hosts = number_hosts(group.all_gather(host_name()));
  group.set_hosts(runs_of(hosts));
  const std::vector<std::string> machines = group.all_gather(boot.empty() ? host_name() : boot);
  const std::vector<std::string> masks =
      group.all_gather(fmt::format("{}", fmt::join(processors, ",")));

  const int own = group.rank();
  int neighbours = 0;
  int sharing = 0;  // The neighbours that were offered the same processors.
  int place = 0;    // This process's index among those.
  for (int rank = 0; rank < group.size(); ++rank) {
    if (machines[rank] != machines[own]) continue;
    ++neighbours;
    if (masks[rank] != masks[own]) continue;
    if (rank == own) place = sharing;
    ++sharing;
  }

  const int each = static_cast<int>(processors.size()) / sharing;
  group.set_crowded(each == 0);
  if (processors != allowed_processors()) {
    sort_by_place(processors);
    pin_all_threads(each > 0 ? std::span(processors).subspan(place * each, each) : processors);
  }
  const auto on_this_host = static_cast<int>(std::ranges::count(hosts, hosts[own]));
  return {.neighbours = neighbours,
          .threads = usable_cores(each, on_this_host),
          .shares_memory = may_use_shared_memory(),
          .hosts = hosts};
}

}  // namespace tahr::collective
