#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "backend/xla/hlo/ops.h"
#include "collective/reducer.h"
#include "graph/graph.h"

namespace tahr::backend::xla {

struct Products {
  hlo::Arithmetic arithmetic = hlo::Arithmetic::Float32;

  /// With `is_mixed`, products are in bfloat16, but those with `unmixed` weights keep `arithmetic`.
  bool is_mixed = false;
  std::set<const graph::Variable*> unmixed;

  /// Whether cuDNN computes the attention that it can, which it does in bfloat16.
  bool uses_cudnn_attention = false;
};

/// What a graph is lowered for. Every device runs the same code, which has a slot for each of the
/// device's replicas.
struct Target {
  int64_t max_rows = 1;
  int64_t devices = 1;
  int64_t slots = 1;
  std::set<const graph::Variable*> copied;  ///< The variables that the replicas do not share.
  bool exchanges = false;                   ///< Whether an AllReduce must leave the devices.
  bool compresses = false;
  int64_t full_bucket = INT64_MAX;  ///< As in Reducer.
  Products products;

  /// The most gates that a recurrent layer's gradient holds at once, unless one step has more.
  int64_t span_floats = int64_t{1} << 22;

  /// Whether a recurrent layer's turns are written out, a span at a time, since each turn of a loop
  /// is a launch.
  bool unrolls_spans = false;

  /// Whether the code may hold kernels of our own for NVIDIA's GPUs.
  bool runs_ptx = false;
};

/// The `rows` of a slot that has no replica, where they do not divide evenly among the devices.
inline constexpr int64_t kVacant = -1;

/// The code of a graph, and what its parameters and results stand for.
struct Lowered {
  struct Input {
    /// Has max_rows rows. Those past a short batch must repeat one of the batch's own.
    hlo::Array array;
    int64_t position = 0;
    int64_t slot = 0;
    std::optional<int64_t> offset;  ///< In `numbers`, if it is small. Else it is a parameter.
  };

  struct State {
    hlo::Array array;
    graph::VariablePtr variable;
    int64_t slot = 0;
    hlo::Array next;  ///< Empty unless it is updated.
  };

  /// A sum between processes. `part` is a result of its segment, and `sum` a parameter of later
  /// ones.
  struct Exchange {
    hlo::Array part;
    hlo::Array sum;
    int segment = 0;
    collective::Bucket payload;
  };

  std::unique_ptr<hlo::Code> code = std::make_unique<hlo::Code>();
  std::vector<Input> inputs;
  std::vector<State> states;
  std::vector<Exchange> exchanges;
  int segments = 1;

  /// One Int32 vector, since each copy to a device has a cost of its own. It has the bits
  /// of each slot's rows and of `scalars`, as float32, and then of the small inputs.
  hlo::Array numbers;
  std::vector<graph::VariablePtr> scalars;

  /// The first slot's. If all are float32 and none is a batch, they are joined in one vector.
  hlo::Arrays outputs;
  bool joins_outputs = false;
};

/// Whether the node is an Attention, or its gradient, that cuDNN can compute. Other fused ops must
/// be decomposed before they are lowered.
bool fits_cudnn_attention(const graph::Node& node);

/// Throws InputError for a shape that is unknown or too large.
Lowered lower(const graph::Graph& graph, const Target& target);

}  // namespace tahr::backend::xla
