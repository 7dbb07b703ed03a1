#include "backend/cpu/executor.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstring>
#include <utility>

#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/prefetcher.h"
#include "core/denormals.h"
#include "core/fail.h"
#include "core/memory.h"
#include "core/system/numa.h"
#include "core/team.h"

namespace tahr::backend::cpu {

Executor::Executor(Plan plan, const Replicas& replicas, int threads, bool timed,
                   std::shared_ptr<Arena> arena)
    : plan_(std::move(plan)),
      tables_(plan_, replicas),
      arena_(std::move(arena)),
      addresses_(replicas.count, std::vector<Address>(plan_.buffers.size())),
      rows_(replicas.count),
      lanes_read_(plan_.calls.size()),
      settled_(find_settled_calls(plan_)),
      versions_seen_(plan_.calls.size()),
      is_fresh_(plan_.calls.size()),
      phases_(plan_.phases.size()),
      workers_(threads) {
  allocate_memory(replicas);
  plan_reductions(*replicas.reducer);
  const Flow flow(plan_);
  size_t most_buffers = 0;
  for (size_t phase = 0; phase < phases_.size(); ++phase) {
    phases_[phase].deal = deal_tasks(plan_, plan_.phases[phase], threads, replicas.count);
    for (const CallId id : plan_.phases[phase].calls) {
      const KernelCall& kernel_call = plan_.calls[id];
      most_buffers = std::max(most_buffers, kernel_call.inputs.size() + kernel_call.outputs.size());
      for (const BufferId output : kernel_call.outputs) {
        if (output == kNone || plan_.buffers[output].kind != Buffer::Kind::Lanes) continue;
        phases_[phase].summed.push_back(output);
        for (const CallId reader : flow.readers[output]) {
          lanes_read_[reader] = plan_.phases[phase].lanes;
        }
      }
    }
  }
  for (int thread = 0; thread < threads; ++thread) {
    workers_[thread].thread = thread;
    // The spare entries keep threads off each other's cache lines.
    workers_[thread].buffers.resize(most_buffers + 8);
    if (timed) workers_[thread].seconds.resize(plan_.calls.size());
  }
}

void Executor::label_calls(const graph::Graph& graph) {
  constexpr std::array kRoles = {"forward", "backward", "update"};
  for (const KernelCall& kernel_call : plan_.calls) {
    const graph::Origin& origin = graph.nodes()[kernel_call.position].origin;
    labels_.emplace_back(trace::Kind::Compute, kernel_call.name,
                         origin.layer.empty() ? "(other)" : origin.layer,
                         kRoles.at(static_cast<size_t>(origin.role)));
  }
}

void Executor::allocate_memory(const Replicas& replicas) {
  const auto count = static_cast<double>(replicas.count);
  double floats = static_cast<double>(plan_.shared_size) * count +
                  static_cast<double>(plan_.thread_size) * static_cast<double>(workers_.size());
  const Flow flow(plan_);
  for (BufferId id = 0; id < plan_.buffers.size(); ++id) {
    const Buffer& buffer = plan_.buffers[id];
    if (buffer.home == Buffer::Home::Input) inputs_.push_back(id);
    if ((buffer.variable && flow.writer[id] == kNone) || buffer.home == Buffer::Home::Exchange) {
      floats += static_cast<double>(buffer.size) * (buffer.is_replicated ? count : 1);
    }
  }
  if (floats * sizeof(float) > static_cast<double>(memory_limit())) {
    reject("the model needs {} of memory at batch size {}{}, and this machine has {}",
           format_bytes(floats * sizeof(float)), plan_.max_rows,
           count > 1 ? fmt::format(" for each of {} replicas", replicas.count) : "",
           format_bytes(memory_limit()));
  }
  for (const BufferId id : plan_.outputs) {
    const Buffer& buffer = plan_.buffers[id];
    const int64_t rows = buffer.kind == Buffer::Kind::Batch ? plan_.max_rows : 1;
    outputs_.push_back(allocate(rows * buffer.size * sizeof(float)));
  }
  for (int64_t replica = 0; replica < replicas.count; ++replica) place_buffers(replicas, replica);

  for (const Plan::Update& update : plan_.updates) {
    const graph::VariablePtr& variable = plan_.buffers[update.variable].variable;
    if (const auto copies = replicas.copies.find(variable.get()); copies != replicas.copies.end()) {
      updated_.insert(updated_.end(), copies->second.begin(), copies->second.end());
    } else if (replicas.count > 1 && plan_.buffers[update.value].is_replicated) {
      fail("the replicas share '{}', but each would give it its own value", variable->name());
    } else {
      updated_.push_back(variable);
    }
  }
  std::erase_if(updated_, [&](const auto& variable) { return tables_.edits(*variable); });
}

void Executor::place_buffers(const Replicas& replicas, int64_t replica) {
  for (BufferId id = 0; id < plan_.buffers.size(); ++id) {
    Buffer& buffer = plan_.buffers[id];
    Address& address = addresses_[replica][id];
    if (buffer.kind == Buffer::Kind::Batch) address.per_row = buffer.size;
    if (buffer.kind == Buffer::Kind::Lanes) address.per_lane = buffer.size;
    switch (buffer.home) {
      case Buffer::Home::Thread: address = {.per_thread = plan_.thread_size}; break;
      case Buffer::Home::Constant:
        address.base = static_cast<float*>(buffer.constant.data());
        break;
      case Buffer::Home::Variable: {
        const auto copies = replicas.copies.find(buffer.variable.get());
        const bool is_shared = copies == replicas.copies.end();
        variables_.emplace_back(&address, is_shared ? buffer.variable : copies->second[replica]);
        break;
      }
      case Buffer::Home::Shared:
      case Buffer::Home::Input:
      case Buffer::Home::Exchange: break;
    }
  }
}

// One thread has drawn or loaded the variables, so they all lie on its NUMA node. The arena needs
// no such help: each of its pages is first touched by a thread that works on it.
void Executor::spread_variables() const {
  const std::vector<NumaNode> team = place_team(allowed_nodes(), static_cast<int>(workers_.size()));
  for (const Buffer& buffer : plan_.buffers) {
    if (team.empty() || !buffer.variable) continue;
    const Tensor& value = buffer.variable->memory();
    spread_pages(value.data(), value.byte_size(), team);
  }
}

void Executor::move_into_arena() {
  const int64_t shared_size = plan_.shared_size * std::ssize(rows_);
  const int64_t size = shared_size + plan_.thread_size * std::ssize(workers_);
  tenancy_ = ++arena_->tenants;
  if (size > arena_->size || !arena_->memory) {
    arena_->memory.reset();
    arena_->memory = allocate(size * sizeof(float));
    arena_->size = size;
  }
  std::ranges::fill(versions_seen_, 0);
  auto* memory = static_cast<float*>(arena_->memory.get());
  thread_arenas_ = memory + shared_size;
  for (int64_t replica = 0; replica < rows_.size(); ++replica) {
    for (BufferId id = 0; id < plan_.buffers.size(); ++id) {
      const Buffer& buffer = plan_.buffers[id];
      float*& base = addresses_[replica][id].base;
      if (buffer.home == Buffer::Home::Thread) base = thread_arenas_ + buffer.offset;
      if (buffer.home == Buffer::Home::Shared) {
        base = memory + buffer.offset + (buffer.is_replicated ? replica * plan_.shared_size : 0);
      }
    }
  }
}

void Executor::plan_reductions(collective::Reducer& reducer) {
  for (const Plan::Bucket& bucket : plan_.buckets) {
    phases_[bucket.ready].leaving.push_back(reductions_.size());
    phases_[bucket.due].arriving.push_back(reductions_.size());
    collective::Reduction& reduction = *reductions_.emplace_back(reducer.plan(bucket.payload));
    for (const CallId id : bucket.calls) {
      const KernelCall& kernel_call = plan_.calls[id];
      const int64_t offset = plan_.buffers[kernel_call.inputs[0]].offset;
      for (int64_t replica = 0; replica < rows_.size(); ++replica) {
        addresses_[replica][kernel_call.inputs[0]].base = reduction.input(replica) + offset;
        addresses_[replica][kernel_call.outputs[0]].base = reduction.output() + offset;
      }
    }
  }
}

void Executor::check_settled_calls() {
  for (size_t phase = 0; phase < phases_.size(); ++phase) {
    PhaseState& state = phases_[phase];
    state.is_idle = true;
    for (const CallId id : plan_.phases[phase].calls) {
      if (settled_[id]) {
        uint64_t versions = 1;
        for (const graph::Variable* variable : *settled_[id]) versions += variable->version();
        is_fresh_[id] = std::exchange(versions_seen_[id], versions) == versions ? 1 : 0;
      }
      state.is_idle &= is_fresh_[id] != 0;
    }
  }
}

void Executor::clear_empty_shares() {
  for (size_t replica = 0; replica < rows_.size(); ++replica) {
    for (BufferId id = 0; rows_[replica] == 0 && id < plan_.buffers.size(); ++id) {
      const Buffer& buffer = plan_.buffers[id];
      if (buffer.home == Buffer::Home::Exchange && buffer.needs_rows) {
        std::fill_n(addresses_[replica][id].base, buffer.size, 0.F);
      }
    }
  }
}

void Executor::run(std::span<const Tensor> inputs, std::span<const int64_t> rows) {
  const std::scoped_lock lock(arena_->mutex);
  if (tenancy_ == 0) spread_variables();
  if (tenancy_ == 0 || tenancy_ != arena_->tenants) move_into_arena();
  std::ranges::copy(rows, rows_.begin());
  for (const BufferId id : inputs_) {
    auto* next = static_cast<float*>(const_cast<void*>(inputs[plan_.buffers[id].offset].data()));
    for (size_t replica = 0; replica < rows.size(); ++replica) {
      addresses_[replica][id].base = next;
      next += rows[replica] * addresses_[replica][id].per_row;
    }
  }
  // A variable may have moved. Reading it must not count as a change.
  for (const auto& [address, variable] : variables_) {
    const Tensor& value = tables_.is_sharded(*variable) ? variable->memory() : variable->value();
    address->base = static_cast<float*>(const_cast<void*>(value.data()));
  }
  clear_empty_shares();
  check_settled_calls();
  for (const graph::VariablePtr& variable : updated_) variable->edit();
  const TableUpdates::Locate locate = [this](int64_t replica, BufferId id) {
    const bool is_skipped = rows_[replica] == 0 && plan_.buffers[id].needs_rows;
    return is_skipped ? nullptr : addresses_[replica][id].base;
  };
  for (size_t phase = 0; phase < phases_.size(); ++phase) {
    const PhaseState& state = phases_[phase];
    if (state.is_idle) continue;
    tables_.before_phase(phase, locate);
    for (round_ = 0; round_ < state.deal.rounds; ++round_) {
      run_on_team(state.deal.share_ends, [this, phase](int thread, int64_t task) {
        Worker& worker = workers_[thread];
        const Task& own = phases_[phase].deal.tasks[task];
        worker.seconds.empty() ? run_task(worker, phase, own) : time_task(worker, phase, own);
      });
    }
    tables_.after_phase(phase, locate);
    if (!state.leaving.empty() || !state.arriving.empty()) exchange(state);
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Address& address = addresses_[0][plan_.outputs[i]];
    const int64_t size = plan_.buffers[plan_.outputs[i]].size * (address.per_row > 0 ? rows[0] : 1);
    std::memcpy(outputs_[i].get(), address.base, size * sizeof(float));
  }
  if (!workers_[0].seconds.empty()) note_times();
}

// Keeps the least times, because other work on the machine only ever adds time.
void Executor::note_times() {
  if (rows_[0] == plan_.max_rows) {
    timings_.calls.resize(plan_.calls.size(), INFINITY);
    for (size_t id = 0; id < plan_.calls.size(); ++id) {
      double seconds = 0;
      for (const Worker& worker : workers_) seconds += worker.seconds[id];
      timings_.calls[id] = std::min(timings_.calls[id], seconds);
    }
    for (const Worker& worker : workers_) {
      for (const auto& [key, seconds] : worker.task_seconds) {
        double& least = timings_.tasks.try_emplace(key, seconds).first->second;
        least = std::min(least, seconds);
      }
    }
  }
  for (Worker& worker : workers_) {
    std::ranges::fill(worker.seconds, 0);
    worker.task_seconds.clear();
  }
}

int64_t Executor::rows_for(const KernelCall& kernel_call, int64_t replica) const {
  if (kernel_call.tokens.list == kNone || rows_[replica] == 0) return rows_[replica];
  return *as_ints(addresses_[replica][kernel_call.tokens.list].base);
}

void Executor::run_task(Worker& worker, size_t phase, const Task& task) {
  const FlushDenormals flush;
  const auto [kernel_call, replica, index] = task;
  if (kernel_call == kNone) return run_lane(worker, phase, replica, index);
  const KernelCall& own = plan_.calls[kernel_call];
  if (is_fresh_[kernel_call] != 0 || round_ >= own.rounds ||
      (rows_[replica] == 0 && own.needs_rows))
    return;
  const Call arguments = {.rows = rows_for(own, replica),
                          .task = index,
                          .round = round_,
                          .lanes = lanes_read_[kernel_call]};
  call(worker, kernel_call, arguments, {replica});
}

// The thread's own clock stops while other work has its core, which one long task would not escape.
void Executor::time_task(Worker& worker, size_t phase, const Task& task) {
  const std::chrono::nanoseconds start = cpu_time_of_thread();
  run_task(worker, phase, task);
  const std::chrono::duration<double> seconds = cpu_time_of_thread() - start;
  worker.task_seconds.push_back({{phase, round_, task}, seconds.count()});
}

void Executor::exchange(const PhaseState& phase) {
  const trace::Span span(trace::Kind::Communication, "sum over the replicas");
  for (const size_t bucket : phase.leaving) {
    collective::Reduction& reduction = *reductions_[bucket];
    run_on_team(static_cast<int>(workers_.size()), reduction.tasks(), [&](int, int64_t task) {
      const FlushDenormals flush;
      reduction.prepare(task);
    });
  }
  const FlushDenormals flush;
  for (const size_t bucket : phase.leaving) reductions_[bucket]->start();
  for (const size_t bucket : phase.arriving) reductions_[bucket]->finish();
}

void Executor::run_lane(Worker& worker, size_t phase, int64_t replica, int64_t lane) {
  const Phase& stage = plan_.phases[phase];
  for (const BufferId id : phases_[phase].summed) {
    const Address& sums = addresses_[replica][id];
    std::fill_n(sums.base + lane * sums.per_lane, plan_.buffers[id].cleared, 0.F);
  }
  const int64_t rows = rows_for(plan_.calls[stage.calls[0]], replica);
  const int64_t begin = rows * lane / stage.lanes;
  const int64_t count = rows * (lane + 1) / stage.lanes - begin;
  const int64_t tiles = ceil_div(count, stage.tile_rows);
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const int64_t first = count * tile / tiles;
    for (const Visit& visit : stage.visits) {
      run_visit(worker, visit, {replica, lane, begin + first}, count * (tile + 1) / tiles - first);
    }
  }
}

