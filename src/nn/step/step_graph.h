#pragma once

#include <tahr/nn/model.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "graph/gradients/gradient.h"
#include "graph/graph.h"

// The interface between a Model and the fit loop.

namespace tahr::nn {

class Optimizer;
class ForwardContext;
class Replication;
class Tape;
struct MetricSums;
struct ModelImpl;
struct Weight;

enum class Mode { Train, Evaluate, Predict };

/// The data that a step will be fed.
struct BatchLayout {
  std::vector<Shape> x;  ///< One row's shape, for each of the model's inputs.
  std::vector<Shape> y;  ///< One row's shape, for each of its outputs. Not read for Predict.
  int64_t rows = 32;     ///< The usual batch size.

  /// One row's shape, if the rows have weights. They are a float32 input after the last y.
  std::optional<Shape> sample_weight;

  /// If set, the tape takes the place of the model's layers and of the shapes above. The step then
  /// takes the tape's inputs and the keys, also in evaluation, and gives what the tape exposes
  /// after the sums.
  const Tape* tape = nullptr;

  /// If not 0, an exposed batch has this many rows and holds every replica's. A last input, Int32
  /// [batch, 1], gives each row's place among them. A tape that takes_places() always has it.
  int64_t joined_rows = 0;
};

/// What every element of an input must satisfy, besides being finite.
struct Bounds {
  double low = 0;
  double high = 0;     ///< Inclusive.
  bool whole = false;  ///< No fractions.
  std::string what;    ///< "label" or "token".
  std::string why;     ///< Such as "the model has 10 classes".

  std::optional<double> except;  ///< Allowed besides: the label that a loss ignores.
};

/// A Train or Evaluate step's outputs, summed over batches.
struct Tally {
  void add(const std::vector<Tensor>& outputs, int64_t batch_rows);

  int64_t rows = 0;
  std::vector<double> sums;
};

/// "loss" first, then the rest under Keras's names.
using Logs = std::vector<std::pair<std::string, double>>;

/// One step of training, evaluation or prediction, as a graph over the model's variables.
///
/// The graph's inputs are x..., then y... unless predicting, then, if training, the Int32
/// [batch, 2] keys of the rows' random draws. Each x and y has the row shape of the layout, and
/// the dtype of graph().inputs(): the caller casts. Axes of length 1 that are missing or misplaced
/// are put right inside the graph, and class numbers serve a categorical loss too.
/// The outputs are the predictions, or sums over the batch to add to a Tally.
class StepGraph {
 public:
  /// Throws InputError if the data does not fit the model (the caller adds the data's name), or
  /// if the mode needs a loss or an optimizer that the model lacks.
  /// `replication` is for training, and is null for a replica alone.
  StepGraph(const Model& model, Mode mode, const BatchLayout& layout,
            const Replication* replication = nullptr);

  const graph::Graph& graph() const { return graph_; }

  /// The bounds of each x and y, in the order of the graph's inputs.
  const std::vector<std::optional<Bounds>>& bounds() const { return bounds_; }

  /// Call before each run of the graph. In training it counts the step.
  void begin() const;

  Logs logs(const Tally& tally) const;

 private:
  void play_tape(ModelImpl& model, bool training, const BatchLayout& layout,
                 const Replication& replicas);

  /// Adds the outputs and the updates. The first of `metrics` is the loss, without its
  /// regularizers.
  void conclude(ForwardContext& context, const std::vector<MetricSums>& metrics,
                const std::vector<graph::Value>& exposed, const std::vector<Weight*>& trainable,
                int64_t rows, const Replication& replicas,
                const graph::MarkRules& custom_gradients = {});

  graph::Graph graph_;
  std::vector<std::optional<Bounds>> bounds_;
  std::vector<std::string> log_names_;
  std::vector<std::function<double(const Tally&)>> log_readers_;
  std::shared_ptr<Optimizer> optimizer_;
};

}  // namespace tahr::nn
