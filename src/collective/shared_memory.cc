#include "collective/shared_memory.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <random>

#include "core/memory.h"

namespace tahr::collective {
namespace {

std::shared_ptr<void> map(int descriptor) {
  const off_t bytes = lseek(descriptor, 0, SEEK_END);
  if (bytes <= 0) return nullptr;
  void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (block == MAP_FAILED) return nullptr;
  madvise(block, bytes, MADV_HUGEPAGE);
  return {block, [bytes](void* start) { munmap(start, bytes); }};
}

// An offer is "PATH NAME". In another PID namespace the path leads to some other file, so the name
// is checked.
std::shared_ptr<void> map_offer(const std::string& offer) {
  const size_t space = offer.find(' ');
  const std::string path = offer.substr(0, space);
  std::error_code error;
  const std::string target = std::filesystem::read_symlink(path, error).string();
  if (target.find(offer.substr(space + 1)) == std::string::npos) return nullptr;
  const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  std::shared_ptr<void> block = map(descriptor);
  close(descriptor);
  return block;
}

bool fits_file_limit(size_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur;
}

}  // namespace

// Uses anonymous files, since a container's /dev/shm is small, and a killed job would leave files
// there.
std::vector<std::shared_ptr<void>> share_memory(Group& group, size_t bytes) {
  std::random_device random;
  const std::string name = fmt::format("tahr-{:08x}{:08x}", random(), random());
  const int descriptor = memfd_create(name.c_str(), MFD_CLOEXEC);
  // The file must stay open until every neighbour has mapped it.
  const std::shared_ptr<void> closes_on_return(nullptr, [descriptor](void*) { close(descriptor); });
  bytes += kReadableSlack;
  int64_t failed = fits_file_limit(bytes) && ftruncate(descriptor, bytes) == 0 ? 0 : 1;

  const std::vector<std::string> offers =
      group.all_gather(fmt::format("/proc/{}/fd/{} {}", getpid(), descriptor, name));
  const IndexRange host =
      *std::ranges::upper_bound(group.hosts(), group.rank(), {}, &IndexRange::end);
  std::vector<std::shared_ptr<void>> blocks(group.size());
  for (int64_t process = host.begin; process < host.end; ++process) {
    blocks[process] = map_offer(offers[process]);
    if (!blocks[process]) failed = 1;
  }
  group.maximum({&failed, 1});
  if (failed != 0) blocks.clear();
  return blocks;
}

}  // namespace tahr::collective
