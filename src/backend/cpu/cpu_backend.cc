#include <cstdio>
#include <cstdlib>

#include "backend/backend.h"
#include "backend/cpu/executor.h"
#include "backend/cpu/kernels/gemm.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/lower/lower.h"
#include "backend/cpu/plan/bands.h"
#include "backend/cpu/tokens/pack_tokens.h"
#include "backend/cpu/trunk_cache.h"
#include "backend/device.h"
#include "backend/signature.h"
#include "collective/sums/sum.h"
#include "core/cores.h"
#include "core/fail.h"
#include "core/switches.h"
#include "core/trace.h"

namespace tahr::backend {
namespace cpu {
namespace {

constexpr int kMostThreads = 1024;

Replicas with_reducer(Replicas replicas) {
  static const std::unique_ptr<collective::Reducer> identity =
      collective::make_sum(collective::alone(), {});
  if (replicas.reducer == nullptr) replicas.reducer = identity.get();
  return replicas;
}

Plan make_plan(const graph::Graph& graph, int64_t max_rows, const Replicas& replicas,
               const Arithmetic& arithmetic) {
  Plan plan = lower(graph, max_rows, arithmetic);
  place_updates(plan);
  schedule(plan);
  recompute_cheap_values(plan);
  mark_replicated(plan, [&](const graph::Variable& v) { return replicas.copies.contains(&v); });
  fill_buckets(plan, *replicas.reducer);
  cut_into_bands(plan);
  plan_memory(plan);
  plan_prefetches(plan);
  return plan;
}

class CpuProgram : public Program {
 public:
  CpuProgram(const graph::Graph& graph, int64_t max_rows, const Replicas& replicas, int threads,
             const Arithmetic& arithmetic, std::shared_ptr<Arena> arena)
      : timed_(std::getenv("TAHR_TIME_KERNELS") != nullptr),
        signature_(graph, max_rows, replicas.count),
        executor_(make_plan(graph, max_rows, replicas, arithmetic), replicas, threads, timed_,
                  std::move(arena)) {
    if (trace::is_recording()) executor_.label_calls(graph);
  }

  ~CpuProgram() override {
    if (timed_ && rows_ >= 0) std::fputs(executor_.describe().c_str(), stderr);
  }

  const std::vector<Tensor>& run(std::span<const Tensor> inputs) override {
    const int64_t rows = signature_.rows_in(inputs);
    return run(inputs, {&rows, 1});
  }

  const std::vector<Tensor>& run(std::span<const Tensor> inputs,
                                 std::span<const int64_t> rows) override {
    signature_.check(inputs, rows);
    executor_.run(inputs, rows);
    if (rows[0] != rows_) {
      rows_ = rows[0];
      outputs_.clear();
      for (const graph::Type& type : signature_.outputs()) {
        outputs_.emplace_back(type.dtype, type.with_rows(rows_), executor_.output(outputs_.size()));
      }
    }
    return outputs_;
  }

  std::string describe() const override { return executor_.describe(); }

 private:
  bool timed_;
  Signature signature_;
  Executor executor_;
  int64_t rows_ = -1;
  std::vector<Tensor> outputs_;
};

class CpuBackend : public Backend {
 public:
  CpuBackend(int threads, Arithmetic arithmetic)
      : threads_(threads > 0 ? threads : default_threads()), arithmetic_(std::move(arithmetic)) {
    if (threads < 0 || threads > kMostThreads) {
      reject("threads must be from 1 to {}, got {}", kMostThreads, threads);
    }
    const char* isa = std::getenv("TAHR_ISA");
    if (isa != nullptr && *isa != '\0') use_isa(isa);
    arithmetic_.is_mixed &= has_bfloat16() && enabled("bfloat16");
  }

  std::unique_ptr<Program> compile(const graph::Graph& graph, int64_t max_rows,
                                   const Replicas& replicas) override {
    const trace::LongSpan span("compile");
    if (max_rows < 1) reject("a batch needs at least one row, got {}", max_rows);
    for (const graph::Graph::Update& update : graph.updates())
      trained_.insert(update.variable.get());
    const auto is_frozen = [&](const graph::Variable& variable) {
      return !trained_.contains(&variable) && !replicas.copies.contains(&variable);
    };
    // Only training tells which variables will stay as they are.
    const bool may_split = !trained_.empty() && enabled("trunk-cache");
    const auto parts = may_split ? split_off_trunk(graph, is_frozen) : std::nullopt;
    if (!parts) return compile(graph, max_rows, replicas, arithmetic_, arena_);
    Arithmetic apart = arithmetic_;
    apart.keeps_rows_apart = true;
    return cache_trunk(*parts, max_rows, replicas.count,
                       compile(parts->trunk, max_rows, {}, apart, trunk_arena_),
                       compile(parts->head, max_rows, replicas, arithmetic_, arena_),
                       graph.updates().empty() ? scoring_budget_ : training_budget_);
  }

  std::string describe() const override {
    return fmt::format("cpu ({}, {} thread{}){}", current_isa().name, threads_,
                       threads_ == 1 ? "" : "s",
                       arithmetic_.is_mixed ? ", with large products in bfloat16" : "");
  }

 private:
  std::unique_ptr<Program> compile(const graph::Graph& graph, int64_t max_rows,
                                   const Replicas& replicas, const Arithmetic& arithmetic,
                                   const std::shared_ptr<Arena>& arena) const {
    const std::optional<graph::Graph> packed = pack_tokens(graph, max_rows);
    return std::make_unique<CpuProgram>(packed ? *packed : graph, max_rows, with_reducer(replicas),
                                        threads_, arithmetic, arena);
  }

  int threads_;
  Arithmetic arithmetic_;
  std::set<const graph::Variable*> trained_;  // The variables that any graph so far trains.
  std::shared_ptr<Arena> arena_ = std::make_shared<Arena>();
  // A trunk runs in turn with its head, so in a shared arena it would lose its packed weights.
  std::shared_ptr<Arena> trunk_arena_ = std::make_shared<Arena>();
  std::shared_ptr<TrunkBudget> training_budget_ = std::make_shared<TrunkBudget>();
  std::shared_ptr<TrunkBudget> scoring_budget_ = std::make_shared<TrunkBudget>();
};

}  // namespace
}  // namespace cpu

int default_threads() { return usable_cores(); }

std::unique_ptr<Backend> make_cpu_backend(int threads) {
  return make_cpu_backend(DeviceRequest(), threads);
}

std::unique_ptr<Backend> make_cpu_backend(const DeviceRequest& request, int threads) {
  cpu::Arithmetic arithmetic = {.is_mixed = request.precision == "mixed_bfloat16"};
  if (request.precision.empty()) arithmetic = {request.is_mixed, request.unmixed};
  return std::make_unique<cpu::CpuBackend>(threads, std::move(arithmetic));
}

}  // namespace tahr::backend
