#include "core/system/numa.h"

#include <numa.h>
#include <numaif.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>

#include "core/cores.h"

namespace tahr {

std::vector<NumaNode> allowed_nodes() {
  static std::mutex mutex;  // libnuma fills its tables on first use, with no lock.
  const std::scoped_lock lock(mutex);
  if (numa_available() < 0 || numa_max_node() == 0) return {{0, allowed_processors()}};
  std::map<int, std::vector<int>> by_number;
  for (const int processor : allowed_processors()) {
    by_number[std::max(0, numa_node_of_cpu(processor))].push_back(processor);
  }
  std::vector<NumaNode> nodes;
  nodes.reserve(by_number.size());
  for (const auto& [number, processors] : by_number) nodes.push_back({number, processors});
  return nodes;
}

std::vector<NumaNode> place_team(std::span<const NumaNode> nodes, int threads) {
  std::vector<const NumaNode*> by_processor;
  for (const NumaNode& node : nodes) {
    if (nodes.size() == 1 || std::ssize(node.processors) >= threads) return {};
    by_processor.insert(by_processor.end(), node.processors.size(), &node);
  }
  std::vector<NumaNode> team;
  for (int thread = 0; thread < threads && !by_processor.empty(); ++thread) {
    team.push_back(*by_processor[thread * by_processor.size() / threads]);
  }
  return team;
}

void pin_thread(std::span<const int> processors, pid_t thread) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int processor : processors) CPU_SET(processor, &mask);
  sched_setaffinity(thread, sizeof(mask), &mask);
}

size_t spread_pages(const void* data, size_t bytes, std::span<const NumaNode> team) {
  constexpr size_t kLargeArray = size_t{1} << 20;
  int policy = MPOL_DEFAULT;
  if (team.empty() || bytes < kLargeArray || get_mempolicy(&policy, nullptr, 0, nullptr, 0) != 0 ||
      policy != MPOL_DEFAULT) {
    return 0;
  }
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t skipped = -reinterpret_cast<uintptr_t>(data) % page;
  const size_t count = (bytes - skipped) / page;
  std::vector<void*> pages(count);
  std::vector<int> wanted(count);
  for (size_t i = 0; i < count; ++i) {
    pages[i] = static_cast<std::byte*>(const_cast<void*>(data)) + skipped + i * page;
    wanted[i] = team[i * team.size() / count].number;
  }
  std::vector<int> found(count, -1);
  numa_move_pages(0, count, pages.data(), wanted.data(), found.data(), MPOL_MF_MOVE);
  size_t placed = 0;
  for (size_t i = 0; i < count; ++i) placed += found[i] == wanted[i] ? 1 : 0;
  return placed;
}

}  // namespace tahr
