#pragma once

#include <vector>

#include "collective/group.h"

namespace tahr::collective {

/// The processes that a launcher started, or this one alone. The first call starts MPI if there
/// are several, and throws InputError if it cannot.
Group& world();

/// This process's share of its machine.
struct HostResources {
  int neighbours = 1;          ///< The processes on this machine, with this one.
  int threads = 0;             ///< This process's share of the cores; 0 if no launcher started it.
  bool shares_memory = false;  ///< MPI may use shared memory, and so may sums.
  std::vector<int> hosts = {0};  ///< Each rank's host, numbered in order of their first ranks.
};
const HostResources& host_resources();

}  // namespace tahr::collective
