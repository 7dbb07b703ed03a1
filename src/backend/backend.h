#pragma once

#include <tahr/core/tensor.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tahr::backend {

/// A compiled graph. It keeps the graph's variables alive, and needs nothing else of it.
class Program {
 public:
  virtual ~Program() = default;

  /// Computes the outputs and applies the updates. `inputs` have the graph's input types, with
  /// the same number of rows, from 1 to the compiled maximum, in each batched one.
  /// The outputs are valid until the next run.
  virtual const std::vector<Tensor>& run(std::span<const Tensor> inputs) = 0;

  /// The kernels and memory chosen, for people to read.
  virtual std::string describe() const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// Throws InputError, with the size needed, if the Program would not fit in memory.
  virtual std::unique_ptr<Program> compile(const graph::Graph& graph, int64_t max_rows) = 0;

  /// Such as "cpu (AVX2, 2 threads)".
  virtual std::string describe() const = 0;
};

/// `threads` is 0 for as many as the affinity mask and the control group's quota allow.
std::unique_ptr<Backend> make_cpu_backend(int threads = 0);

}  // namespace tahr::backend
