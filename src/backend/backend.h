#pragma once

#include <tahr/core/tensor.h>

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "collective/reducer.h"
#include "graph/graph.h"

namespace tahr::collective {
class Group;
}

namespace tahr::backend {

/// The replicas of a graph that this process runs.
struct Replicas {
  int64_t count = 1;

  /// Needed if the graph has an AllReduce, unless there is one replica in all. It must outlive the
  /// Program.
  collective::Reducer* reducer = nullptr;

  /// For each updated variable that the replicas do not share, its `count` copies.
  std::map<const graph::Variable*, std::vector<graph::VariablePtr>> copies;

  /// The optimizer's slots, which a back end may divide among `group`: see sharded_state.h.
  std::set<const graph::Variable*> state;
  collective::Group* group = nullptr;
};

/// Waits for a run, and returns its outputs. Throws if it has failed.
using Pending = std::function<std::vector<Tensor>()>;

/// A compiled graph. It keeps the graph's variables alive, and needs nothing else of it.
class Program {
 public:
  virtual ~Program() = default;

  /// Computes the outputs and applies the updates. `inputs` have the graph's input types, with
  /// the same number of rows, from 1 to the compiled maximum, in each batched one.
  /// The outputs are valid until the next run.
  virtual const std::vector<Tensor>& run(std::span<const Tensor> inputs) = 0;

  /// Runs all the local replicas. `inputs` hold their shares one after another, and `rows` the size
  /// of each, up to the compiled maximum. A replica with no rows adds nothing that depends on them
  /// to an AllReduce, and skips such updates. The outputs are the first replica's.
  virtual const std::vector<Tensor>& run(std::span<const Tensor> inputs,
                                         std::span<const int64_t> rows) = 0;

  /// As run(), but may return before the run ends. The inputs may then change, and variables read
  /// as they will be. The outputs stay valid for Backend::runs_ahead() more runs.
  virtual Pending start(std::span<const Tensor> inputs, std::span<const int64_t> rows) {
    return [&outputs = run(inputs, rows)] { return outputs; };
  }

  /// The kernels and memory chosen, for people to read.
  virtual std::string describe() const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// Throws InputError, with the size needed, if the Program would not fit in memory.
  virtual std::unique_ptr<Program> compile(const graph::Graph& graph, int64_t max_rows,
                                           const Replicas& replicas = {}) = 0;

  /// The number of devices that this process spreads its replicas over.
  virtual int64_t devices() const { return 1; }

  /// How many runs to start before waiting for one, to keep the device busy.
  virtual size_t runs_ahead() const { return 0; }

  /// Such as "cpu (AVX2, 2 threads)".
  virtual std::string describe() const = 0;
};

/// As many threads as the affinity mask, the control group's quota and OMP_NUM_THREADS allow.
int default_threads();

/// `threads` is 0 for the default.
std::unique_ptr<Backend> make_cpu_backend(int threads = 0);

}  // namespace tahr::backend
