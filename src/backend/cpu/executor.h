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
  /// With `timed`, finds the least time that each step takes on a full batch.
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
    StepId step;  // kNone for a lane.
    int64_t index;
  };

  // The tasks, or lanes, of a phase that one thread starts with.
  struct alignas(64) Share {
    std::vector<Task> tasks;
    std::atomic<size_t> claimed = 0;
  };

  struct PhaseState {
    std::vector<Share> shares;
    std::vector<BufferId> summed;  // Of a stage.
    bool is_idle = false;
  };

  struct alignas(64) Worker {
    int thread = 0;
    std::vector<float*> buffers;
    std::vector<double> seconds;
  };

  void allocate_memory();
  void deal_tasks();
  void check_settled_steps();
  void note_times(int64_t rows);
  void work(Worker& worker, int64_t rows);
  void work_on(Worker& worker, size_t phase, Share& share, int64_t rows);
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
  std::vector<char> is_fresh_;  // By step: its results are still good.
  std::vector<PhaseState> phases_;
  std::vector<Worker> workers_;
  std::vector<double> least_seconds_;
};

}  // namespace tahr::backend::cpu
