#include "backend/cpu/threads.h"

#include <omp.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tahr::backend::cpu {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kFlushBits = 0x8040;  // Flush to zero, and denormals are zero.
uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushBits = uint64_t{1} << 24;
uint64_t float_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr uint64_t kFlushBits = 0;
uint64_t float_mode() { return 0; }
void set_float_mode(uint64_t /*mode*/) {}
#endif

// In cores; infinite where none is set.
double quota_in(const std::string& folder) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : INFINITY;
}

// The least quota of this process's control group and of those above it.
double cgroup_quota() {
  const std::string root = "/sys/fs/cgroup";
  double quota = quota_in(root);
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::/")) continue;
    for (std::string path = line.substr(3); path.size() > 1; path.resize(path.rfind('/'))) {
      quota = std::min(quota, quota_in(root + path));
    }
  }
  return quota;
}

}  // namespace

int available_cores() {
  const int allowed = std::min(omp_get_num_procs(), omp_get_max_threads());
  return static_cast<int>(std::min<double>(allowed, std::ceil(cgroup_quota())));
}

FlushDenormals::FlushDenormals() : before_(float_mode()) { set_float_mode(before_ | kFlushBits); }

FlushDenormals::~FlushDenormals() { set_float_mode(before_); }

}  // namespace tahr::backend::cpu
