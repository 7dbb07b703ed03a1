#include "backend/cpu/executor.h"

#include <omp.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/threads.h"
#include "core/fail.h"
#include "core/memory.h"

namespace tahr::backend::cpu {

Executor::Executor(Plan plan, int threads, bool timed)
    : plan_(std::move(plan)),
      addresses_(plan_.buffers.size()),
      lanes_read_(plan_.steps.size()),
      settled_(find_settled_steps(plan_)),
      versions_seen_(plan_.steps.size()),
      is_fresh_(plan_.steps.size()),
      phases_(plan_.phases.size()),
      workers_(threads) {
  allocate_memory();
  deal_tasks();
  const Flow flow(plan_);
  size_t most_buffers = 0;
  for (size_t phase = 0; phase < phases_.size(); ++phase) {
    for (const StepId id : plan_.phases[phase].steps) {
      const Step& step = plan_.steps[id];
      most_buffers = std::max(most_buffers, step.inputs.size() + step.outputs.size());
      for (const BufferId output : step.outputs) {
        if (output == kNone || plan_.buffers[output].kind != Buffer::Kind::Lanes) continue;
        phases_[phase].summed.push_back(output);
        for (const StepId reader : flow.readers[output]) {
          lanes_read_[reader] = plan_.phases[phase].lanes;
        }
      }
    }
  }
  for (int thread = 0; thread < threads; ++thread) {
    workers_[thread].thread = thread;
    workers_[thread].buffers.resize(most_buffers + 8);  // The rest keeps threads' lines apart.
    if (timed) workers_[thread].seconds.resize(plan_.steps.size());
  }
}

void Executor::allocate_memory() {
  double floats = static_cast<double>(plan_.shared_size) +
                  static_cast<double>(plan_.thread_size) * static_cast<double>(workers_.size());
  const Flow flow(plan_);
  for (BufferId id = 0; id < plan_.buffers.size(); ++id) {
    const Buffer& buffer = plan_.buffers[id];
    if (buffer.variable && flow.writer[id] == kNone) floats += static_cast<double>(buffer.size);
  }
  if (floats * sizeof(float) > static_cast<double>(memory_limit())) {
    reject("the model needs {} of memory at batch size {}, and this machine has {}",
           format_bytes(floats * sizeof(float)), plan_.max_rows, format_bytes(memory_limit()));
  }
  memory_ = allocate((plan_.shared_size + plan_.thread_size * workers_.size()) * sizeof(float));
  auto* shared = static_cast<float*>(memory_.get());
  thread_arenas_ = shared + plan_.shared_size;

  for (BufferId id = 0; id < plan_.buffers.size(); ++id) {
    Buffer& buffer = plan_.buffers[id];
    Address& address = addresses_[id];
    if (buffer.kind == Buffer::Kind::Batch) address.per_row = buffer.size;
    if (buffer.kind == Buffer::Kind::Lanes) address.per_lane = buffer.size;
    switch (buffer.home) {
      case Buffer::Home::Shared: address.base = shared + buffer.offset; break;
      case Buffer::Home::Thread:
        address = {.base = thread_arenas_ + buffer.offset, .per_thread = plan_.thread_size};
        break;
      case Buffer::Home::Constant:
        address.base = static_cast<float*>(buffer.constant.data());
        break;
      case Buffer::Home::Variable: address.base = buffer.variable->edit().data(); break;
      case Buffer::Home::Input: inputs_.push_back(id); break;
    }
  }
}

// Each thread gets the same stretch of every step's tasks and of every stage's rows, so that what
// it reads is mostly what it wrote, and still in its own cache.
void Executor::deal_tasks() {
  const int64_t threads = std::ssize(workers_);
  for (size_t phase = 0; phase < phases_.size(); ++phase) {
    std::vector<Share>& shares = phases_[phase].shares;
    shares = std::vector<Share>(threads);
    int64_t next = 0;
    const auto deal = [&](StepId step, int64_t count) {
      for (int64_t task = 0; task < count; ++task) {
        shares[count > 1 ? task * threads / count : next++ % threads].tasks.push_back({step, task});
      }
    };
    deal(kNone, plan_.phases[phase].lanes);
    if (plan_.phases[phase].kind == Step::Kind::Tile) continue;
    for (const StepId id : plan_.phases[phase].steps) deal(id, plan_.steps[id].tasks);
  }
}

void Executor::check_settled_steps() {
  for (size_t phase = 0; phase < phases_.size(); ++phase) {
    PhaseState& state = phases_[phase];
    state.is_idle = true;
    for (const StepId id : plan_.phases[phase].steps) {
      if (settled_[id]) {
        uint64_t versions = 1;
        for (const graph::Variable* variable : *settled_[id]) versions += variable->version();
        is_fresh_[id] = std::exchange(versions_seen_[id], versions) == versions ? 1 : 0;
      }
      state.is_idle &= is_fresh_[id] != 0;
    }
  }
}

void Executor::run(std::span<const Tensor> inputs, int64_t rows) {
  for (const BufferId id : inputs_) {
    const void* data = inputs[plan_.buffers[id].offset].data();
    addresses_[id].base = static_cast<float*>(const_cast<void*>(data));
  }
  check_settled_steps();
  for (const Plan::Update& update : plan_.updates) plan_.buffers[update.variable].variable->edit();
#pragma omp parallel num_threads(static_cast<int>(workers_.size()))
  work(workers_[omp_get_thread_num()], rows);
  if (!workers_[0].seconds.empty()) note_times(rows);
}

// The least, because other work on the machine only ever adds time.
void Executor::note_times(int64_t rows) {
  least_seconds_.resize(plan_.steps.size(), INFINITY);
  for (size_t id = 0; id < least_seconds_.size(); ++id) {
    double seconds = 0;
    for (Worker& worker : workers_) seconds += std::exchange(worker.seconds[id], 0);
    if (rows == plan_.max_rows) least_seconds_[id] = std::min(least_seconds_[id], seconds);
  }
}

void Executor::work(Worker& worker, int64_t rows) {
  const FlushDenormals flush;
  for (size_t phase = 0; phase < phases_.size(); ++phase) {
    if (phases_[phase].is_idle) continue;
    // A thread that is done with its own share takes from the others'.
    std::vector<Share>& shares = phases_[phase].shares;
    for (size_t turn = 0; turn < shares.size(); ++turn) {
      work_on(worker, phase, shares[(worker.thread + turn) % shares.size()], rows);
    }
#pragma omp barrier
    // OpenMP may grant fewer threads than there are shares.
    for (size_t own = worker.thread; own < shares.size(); own += omp_get_num_threads()) {
      shares[own].claimed.store(0, std::memory_order_relaxed);
    }
  }
}

void Executor::work_on(Worker& worker, size_t phase, Share& share, int64_t rows) {
  while (share.claimed.load(std::memory_order_relaxed) < share.tasks.size()) {
    const size_t next = share.claimed.fetch_add(1, std::memory_order_relaxed);
    if (next >= share.tasks.size()) return;
    const auto [step, index] = share.tasks[next];
    if (step == kNone) {
      run_lane(worker, phase, index, rows);
    } else if (is_fresh_[step] == 0) {
      call(worker, step, {.rows = rows, .task = index, .lanes = lanes_read_[step]}, 0, 0);
    }
  }
}

void Executor::run_lane(Worker& worker, size_t phase, int64_t lane, int64_t rows) {
  const Phase& stage = plan_.phases[phase];
  for (const BufferId id : phases_[phase].summed) {
    std::fill_n(addresses_[id].base + lane * addresses_[id].per_lane, plan_.buffers[id].cleared,
                0.F);
  }
  const int64_t begin = rows * lane / stage.lanes;
  const int64_t count = rows * (lane + 1) / stage.lanes - begin;
  const int64_t tiles = ceil_div(count, stage.tile_rows);
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const int64_t first = count * tile / tiles;
    const Call arguments = {.rows = count * (tile + 1) / tiles - first};
    for (const StepId id : stage.steps) call(worker, id, arguments, lane, begin + first);
  }
}

void Executor::call(Worker& worker, StepId id, Call arguments, int64_t lane, int64_t first_row) {
  const Step& step = plan_.steps[id];
  float** next = worker.buffers.data();
  for (const std::vector<BufferId>* buffers : {&step.inputs, &step.outputs}) {
    for (const BufferId buffer : *buffers) {
      const Address address = buffer == kNone ? Address() : addresses_[buffer];
      *next++ = address.base + worker.thread * address.per_thread + lane * address.per_lane +
                first_row * address.per_row;
    }
  }
  arguments.buffers = worker.buffers.data();
  arguments.inputs = static_cast<int>(step.inputs.size());
  arguments.scratch = thread_arenas_ + worker.thread * plan_.thread_size + plan_.scratch_offset;
  if (worker.seconds.empty()) return step.run(arguments);
  const double start = omp_get_wtime();
  step.run(arguments);
  worker.seconds[id] += omp_get_wtime() - start;
}

std::shared_ptr<void> Executor::output(size_t position) const {
  return {memory_, addresses_[plan_.outputs[position]].base};
}

std::string Executor::describe() const {
  return cpu::describe(plan_, static_cast<int>(workers_.size()), least_seconds_);
}

}  // namespace tahr::backend::cpu
