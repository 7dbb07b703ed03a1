#pragma once

#include "collective/group.h"

namespace tahr::collective {

/// The processes that a launcher started, or this one alone. The first call starts MPI if there
/// are several, and throws InputError if it cannot.
Group& world();

/// This process's share of its machine.
struct HostResources {
  int neighbours = 1;          ///< The processes on this machine, with this one.
  int threads = 0;             ///< This process's share of the cores; 0 if no launcher started it.
  bool shares_memory = false;  ///< All the processes are here, and MPI may use shared memory.
};
const HostResources& host_resources();

}  // namespace tahr::collective
