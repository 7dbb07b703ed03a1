#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "nn/weights/weight.h"

namespace tahr::nn {

class Replication;

/// One forward pass being written into a graph: what layers draw on, and what they leave behind
/// besides their outputs.
class ForwardContext {
 public:
  enum class Kind {
    Shapes,  ///< Only to learn the shapes: weights are stand-ins.
    Inference,
    Training,
  };

  struct WeightValue {
    const Weight* weight;
    graph::Value value;
  };

  /// `row_keys` is needed for Training.
  ForwardContext(graph::Graph& graph, Kind kind, graph::Value row_keys = {})
      : graph_(graph), kind_(kind), row_keys_(row_keys) {}

  graph::Graph& graph() const { return graph_; }
  bool training() const { return kind_ == Kind::Training && !paused_; }

  /// While paused, layers run as at inference. Returns whether it was paused before.
  bool pause_training(bool paused) { return std::exchange(paused_, paused); }

  /// Without this call, the context is that of a single replica. `replication` must outlive the
  /// context.
  void replicate(const Replication& replication) { replication_ = &replication; }

  /// See Replication.
  graph::Value batch_mean(graph::Value mean) const;
  graph::Value synchronized_mean(graph::Value mean) const;

  /// The weight's value, as any earlier assign() of this context left it.
  graph::Value read(const Weight& weight);

  /// Sets a weight's next value. For state that is not trained, such as moving statistics.
  void assign(const Weight& weight, graph::Value value);

  /// The rows of `table` at Int32 `indices`.
  graph::Value look_up(const Weight& table, graph::Value indices);

  /// Names the layer or generator that makes the next draws. Returns the previous name.
  std::string draw_as(std::string drawer) { return std::exchange(drawer_, std::move(drawer)); }

  /// Only in training: new draws from [0, 1), of `shape` [kBatch, ...]. As in Keras, two layers or
  /// generators with one seed draw the same sequence.
  graph::Value uniform(const Shape& shape, std::optional<int64_t> seed);

  /// In training, zeroes `rate` of x and scales up the rest. One draw is made for each element of
  /// `mask_shape`, which broadcasts to x's.
  graph::Value drop_out(graph::Value x, double rate, const Shape& mask_shape,
                        std::optional<int64_t> seed);

  /// A sum over the batch, whose mean joins the loss.
  void add_penalty(graph::Value batch_sum) { penalties_.push_back(batch_sum); }

  const std::vector<WeightValue>& assignments() const { return assignments_; }
  const std::vector<WeightValue>& look_ups() const { return look_ups_; }  ///< With the indices.
  const std::vector<graph::Value>& penalties() const { return penalties_; }

 private:
  graph::Graph& graph_;
  Kind kind_;
  graph::Value row_keys_;
  const Replication* replication_ = nullptr;
  bool paused_ = false;
  int64_t draws_ = 0;
  std::string drawer_;
  std::map<std::string, int64_t> seeded_draws_;  // By the name from draw_as().
  std::vector<WeightValue> assignments_;
  std::vector<WeightValue> look_ups_;
  std::vector<graph::Value> penalties_;
};

}  // namespace tahr::nn
