#include <cstdio>
#include <cstdlib>

#include "backend/backend.h"
#include "backend/cpu/executor.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/lower/lower.h"
#include "backend/cpu/threads.h"
#include "core/fail.h"

namespace tahr::backend {
namespace cpu {
namespace {

constexpr int kMostThreads = 1024;

Plan make_plan(const graph::Graph& graph, int64_t max_rows) {
  if (max_rows < 1) reject("a batch needs at least one row, got {}", max_rows);
  Plan plan = lower(graph, max_rows);
  place_updates(plan);
  schedule(plan);
  plan_memory(plan);
  return plan;
}

class CpuProgram : public Program {
 public:
  CpuProgram(const graph::Graph& graph, int64_t max_rows, int threads)
      : timed_(std::getenv("TAHR_TIME_KERNELS") != nullptr),
        max_rows_(max_rows),
        executor_(make_plan(graph, max_rows), threads, timed_) {
    for (const graph::Value input : graph.inputs()) input_types_.push_back(input.type());
    for (const graph::Value output : graph.outputs()) output_types_.push_back(output.type());
  }

  ~CpuProgram() override {
    if (timed_ && rows_ > 0) std::fputs(executor_.describe().c_str(), stderr);
  }

  const std::vector<Tensor>& run(std::span<const Tensor> inputs) override {
    const int64_t rows = count_rows(inputs);
    executor_.run(inputs, rows);
    if (rows != rows_) {
      rows_ = rows;
      outputs_.clear();
      for (const graph::Type& type : output_types_) {
        outputs_.emplace_back(type.dtype, type.with_rows(rows), executor_.output(outputs_.size()));
      }
    }
    return outputs_;
  }

  std::string describe() const override { return executor_.describe(); }

 private:
  int64_t count_rows(std::span<const Tensor> inputs) const {
    if (inputs.size() != input_types_.size()) {
      fail("the program takes {} inputs, got {}", input_types_.size(), inputs.size());
    }
    int64_t rows = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const graph::Type& type = input_types_[i];
      const Shape& shape = inputs[i].shape();
      if (rows == 0 && type.batched() && !shape.empty()) rows = shape[0];
      if (inputs[i].dtype() != type.dtype || shape != type.with_rows(rows) ||
          (type.batched() && (rows < 1 || rows > max_rows_))) {
        fail("input {} must be {} {}, with 1 to {} rows like the others, got {} {}", i,
             to_string(type.dtype), to_string(type.shape), max_rows_, to_string(inputs[i].dtype()),
             to_string(shape));
      }
    }
    return rows > 0 ? rows : max_rows_;
  }

  bool timed_;
  int64_t max_rows_;
  Executor executor_;
  std::vector<graph::Type> input_types_;
  std::vector<graph::Type> output_types_;
  int64_t rows_ = 0;
  std::vector<Tensor> outputs_;
};

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(int threads) : threads_(threads > 0 ? threads : available_cores()) {
    if (threads < 0 || threads > kMostThreads) {
      reject("threads must be from 1 to {}, got {}", kMostThreads, threads);
    }
    const char* isa = std::getenv("TAHR_ISA");
    if (isa != nullptr && *isa != '\0') use_isa(isa);
  }

  std::unique_ptr<Program> compile(const graph::Graph& graph, int64_t max_rows) override {
    return std::make_unique<CpuProgram>(graph, max_rows, threads_);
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

std::unique_ptr<Backend> make_cpu_backend(int threads) {
  return std::make_unique<cpu::CpuBackend>(threads);
}

}  // namespace tahr::backend
