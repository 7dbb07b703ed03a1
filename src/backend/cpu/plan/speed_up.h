#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "backend/cpu/plan/plan.h"
#include "backend/cpu/plan/tasks.h"

// A model of one replica's full batch on any number of cores. It plays the executor's dealing and
// stealing of tasks, and has a barrier after each round of each phase. A task takes as long
// however many others run, so the bandwidth of memory is left out.

namespace tahr::backend::cpu {

/// To clear one float of a lane's sums, and later add it to the other lanes'.
inline constexpr double kCyclesPerSummedFloat = 0.5;

/// The least seconds that were measured. Empty for a plan that has not been timed.
struct Timings {
  using TaskKey = std::tuple<size_t, int64_t, Task>;  ///< With its phase and round.

  std::vector<double> calls;
  std::map<TaskKey, double> tasks;
};

/// The rows, or tokens, that a stage has in a full batch.
int64_t most_rows(const Plan& plan, const Phase& stage);

/// The estimated cycles of one of a stage's lanes, with clearing its sums.
double lane_cycles(const Plan& plan, const Phase& stage, int64_t lane);

/// The estimated cycles of a phase's tasks on one core, with adding up its lanes afterwards.
double phase_cycles(const Plan& plan, const Phase& phase);

/// The seconds of each phase. Without timings, tasks take their estimated cycles.
std::vector<double> predict_phases(const Plan& plan, const Timings& timings, int cores);

/// The plan and its predicted speed-up, for people to read.
std::string describe(const Plan& plan, int threads, const Timings& timings);

}  // namespace tahr::backend::cpu