float* Executor::address_of(const Worker& worker, BufferId buffer, const Place& place) const {
  const Address& address = addresses_[place.replica][buffer];
  return address.base + worker.thread * address.per_thread + place.lane * address.per_lane +
         place.first_row * address.per_row;
}

void Executor::run_visit(Worker& worker, const Visit& visit, const Place& place, int64_t rows) {
  for (const auto& [buffer, from, count] : visit.slides) {
    float* window = address_of(worker, buffer, place);
    std::memmove(window, window + from, count * sizeof(float));
  }
  Call arguments = {.rows = rows, .begin = visit.begin, .end = rows * visit.end};
  std::optional<Prefetcher> ahead;
  if (visit.looks_ahead) arguments.ahead = &ahead.emplace();
  for (const auto& [buffer, first, count, is_next_tile] : visit.wanted) {
    const Place tile = {place.replica, place.lane, place.first_row + (is_next_tile ? rows : 0)};
    ahead->add(address_of(worker, buffer, tile) + first, 1, rows * count, 0);
  }
  call(worker, visit.call, arguments, place, visit.origins);
}

void Executor::call(Worker& worker, CallId id, Call arguments, const Place& place,
                    std::span<const int64_t> origins) {
  const KernelCall& kernel_call = plan_.calls[id];
  float** next = worker.buffers.data();
  for (const std::vector<BufferId>* buffers : {&kernel_call.inputs, &kernel_call.outputs}) {
    for (const BufferId buffer : *buffers)
      *next++ = buffer == kNone ? nullptr : address_of(worker, buffer, place);
  }
  for (size_t i = 0; i < origins.size(); ++i) worker.buffers[i] -= origins[i];
  arguments.buffers = worker.buffers.data();
  arguments.inputs = static_cast<int>(kernel_call.inputs.size());
  arguments.threads = std::ssize(workers_);
  arguments.scratch = thread_arenas_ + worker.thread * plan_.thread_size + plan_.scratch_offset;
  if (!labels_.empty()) {
    const trace::Span span(labels_[id]);
    return kernel_call.run(arguments);
  }
  if (worker.seconds.empty()) return kernel_call.run(arguments);
  const auto start = std::chrono::steady_clock::now();
  kernel_call.run(arguments);
  worker.seconds[id] +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::shared_ptr<void> Executor::output(size_t position) const { return outputs_[position]; }

std::string Executor::describe() const {
  return cpu::describe(plan_, static_cast<int>(workers_.size()), timings_);
}

}  // namespace tahr::backend::cpu
