#include "core/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <new>

#include "core/fail.h"
#include "core/system/control_groups.h"

namespace tahr {
namespace {

constexpr std::align_val_t kCacheLine{64};
constexpr size_t kHugePage = size_t{2} << 20;

#ifdef __SANITIZE_ADDRESS__
constexpr bool kMapLargeBlocks = false;  // The sanitizer guards only the heap.
#else
constexpr bool kMapLargeBlocks = true;
#endif

std::shared_ptr<void> map_pages(size_t bytes) {
  const size_t mapped = bytes + kHugePage;
  void* block = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) reject("cannot allocate {}", format_bytes(bytes));
  void* start = block;
  size_t space = mapped;
  std::align(kHugePage, bytes, start, space);
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);  // Kernels stride over more pages than the TLB holds.
#endif
  return {start, [block, mapped](void*) { munmap(block, mapped); }};
}

std::shared_ptr<void> from_heap(size_t bytes) {
  void* block = ::operator new(bytes, kCacheLine);
  std::memset(block, 0, bytes);
  return {block, [](void* p) { ::operator delete(p, kCacheLine); }};
}

// Large blocks would all start at the same place in a page. An optimizer, which walks several side
// by side, would then have each load wait on an unrelated store with the same low address bits.
size_t stagger(size_t bytes) {
  static std::atomic<size_t> count = 0;
  return bytes < (size_t{64} << 10) ? 0 : count++ * 1216 % 4096;
}

size_t read_memory_limit() {
  const auto installed = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return static_cast<size_t>(std::min(installed, read_control_group_limits().memory_bytes));
}

}  // namespace

std::shared_ptr<void> allocate(size_t bytes) {
  if (bytes > memory_limit()) {
    reject("an array of {} does not fit in this machine's {} of memory", format_bytes(bytes),
           format_bytes(memory_limit()));
  }
  bytes += kReadableSlack;
  const size_t skipped = stagger(bytes);
  bytes += skipped;
  const auto block = kMapLargeBlocks && bytes >= kHugePage ? map_pages(bytes) : from_heap(bytes);
  return {block, static_cast<std::byte*>(block.get()) + skipped};
}

size_t memory_limit() {
  static const size_t limit = read_memory_limit();
  return limit;
}

std::string format_bytes(double bytes) {
  constexpr std::array kUnits = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  size_t unit = 0;
  for (; bytes >= 1000 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits[unit]);
}

}  // namespace tahr
