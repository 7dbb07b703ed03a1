#include "core/cores.h"

#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "core/system/control_groups.h"

namespace tahr {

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
  const double quota = std::floor(std::ceil(read_control_group_limits().cores) / processes);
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
