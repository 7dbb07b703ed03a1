#pragma once

#include <sys/types.h>

#include <cstddef>
#include <span>
#include <vector>

// On a machine of several NUMA nodes, neighbouring threads of a team take neighbouring work, so
// they are kept on one node, with the memory that they pass over.

namespace tahr {

struct NumaNode {
  int number = 0;
  std::vector<int> processors;
};

/// The nodes that the calling thread may run on, each with only its allowed processors.
std::vector<NumaNode> allowed_nodes();

/// Each thread's node: the nodes in turn, in proportion to their processors. Empty for a team that
/// fits in one node, since only the kernel knows which node other programs leave free.
std::vector<NumaNode> place_team(std::span<const NumaNode> nodes, int threads);

/// Keeps a thread to these processors, if the system lets it. 0 stands for the calling thread.
void pin_thread(std::span<const int> processors, pid_t thread = 0);

/// Moves an equal stretch of a large array to each thread's node, unless the process has a memory
/// policy of its own, as from numactl. Returns how many pages are now where they belong. A page
/// that was never touched is not counted: it will come from the node that first writes it.
size_t spread_pages(const void* data, size_t bytes, std::span<const NumaNode> team);

}  // namespace tahr
