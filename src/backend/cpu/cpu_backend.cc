#include <cstdio>
#include <cstdlib>

#include "backend/backend.h"
#include "backend/cpu/executor.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/lower/lower.h"
#include "backend/signature.h"
#include "collective/sums/sum.h"
#include "core/cores.h"
#include "core/fail.h"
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

Plan make_plan(const graph::Graph& graph, int64_t max_rows, const Replicas& replicas) {
  if (max_rows < 1) reject("a batch needs at least one row, got {}", max_rows);
  Plan plan = lower(graph, max_rows);
  place_updates(plan);
  schedule(plan);
  mark_replicated(plan, [&](const graph::Variable& v) { return replicas.copies.contains(&v); });
  fill_buckets(plan, *replicas.reducer);
  plan_memory(plan);
  return plan;
}

class CpuProgram : public Program {
 public:
  CpuProgram(const graph::Graph& graph, int64_t max_rows, const Replicas& replicas, int threads)
      : timed_(std::getenv("TAHR_TIME_KERNELS") != nullptr),
        signature_(graph, max_rows, replicas.count),
        executor_(make_plan(graph, max_rows, replicas), replicas, threads, timed_) {
    if (trace::is_recording()) executor_.label_steps(graph);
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
  explicit CpuBackend(int threads) : threads_(threads > 0 ? threads : default_threads()) {
    if (threads < 0 || threads > kMostThreads) {
      reject("threads must be from 1 to {}, got {}", kMostThreads, threads);
    }
    const char* isa = std::getenv("TAHR_ISA");
    if (isa != nullptr && *isa != '\0') use_isa(isa);
  }

  std::unique_ptr<Program> compile(const graph::Graph& graph, int64_t max_rows,
                                   const Replicas& replicas) override {
    const trace::LongSpan stage("compile");
    return std::make_unique<CpuProgram>(graph, max_rows, with_reducer(replicas), threads_);
  }

  std::string describe() const override {
    return fmt::format("cpu ({}, {} thread{})", current_isa().name, threads_,
                       threads_ == 1 ? "" : "s");
  }

 private:
  int threads_;
};

}  // namespace
}  // namespace cpu

int default_threads() { return usable_cores(); }

std::unique_ptr<Backend> make_cpu_backend(int threads) {
  return std::make_unique<cpu::CpuBackend>(threads);
}

}  // namespace tahr::backend
