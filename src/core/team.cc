#include "core/team.h"

#include <omp.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <ctime>
#include <map>
#include <memory>
#include <thread>
#include <tuple>
#include <vector>

#include "core/fail.h"
#include "core/system/numa.h"

namespace tahr {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Waits by spinning while the thread has its core to itself, since waking it would take longer
/// than many tasks. While other work takes a part of the core, it soon sleeps instead.
class Waiter {
 public:
  void wait_while(const std::atomic<int32_t>& value, int32_t old) {
    if (spin(value, old, kAlwaysSpun)) return;
    if (!shares_core() && spin(value, old, kSpunOnOwnCore)) return;
    const Clock::time_point asleep = Clock::now();
    value.wait(old);
    window_start_ += Clock::now() - asleep;
  }

 private:
  static constexpr auto kAlwaysSpun = 10us;
  static constexpr auto kSpunOnOwnCore = 500us;
  static constexpr auto kWindow = 20ms;  // Several of the scheduler's time slices.
  static constexpr auto kSharingRemembered = 100ms;
  static constexpr double kLeastPartOfOwnCore = 0.8;

  static bool spin(const std::atomic<int32_t>& value, int32_t old, Clock::duration duration) {
    for (const Clock::time_point end = Clock::now() + duration; Clock::now() < end;) {
      if (value.load(std::memory_order_acquire) != old) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#endif
    }
    return false;
  }

  // Counting preemptions would not do: even an idle machine has dozens of short ones a second.
  bool shares_core() {
    const Clock::time_point now = Clock::now();
    if (const Clock::duration awake = now - window_start_; awake >= kWindow) {
      const Clock::duration cpu_time = cpu_time_of_thread();
      const bool is_recent = awake < kSharingRemembered;  // Else the caller may have been idle.
      if (is_recent && cpu_time - cpu_time_ < kLeastPartOfOwnCore * awake) last_shared_ = now;
      cpu_time_ = cpu_time;
      window_start_ = now;
    }
    return now - last_shared_ < kSharingRemembered;
  }

  Clock::time_point window_start_;  // Moved later by the time that the thread sleeps here.
  Clock::duration cpu_time_{};      // At the window's start.
  Clock::time_point last_shared_;
};

// Under OMP_PROC_BIND, the OpenMP library that oneDNN loads pins the first thread to one place,
// which the others would inherit. A helper must not ask for its place itself: if the caller forked
// just then, LLVM's library would stay locked in the child.
std::vector<std::vector<int>> openmp_places() {
  std::vector<std::vector<int>> places(omp_get_num_places());
  for (int place = 0; place < std::ssize(places); ++place) {
    places[place].resize(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, places[place].data());
  }
  return places;
}

class Team {
 public:
  explicit Team(size_t threads)
      : shares_(threads), nodes_(place_team(allowed_nodes(), static_cast<int>(threads))) {}
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  ~Team() {
    is_closed_ = true;
    announce();
    for (std::thread& helper : helpers_) helper.join();
  }

  void run(std::span<const int64_t> ends, const TeamTask& task) {
    while (helpers_.size() + 1 < shares_.size()) {
      helpers_.emplace_back(&Team::help, this, static_cast<int>(helpers_.size()) + 1);
    }
    task_ = &task;
    unfinished_.store(static_cast<int32_t>(ends.back()), std::memory_order_relaxed);
    for (size_t thread = 0; thread < ends.size(); ++thread) {
      const uint64_t begin = thread > 0 ? ends[thread - 1] : 0;
      shares_[thread].range.store(static_cast<uint64_t>(ends[thread]) << 32 | begin,
                                  std::memory_order_release);
    }
    announce();
    take_tasks(0);
    while (const int32_t left = unfinished_.load()) waiter_.wait_while(unfinished_, left);
  }

 private:
  // A thread's range of tasks: the next task in the low half of a word, and the end in the high.
  // With both in one word, a claim that succeeds is of the current round, however late its thread
  // comes.
  struct alignas(64) Share {
    std::atomic<uint64_t> range = 0;
  };

  static bool has_task(uint64_t range) { return static_cast<uint32_t>(range) < range >> 32; }

  void announce() {
    ++round_;
    round_.notify_all();
  }

  void take_tasks(int thread) {
    int32_t finished = 0;
    for (size_t turn = 0; turn < shares_.size(); ++turn) {
      std::atomic<uint64_t>& range = shares_[(thread + turn) % shares_.size()].range;
      while (has_task(range.load(std::memory_order_relaxed))) {
        const uint64_t claim = range.fetch_add(1, std::memory_order_acquire);
        if (!has_task(claim)) break;
        (*task_)(thread, static_cast<uint32_t>(claim));
        ++finished;
      }
    }
    if (finished > 0 && unfinished_.fetch_sub(finished) == finished) unfinished_.notify_one();
  }

  void help(int thread) {
    if (!nodes_.empty()) pin_thread(nodes_[thread].processors);
    if (!places_.empty()) pin_thread(places_[thread % places_.size()]);
    Waiter waiter;
    for (int32_t round = round_; !is_closed_; round = round_) {
      take_tasks(thread);
      waiter.wait_while(round_, round);
    }
  }

  alignas(64) std::atomic<int32_t> unfinished_ = 0;
  alignas(64) std::atomic<int32_t> round_ = 0;
  std::atomic<bool> is_closed_ = false;
  const TeamTask* task_ = nullptr;
  std::vector<Share> shares_;
  std::vector<NumaNode> nodes_;  // By thread. The caller is not ours to pin.
  std::vector<std::vector<int>> places_ = openmp_places();
  std::vector<std::thread> helpers_;
  Waiter waiter_;
};

thread_local std::map<size_t, std::unique_ptr<Team>> teams;  // By size.

// A forked child has none of the helper threads, so it can neither use its parent's teams nor end
// them.
void abandon_teams() {
  for (auto& [size, team] : teams) std::ignore = team.release();
}

}  // namespace

std::chrono::nanoseconds cpu_time_of_thread() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

void run_on_team(std::span<const int64_t> ends, const TeamTask& run) {
  if (ends.size() == 1 || ends.back() <= 1) {
    for (int64_t task = 0; task < ends.back(); ++task) run(0, task);
    return;
  }
  if (ends.back() > INT32_MAX) fail("a team cannot take {} tasks at once", ends.back());
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, abandon_teams);
  std::unique_ptr<Team>& team = teams[ends.size()];
  if (!team) team = std::make_unique<Team>(ends.size());
  team->run(ends, run);
}

void run_on_team(int threads, int64_t tasks, const TeamTask& run) {
  std::vector<int64_t> ends;
  for (int thread = 1; thread <= threads; ++thread) ends.push_back(tasks * thread / threads);
  run_on_team(ends, run);
}

}  // namespace tahr
