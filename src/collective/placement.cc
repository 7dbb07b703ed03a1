#include "collective/placement.h"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "core/cores.h"

namespace tahr::collective {
namespace {

std::string read_whole(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

bool is_set(const char* name) { return std::getenv(name) != nullptr; }

pid_t parent_of(pid_t process) {
  const std::string status = read_whole(fmt::format("/proc/{}/status", process));
  const size_t found = status.find("\nPPid:");
  return found == std::string::npos ? 0 : std::strtol(&status[found + 6], nullptr, 10);
}

// By default, Open MPI pins each process to one core or socket, which suits programs without
// threads. The cores that the job was given are its launcher's.
std::vector<int> offered_processors() {
  const bool is_pinned_by_default =
      is_set("OMPI_MCA_orte_bound_at_launch") && !is_set("OMPI_MCA_hwloc_base_binding_policy") &&
      !is_set("OMPI_MCA_rmaps_base_mapping_policy") && !is_set("OMPI_MCA_orte_rankfile") &&
      !is_set("OMPI_MCA_hwloc_base_cpu_list") && !is_set("OMPI_MCA_hwloc_base_cpu_set");
  std::vector<int> own = allowed_processors();
  for (pid_t process = getppid(); is_pinned_by_default && process > 1;
       process = parent_of(process)) {
    const std::string variables = read_whole(fmt::format("/proc/{}/environ", process));
    if (variables.find("OMPI_COMM_WORLD_RANK=") != std::string::npos) continue;  // A script.
    std::vector<int> wider = allowed_processors(process);
    return std::ranges::includes(wider, own) ? wider : own;
  }
  return own;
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

void move_to(std::span<const int> processors) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int processor : processors) CPU_SET(processor, &mask);
  std::error_code ignored;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    sched_setaffinity(std::strtol(thread.path().filename().c_str(), nullptr, 10), sizeof(mask),
                      &mask);
  }
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

bool may_use_shared_memory() {
  const char* chosen = std::getenv("OMPI_MCA_btl");
  if (chosen == nullptr) return true;
  const std::string_view list = chosen;
  const bool is_named = list.find("vader") != list.npos || list.find("sm") != list.npos;
  return is_named != list.starts_with('^');
}

}  // namespace

HostResources share_host(Group& group) {
  std::vector<int> processors = offered_processors();
  // Containers have host names of their own, and still share a machine's cores.
  const std::string boot = read_whole("/proc/sys/kernel/random/boot_id");
  const std::vector<std::string> hosts = group.all_gather(host_name());
  const std::vector<std::string> machines = group.all_gather(boot.empty() ? host_name() : boot);
  const std::vector<std::string> masks =
      group.all_gather(fmt::format("{}", fmt::join(processors, ",")));

  const int own = group.rank();
  int neighbours = 0;
  int sharing = 0;
  int place = 0;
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
    move_to(each > 0 ? std::span(processors).subspan(place * each, each) : processors);
  }
  const auto on_this_host = static_cast<int>(std::ranges::count(hosts, hosts[own]));
  return {.neighbours = neighbours,
          .threads = usable_cores(each, on_this_host),
          .shares_memory = on_this_host == group.size() && may_use_shared_memory()};
}

}  // namespace tahr::collective
