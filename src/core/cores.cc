#include "core/cores.h"

#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <string>

namespace tahr {
namespace {

// The CPU quota of a control group's folder, in cores; infinite where none is set.
double quota_in(const std::string& folder) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : INFINITY;
}

// The least quota of this process's control group and of those above it.
double cgroup_quota() {
  const std::string root = "/sys/fs/cgroup";
  double quota = quota_in(root);
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::/")) continue;
    for (std::string path = line.substr(3); path.size() > 1; path.resize(path.rfind('/'))) {
      quota = std::min(quota, quota_in(root + path));
    }
  }
  return quota;
}

}  // namespace

std::vector<int> allowed_processors(pid_t process) {
  std::vector<int> processors;
  cpu_set_t mask;
  if (sched_getaffinity(process, sizeof(mask), &mask) != 0) return processors;
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &mask)) processors.push_back(processor);
  }
  return processors;
}

int usable_cores(int processors, int processes) {
  const double quota = std::floor(std::ceil(cgroup_quota()) / processes);
  double cores = std::min<double>(processors, quota);
  if (const char* wanted = std::getenv("OMP_NUM_THREADS"); wanted != nullptr) {
    if (const double count = std::strtod(wanted, nullptr); count >= 1)
      cores = std::min(cores, count);
  }
  return std::max(1, static_cast<int>(cores));
}

// Avoids the affinity mask, which the OpenMP library narrows to one place under OMP_PROC_BIND.
int usable_cores() { return usable_cores(omp_get_num_procs(), 1); }

}  // namespace tahr
