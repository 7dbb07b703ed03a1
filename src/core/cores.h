#pragma once

#include <sys/types.h>

#include <vector>

namespace tahr {

/// The numbers of the processors that a process may run on; 0 stands for this thread.
std::vector<int> allowed_processors(pid_t process = 0);

/// How many threads to run on that many processors: no more than OMP_NUM_THREADS, nor than this
/// process's part of the control group's quota, which `processes` share.
int usable_cores(int processors, int processes);

/// The threads to run in a process that has its allowed processors to itself.
int usable_cores();

}  // namespace tahr
