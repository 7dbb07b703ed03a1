#pragma once

#include <tahr/nn/model.h>

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "graph/gradients/gradient.h"
#include "nn/layer_impl.h"
#include "nn/measure.h"
#include "nn/step/replication.h"
#include "nn/step/step_graph.h"

namespace tahr::nn {

/// A model that is only weights and, once it is given one, an optimizer. Tapes say what it does.
Model make_weight_holder();

/// Takes a weight with its variable, and returns its place. Throws InputError for a constraint that
/// is not supported. All that are trainable must be there before the optimizer's slots are made.
int64_t hold_weight(Model& holder, Weight weight);

/// A step, recorded call by call from code that cannot be saved, for one shape of rows: a forward
/// pass with its loss and metrics, and perhaps its own gradients and updates. Each call is tried at
/// once, so it throws InputError where it is made.
///
/// A mean over the batch is of one replica's rows. That is right in sums and multiples, since the
/// replicas' results are averaged in the end; any other use needs the function "join" first.
class Tape {
 public:
  using Id = int64_t;  ///< Names a value.
  using Ids = std::vector<Id>;
  static constexpr Id kNone = -1;

  /// What playing a tape draws on, and what it leaves.
  struct Playback {
    ForwardContext& context;
    const Replication& replicas;
    std::vector<std::optional<Bounds>> bounds;  ///< For each input.
    graph::Value loss;
    std::vector<MetricSums> metrics;
    Values exposed;

    /// Int32 [batch]: each row's place in the whole batch, if the tape takes_places().
    graph::Value places;
    int64_t rows = 0;      ///< The usual batch size. If not 0, rewrites precede each gradient.
    bool unrolls = false;  ///< Writes out the turns of each loop.

    graph::MarkRules custom_gradients;
    Values inputs;
    Values values;  ///< By Id.
  };

  struct LayerCall {
    LayerPtr layer;
    /// The places of the layer's weights among the holder's, in Keras's order.
    std::vector<int64_t> weights;
    Ids inputs;
    Ids masks;  ///< One for each input.
    std::vector<std::pair<std::string, Id>> tensors;
    Config flags;
    bool training = false;

    /// If not empty, the layer reads these for its weights, which it then leaves as they are.
    Ids weight_values;
  };

  /// The entries from one position() to before another.
  using Span = std::pair<size_t, size_t>;

  struct Differentiation {
    Ids targets;
    std::vector<int64_t> weights;
    Ids values;
    std::vector<Span> spans;  ///< What other entries give counts as a constant.
  };

  /// As in graph/loops.h.
  struct Loop {
    Ids initial, sequences;
    Ids carried, slices;  ///< From placeholder().
    Ids next, kept;
    int64_t turns = 0;
    bool reverse = false;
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
  Id places();  ///< As in a Playback.
  Id read(int64_t weight);
  void assign(int64_t weight, Id value);

  /// "iterations", or a scalar such as "learning_rate", of the holder's optimizer.
  Id read_optimizer(const std::string& name, bool training);

  /// A function of nn/ops, by its name without the prefix, or one of nn/tape/primitives.h.
  Ids apply(const std::string& function, const Config& settings,
            const std::vector<std::pair<std::string, Id>>& operands);

  /// The layer's outputs, and then a mask or kNone for each. Last, for each of `weight_values`,
  /// what the layer would have assigned, or kNone.
  Ids call(const LayerCall& call);

  /// Profiles attribute the entries that follow to this layer. Returns the previous layer.
  std::string set_layer(std::string name) { return std::exchange(layer_, std::move(name)); }

  /// The number of entries so far.
  size_t position() const { return entries_.size(); }

  /// The entries from `position` on have no effect, though their values may still be used.
  void cancel(size_t position);

  /// The gradients of the targets' sum over the whole batch: one for each weight, and then for each
  /// value. kNone where the targets do not depend on it.
  Ids gradients(const Differentiation& asked);

  /// Stands for any value of that type, in a loop's turn or in a custom gradient.
  Id placeholder(const graph::Type& type);

  /// `output`, whose gradient reaches only `inputs`. The entries from the placeholder `upstream` on
  /// work out their `gradients` from its own, and run again whenever that is known.
  Id custom_gradient(Id output, const Ids& inputs, Id upstream, const Ids& gradients);

  /// The last carried values, then the kept sequences. Throws InputError if the turn draws,
  /// assigns or differentiates, since only a loop that is written out can do that in each turn.
  Ids loop(const Loop& loop);

  /// Under a strategy that averages the replicas' weights, moves the weight as that strategy does.
  void average(int64_t weight);

  /// The mean loss of the batch.
  Id loss(const Config& loss, const Comparison& of);

  // Each of these adds an entry to the logs, which start with the loss.
  void log_metric(const Config& metric, const Comparison& of, bool has_class_numbers);
  void log_ratio(Id numerator, Id denominator);  ///< The ratio of their sums over all batches.

  /// Makes the value an output of the step, after the sums.
  void expose(Id value);
  void set_loss(Id loss);

  /// The value in the graph on which the calls are tried. That graph's inputs are the rows' keys,
  /// their places, and then the tape's.
  const graph::Value& value(Id id) const;

  const graph::Type& type(Id id) const { return value(id).type(); }
  const std::vector<graph::Type>& inputs() const { return input_types_; }
  size_t exposed_count() const { return trial_->playback.exposed.size(); }
  bool takes_places() const { return takes_places_; }
  const Model& holder() const { return holder_; }

  /// Whether the tape has no loss. What it exposes are then the model's outputs.
  bool predicts() const { return !trial_->playback.loss; }

  /// The context must be of the kind Training, also for evaluation: each call says how it runs.
  void play(Playback& playback, const Values& inputs) const;

 private:
  using Action = std::function<Values(Playback&, const Values&)>;

  struct Entry {
    Action action;
    Ids operands;
    Id first = 0;  // The Id of the entry's first result.
    size_t count = 0;
    std::string layer;
    bool is_cancelled = false;
  };

  struct Trial {
    Trial();

    graph::Graph graph;
    ForwardContext context;
    Replication alone;
    Playback playback;
  };

  /// The label of the marks that stand for a weight once it is assigned. A value's label is its Id.
  static int64_t label_of_weight(int64_t place) { return (int64_t{1} << 40) + place; }

  Ids record(Ids operands, Action action);
  void perform(Playback& playback, const Entry& entry) const;
  size_t entry_of(Id id) const;
  Weight& weight(int64_t place) const;
  void store(Playback& playback, int64_t place, graph::Value value) const;
  void share_weights(const LayerCall& call, const Action& invoke, const Ids& operands);

  /// Gives these values marks, from the entry on that makes them.
  void mark(const Ids& ids);
  Values differentiate(Playback& playback, const Differentiation& asked, const Ids& stops) const;

  /// Rewrites all that the entries from `position` on, and the step's end, will use.
  void rewrite_values(Playback& playback, size_t position) const;

  Model holder_;
  std::vector<graph::Type> input_types_;
  std::vector<Entry> entries_;
  std::vector<LayerPtr> layers_;  // The context points to their weights, even if their call failed.
  std::string layer_;
  std::set<Id> marked_;
  size_t effects_end_ = 0;  // No entry from here on draws, assigns or differentiates.
  bool takes_places_ = false;
  std::unique_ptr<Trial> trial_ = std::make_unique<Trial>();
};

}  // namespace tahr::nn
