#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "backend/cpu/plan/plan.h"

namespace tahr::backend::cpu {

/// Owns a plan's memory and runs its phases on a team of threads.
class Executor {
 public:
  /// With `timed`, adds up the time spent in each step.
  Executor(Plan plan, int threads, bool timed);

  void run(std::span<const Tensor> inputs, int64_t rows);

  /// Where output `position` is, for as long as the pointer is held.
  std::shared_ptr<void> output(size_t position) const;

  std::string describe() const;

 private:
  // A buffer's address for some thread, lane and first row.
  struct Address {
    float* base = nullptr;
    int64_t per_thread = 0;
    int64_t per_lane = 0;
    int64_t per_row = 0;
  };

  struct Task {
    StepId step;
    int64_t index;
  };

  struct alignas(64) PhaseState {
    std::vector<Task> tasks;       // Of a Whole phase, in this run.
    std::vector<BufferId> summed;  // Of a stage.
    std::atomic<int64_t> claimed = 0;
  };

  struct alignas(64) Worker {
    int thread = 0;
    std::vector<float*> buffers;
    std::vector<double> seconds;
  };

  void allocate_memory();
  void list_tasks();
  void work(Worker& worker, int64_t rows);
  void run_lane(Worker& worker, size_t phase, int64_t lane, int64_t rows);
  void call(Worker& worker, StepId id, Call arguments, int64_t lane, int64_t first_row);

  Plan plan_;
  std::shared_ptr<void> memory_;
  float* thread_arenas_ = nullptr;
  std::vector<Address> addresses_;
  std::vector<BufferId> inputs_;
  std::vector<int64_t> lanes_read_;
  std::vector<Sources> settled_;
  std::vector<uint64_t> versions_seen_;
  std::vector<PhaseState> phases_;
  std::vector<Worker> workers_;
};

}  // namespace tahr::backend::cpu
