#include "train/placement.h"

#include "backend/backend.h"
#include "collective/world.h"
#include "core/fail.h"

namespace tahr::train {
namespace {

constexpr int kMostThreads = 1024;
constexpr int64_t kMostPrefetch = 1024;

}  // namespace

int count_threads(int wanted) {
  if (wanted < 0 || wanted > kMostThreads) {
    reject("threads must be from 1 to {}, or 0 for all, got {}", kMostThreads, wanted);
  }
  if (wanted > 0) return wanted;
  return collective::host_resources().threads > 0 ? collective::host_resources().threads
                                                  : backend::default_threads();
}

int64_t checked_prefetch(int64_t batches) {
  if (batches < 0 || batches > kMostPrefetch) {
    reject("prefetch must be from 0 to {} batches, got {}", kMostPrefetch, batches);
  }
  return batches;
}

void set_timeout(double seconds) {
  if (!(seconds > 0)) reject("timeout must be above 0 seconds, got {}", seconds);
  collective::world().set_timeout(seconds);
}

void check_placement(const DistributeOptions& distribute, bool is_resumed) {
  const int processes = collective::world().size();
  const int64_t replicas = *distribute.replicas;
  if (replicas < processes) {
    reject("{} has {} replica{}, fewer than the {} processes; each process needs at least one",
           is_resumed ? "the resumed run" : "the run", replicas, replicas == 1 ? "" : "s",
           processes);
  }
  if (distribute.strategy == "pair" && replicas != processes && !is_resumed) {
    reject(
        "the strategy pair needs a process for each replica, got {} replicas on {}; start it with "
        "mpirun -np {}",
        replicas, processes, replicas);
  }
}

std::string describe_placement(const std::string& strategy, int64_t replicas, int wanted_threads) {
  const int processes = collective::world().size();
  const int neighbours = collective::host_resources().neighbours;
  const int threads = count_threads(wanted_threads);
  std::string text = fmt::format("{} replicas ({}) on {} process{}, with {} thread{}{}", replicas,
                                 strategy, processes, processes == 1 ? "" : "es", threads,
                                 threads == 1 ? "" : "s", processes == 1 ? "" : " each");
  if (wanted_threads == 0 && neighbours > 1) {
    text += fmt::format(": the {} processes on this machine divide its cores", neighbours);
  }
  return text;
}

}  // namespace tahr::train
