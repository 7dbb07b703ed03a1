#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/plan/plan.h"
#include "backend/cpu/plan/speed_up.h"
#include "backend/cpu/plan/tasks.h"
#include "backend/cpu/tables/table_updates.h"
#include "core/trace.h"

namespace tahr::backend::cpu {

/// Working memory that executors take turns in, so that programs for many shapes need no more than
/// the largest of them.
struct Arena {
  std::mutex mutex;
  std::shared_ptr<void> memory;
  int64_t size = 0;
  /// The count of users so far. The latest has its packed weights in the arena.
  uint64_t tenants = 0;
};

/// Runs a plan's phases on a team of threads, each phase for all replicas.
class Executor {
 public:
  /// With `timed`, finds the least time that each kernel call and task takes on a full batch.
  Executor(Plan plan, const Replicas& replicas, int threads, bool timed,
           std::shared_ptr<Arena> arena);

  /// Has a profile show each kernel call under the layer that it works for in `graph`, the plan's.
  void label_calls(const graph::Graph& graph);

  void run(std::span<const Tensor> inputs, std::span<const int64_t> rows);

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

  // Whose part of the buffers a run gets.
  struct Place {
    int64_t replica = 0;
    int64_t lane = 0;
    int64_t first_row = 0;
  };

  struct PhaseState {
    Deal deal;
    std::vector<BufferId> summed;  // The buffers that a stage's lanes sum into.
    std::vector<size_t> leaving;   // The buckets that this phase sends.
    std::vector<size_t> arriving;
    bool is_idle = false;
  };

  struct alignas(64) Worker {
    int thread = 0;
    std::vector<float*> buffers;
    std::vector<double> seconds;  // By kernel call, if they are timed.
    std::vector<std::pair<Timings::TaskKey, double>> task_seconds;
  };

  void allocate_memory(const Replicas& replicas);
  void place_buffers(const Replicas& replicas, int64_t replica);
  void spread_variables() const;
  void move_into_arena();
  void plan_reductions(collective::Reducer& reducer);
  void check_settled_calls();
  void clear_empty_shares();
  void note_times();
  int64_t rows_for(const KernelCall& kernel_call, int64_t replica) const;
  void run_task(Worker& worker, size_t phase, const Task& task);
  void time_task(Worker& worker, size_t phase, const Task& task);
  void exchange(const PhaseState& phase);
  void run_lane(Worker& worker, size_t phase, int64_t replica, int64_t lane);
  float* address_of(const Worker& worker, BufferId buffer, const Place& place) const;
  void run_visit(Worker& worker, const Visit& visit, const Place& place, int64_t rows);
  void call(Worker& worker, CallId id, Call arguments, const Place& place,
            std::span<const int64_t> origins = {});

  Plan plan_;
  TableUpdates tables_;
  std::shared_ptr<Arena> arena_;
  uint64_t tenancy_ = 0;
  std::vector<std::shared_ptr<void>> outputs_;
  float* thread_arenas_ = nullptr;
  std::vector<std::vector<Address>> addresses_;  // By replica.
  std::vector<int64_t> rows_;                    // By replica.
  std::vector<std::pair<Address*, graph::VariablePtr>> variables_;
  std::vector<graph::VariablePtr> updated_;
  std::vector<std::unique_ptr<collective::Reduction>> reductions_;  // By bucket.
  std::vector<BufferId> inputs_;
  std::vector<int64_t> lanes_read_;
  std::vector<Sources> settled_;
  std::vector<uint64_t> versions_seen_;
  std::vector<char> is_fresh_;  // By kernel call: its results are still good.
  std::vector<PhaseState> phases_;
  int64_t round_ = 0;
  std::vector<Worker> workers_;
  Timings timings_;
  std::vector<trace::Label> labels_;  // By kernel call, if it is profiled.
};

}  // namespace tahr::backend::cpu
