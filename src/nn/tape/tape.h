#pragma once

#include <tahr/nn/model.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "nn/layer_impl.h"
#include "nn/measure.h"
#include "nn/step/replication.h"
#include "nn/step/step_graph.h"

namespace tahr::nn {

/// A model that is only weights and, once it is given one, an optimizer. Tapes say what it does.
Model make_weight_holder();

/// Returns the weight's place among the holder's. Throws InputError for a constraint that is not
/// supported. All that are trainable must be there before the optimizer's slots are made.
int64_t hold_weight(Model& holder, Weight weight, const Tensor& value);

/// A forward pass with its loss and metrics, recorded call by call from code that cannot be saved,
/// for one shape of rows. Each call is tried at once, so it throws InputError where it is made.
///
/// A mean over the batch is of one replica's rows. That is right in sums and multiples, since the
/// replicas' results are averaged in the end; any other use needs the function "join" first.
class Tape {
 public:
  using Id = int64_t;  ///< Of a value.
  using Ids = std::vector<Id>;
  static constexpr Id kNone = -1;

  /// What playing a tape draws on, and what it leaves.
  struct Playback {
    ForwardContext& pass;
    const Replication& replicas;
    std::vector<std::optional<Bounds>> bounds;  ///< For each input.
    graph::Value loss;
    std::vector<MetricSums> gauges;
    Values exposed;
  };

  struct LayerCall {
    LayerPtr layer;
    std::vector<int64_t> weights;  ///< The holder's that stand for the layer's, in Keras's order.
    Ids inputs;
    Ids masks;  ///< One for each input.
    std::vector<std::pair<std::string, Id>> tensors;
    Config flags;
    bool training = false;
  };

  /// A target and a prediction, with weights and a mask that may be kNone.
  struct Comparison {
    Id target, prediction, weight, mask;
  };

  explicit Tape(Model holder);
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  Id input(const graph::Type& type);
  Id constant(const Tensor& value);
  Id read(int64_t weight);
  void assign(int64_t weight, Id value);

  /// "iterations", or a scalar such as "learning_rate", of the holder's optimizer.
  Id read_optimizer(const std::string& name, bool training);

  /// A function of nn/ops, by its name without the prefix, or one of nn/tape/primitives.h.
  Ids apply(const std::string& function, const Config& settings,
            const std::vector<std::pair<std::string, Id>>& operands);

  /// The layer's outputs, and then a mask or kNone for each.
  Ids call(const LayerCall& call);

  /// The mean loss of the batch.
  Id loss(const Config& loss, const Comparison& of);

  // Each of these adds an entry to the logs, which start with the loss.
  void log_metric(const Config& metric, const Comparison& of, bool has_class_numbers);
  void log_ratio(Id numerator, Id denominator);  ///< Of their sums over all batches.

  /// Makes it an output of the step, after the sums.
  void expose(Id value);
  void set_loss(Id loss);

  /// In the graph on which the calls are tried. Its inputs are the rows' keys, and then the tape's.
  const graph::Value& value(Id id) const;

  const graph::Type& type(Id id) const { return value(id).type(); }
  const std::vector<graph::Type>& inputs() const { return input_types_; }
  size_t exposed_count() const { return trial_.exposed.size(); }
  const Model& holder() const { return holder_; }

  /// Whether it has no loss. What it exposes are then the model's outputs.
  bool predicts() const { return !trial_.loss; }

  /// The pass must be of the kind Training, also for evaluation: each call says how it runs.
  void play(Playback& stage, const Values& inputs) const;

 private:
  using Action = std::function<Values(Playback&, const Values&)>;

  struct Entry {
    Action action;  // Empty for an input.
    Ids operands;
  };

  Ids record(Ids operands, Action action);
  Weight& weight(int64_t place) const;
  void share_weights(const LayerCall& call, const Action& invoke, const Ids& operands);

  Model holder_;
  std::vector<graph::Type> input_types_;
  std::vector<Entry> entries_;
  std::vector<LayerPtr> layers_;  // The pass points to their weights, even if their call failed.

  graph::Graph graph_;
  ForwardContext pass_;
  Replication alone_;
  Playback trial_;
  Values values_;
};

}  // namespace tahr::nn
