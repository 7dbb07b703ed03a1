#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <span>

namespace tahr {

/// `thread` is 0 for the caller, and below the team's size for the other threads. A task must not
/// throw.
using TeamTask = std::function<void(int thread, int64_t task)>;

/// Runs the tasks from 0 to before `ends.back()` on a team of `ends.size()` threads, of which the
/// caller is one. Thread t starts with those from `ends[t - 1]` to before `ends[t]`, and then takes
/// from the others. Nobody waits for a thread that has begun no task, so one that has lost its core
/// to other work holds nothing up.
///
/// A caller keeps its team until it ends, and a forked child starts its own. A task must not call
/// this.
void run_on_team(std::span<const int64_t> ends, const TeamTask& run);

/// As above, with the tasks divided evenly among the threads.
void run_on_team(int threads, int64_t tasks, const TeamTask& run);

/// How long the calling thread has run, without the time that it has waited for a core.
std::chrono::nanoseconds cpu_time_of_thread();

}  // namespace tahr
