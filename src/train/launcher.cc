#include "train/launcher.h"

#include <cstdlib>

#include "core/fail.h"

namespace tahr::train {

void check_one_process() {
  // Open MPI's; MPICH's and Intel MPI's; MVAPICH's; srun's. Slurm's SLURM_NTASKS would not do, as a
  // batch script has it too.
  for (const char* name :
       {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* size = std::getenv(name);
    if (size == nullptr || std::strtol(size, nullptr, 10) <= 1) continue;
    reject(
        "a launcher started {0} processes ({1}={0}), but several processes are not supported yet, "
        "and "
        "each would do all the work alone; start one process, which uses all its cores. If they "
        "are "
        "meant to be independent runs, unset {1}",
        size, name);
  }
}

}  // namespace tahr::train
