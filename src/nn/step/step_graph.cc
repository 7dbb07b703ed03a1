#include "nn/step/step_graph.h"

#include <algorithm>

#include "core/fail.h"
#include "graph/gradients/gradient.h"
#include "graph/gradients/row_sparse.h"
#include "graph/ops.h"
#include "graph/rewrites/rewrite.h"
#include "nn/model/model_impl.h"
#include "nn/step/feed.h"
#include "nn/step/replication.h"
#include "nn/tape/tape.h"
#include "nn/weights/regularizers.h"

namespace tahr::nn {
namespace {

using graph::Value;

std::vector<Objective> checked_objectives(const ModelImpl& model, Mode mode) {
  if (mode == Mode::Predict) return {};
  Problems problems;
  if (mode == Mode::Train) model.check_optimizer(problems);
  std::vector<Objective> objectives = model.read_objectives(problems);
  problems.raise();
  if (std::ranges::none_of(objectives, [](const Objective& o) { return o.loss.has_value(); })) {
    reject("the model has no loss");
  }
  if (mode == Mode::Train && !model.optimizer) reject("the model has no optimizer");
  return objectives;
}

void expect_arrays(size_t expected, size_t got, std::string_view what, std::string_view arrays) {
  if (expected == got) return;
  reject("the model has {} {}{}, but the data has {} array{} of {}", expected, what,
         expected == 1 ? "" : "s", got, got == 1 ? "" : "s", arrays);
}

/// An output of one number a row gets a last axis, for losses to work along.
Value with_class_axis(Value prediction) {
  return prediction.rank() > 1 ? prediction : reshape(prediction, {graph::kBatch, 1});
}

Values feed_inputs(graph::Graph& graph, const Network& network, const BatchLayout& layout) {
  Values inputs;
  for (size_t i = 0; i < layout.x.size(); ++i) {
    inputs.push_back(feed_input(graph, layout.x[i], network.wiring().inputs[i].call()->outputs[0]));
  }
  return inputs;
}

/// A pass over shapes alone, which finds any misfit before a weight is allocated.
std::vector<Shape> prediction_shapes(Network& network, const BatchLayout& layout) {
  graph::Graph graph;
  ForwardContext context(graph, ForwardContext::Kind::Shapes);
  std::vector<Shape> shapes;
  for (const Value output : network.call(context, feed_inputs(graph, network, layout))) {
    shapes.push_back(with_class_axis(output).shape());
  }
  return shapes;
}

Value plus(Value total, Value term) { return total ? total + term : term; }

/// What a step reports, under Keras's names.
class NamedMetrics {
 public:
  void add(const std::string& name, MetricSums metric) {
    names.push_back(unique_.next(name));
    metrics.push_back(std::move(metric));
  }

  std::vector<std::string> names;
  std::vector<MetricSums> metrics;

 private:
  UniqueNames unique_;
};

MetricSums take(const Measure& measure, const Objective& objective, const Outcome& outcome) {
  try {
    return measure.meter(outcome);
  } catch (const InputError& error) {
    reject("{} of the output '{}': {}", measure.name, objective.output, error.what());
  }
}

/// The step's measures. The loss comes first, without the regularizers.
NamedMetrics measure(const std::vector<Objective>& objectives,
                     const std::vector<Outcome>& outcomes) {
  const auto losses =
      std::ranges::count_if(objectives, [](const Objective& o) { return bool(o.loss); });
  NamedMetrics report;
  report.add("loss", {});
  Value total;
  for (size_t i = 0; i < objectives.size(); ++i) {
    const Objective& objective = objectives[i];
    const std::string prefix = objectives.size() > 1 ? objective.output + "_" : "";
    if (objective.loss) {
      const MetricSums loss = take(*objective.loss, objective, outcomes[i]);
      total = plus(total, loss.sums[0] * objective.weight);
      if (losses > 1) report.add(prefix + "loss", loss);
    }
    Outcome unweighted = outcomes[i];
    unweighted.weight = {};
    for (const Measure& metric : objective.metrics) {
      report.add(prefix + metric.name, take(metric, objective, unweighted));
    }
    for (const Measure& metric : objective.weighted_metrics) {
      const bool is_taken = std::ranges::count(report.names, prefix + metric.name) > 0;
      report.add(prefix + (is_taken ? "weighted_" : "") + metric.name,
                 take(metric, objective, outcomes[i]));
    }
  }
  report.metrics[0] = row_mean(total);
  return report;
}

/// Each reader takes its own part of a tally, in which the measures' sums lie one after another.
std::vector<std::function<double(const Tally&)>> tally_readers(
    const std::vector<MetricSums>& metrics) {
  std::vector<std::function<double(const Tally&)>> readers;
  size_t first = 0;
  for (const MetricSums& metric : metrics) {
    size_t count = 0;
    for (const Value sum : metric.sums) count += sum.type().size();
    readers.emplace_back([first, count, read = metric.read](const Tally& tally) {
      return read(std::span(tally.sums).subspan(first, count), static_cast<double>(tally.rows));
    });
    first += count;
  }
  return readers;
}

/// The mean over the batch, with every regularizer's penalty.
Value total_loss(Value loss_sum, ForwardContext& context, const std::vector<Weight*>& trainable) {
  for (const Value activity : context.penalties()) loss_sum = loss_sum + activity;
  Value loss = loss_sum / context.graph().row_count();
  for (const Weight* weight : trainable) {
    if (!weight->regularizer.is_null())
      loss = loss + penalty(weight->regularizer, context.read(*weight));
  }
  return loss;
}

/// [rows, 1]: how often `indices` names each row of a table.
Value count_uses(Value indices, int64_t rows) {
  graph::Graph& graph = indices.graph();
  Shape shape = indices.shape();
  shape.push_back(1);
  const Value ones = broadcast(graph.scalar(1), shape);
  return graph.add(graph::Op::ScatterAdd, {ones, indices}, {}, {DType::Float32, {rows, 1}})
      .output();
}

/// An array of `count` rows that has the rows of `batch` at their `places`, and zeros elsewhere.
Value place_rows(Value batch, Value places, int64_t count) {
  const int64_t size = batch.type().size();
  const Value rows = reshape(cast(batch, DType::Float32), {graph::kBatch, 1, size});
  const graph::Type flat{DType::Float32, {count, size}};
  return reshape(batch.graph().add(graph::Op::ScatterAdd, {rows, places}, {}, flat).output(),
                 batch.type().with_rows(count));
}

std::vector<Optimizer::Gradient> weight_gradients(Value loss, const ForwardContext& context,
                                                  const std::vector<Weight*>& trainable,
                                                  const graph::MarkRules& custom_gradients) {
  graph::Graph& graph = context.graph();
  Values sources;
  for (const Weight* weight : trainable) sources.push_back(graph.variable(weight->variable));
  const Values values = graph::gradients({{loss, graph.scalar(1)}}, sources, custom_gradients);
  std::vector<Optimizer::Gradient> gradients;
  for (size_t i = 0; i < trainable.size(); ++i) {
    const Weight* weight = trainable[i];
    gradients.push_back(
        {weight, values[i] ? values[i] : broadcast(graph.scalar(0), weight->shape)});
    if (values[i] && !graph::is_row_sparse(values[i])) continue;
    for (const auto& [table, indices] : context.look_ups()) {
      if (table->variable != weight->variable) continue;
      gradients.back().uses = plus(gradients.back().uses, count_uses(indices, weight->shape[0]));
    }
  }
  return gradients;
}

/// By node id: whether it follows from a replica's own rows, with no sum over the replicas between.
std::vector<bool> follows_from_rows(const graph::Graph& graph) {
  std::vector<bool> follows;
  for (const graph::Node& node : graph.nodes()) {
    const auto input_follows = [&](Value input) -> bool { return follows[input.node().id]; };
    follows.push_back(
        node.op == graph::Op::RowCount || node.output().batched() ||
        (node.op != graph::Op::AllReduce && std::ranges::any_of(node.inputs, input_follows)));
  }
  return follows;
}

}  // namespace

void Tally::add(const std::vector<Tensor>& outputs, int64_t batch_rows) {
  size_t next = 0;
  for (const Tensor& output : outputs) {
    for (const float value : output.values<float>()) {
      if (next == sums.size()) sums.push_back(0);
      sums[next++] += value;
    }
  }
  rows += batch_rows;
}

StepGraph::StepGraph(const Model& model, Mode mode, const BatchLayout& layout,
                     const Replication* replication) {
  const Replication alone;
  const Replication& replicas = replication != nullptr ? *replication : alone;
  ModelImpl& impl = model.impl();
  if (layout.tape != nullptr) {
    play_tape(impl, mode == Mode::Train, layout, replicas);
    return;
  }
  Network& network = *impl.network;
  const std::vector<Objective> objectives = checked_objectives(impl, mode);
  const std::vector<Symbol>& sources = network.wiring().inputs;
  expect_arrays(sources.size(), layout.x.size(), "input", "them");
  if (mode != Mode::Predict) expect_arrays(objectives.size(), layout.y.size(), "output", "labels");
  bounds_.resize(sources.size() + objectives.size());

  // The targets must be among the graph's first inputs, and their types depend on these shapes.
  const std::vector<Shape> shapes = prediction_shapes(network, layout);
  const Values x = feed_inputs(graph_, network, layout);
  Values targets;
  for (size_t i = 0; i < objectives.size(); ++i) {
    targets.push_back(
        feed_target(graph_, layout.y[i], shapes[i], objectives[i], bounds_[sources.size() + i]));
  }
  Value sample_weight;
  if (layout.sample_weight && mode != Mode::Predict) {
    sample_weight = feed_weights(graph_, *layout.sample_weight);
    bounds_.emplace_back();
  }
  const bool training = mode == Mode::Train;
  const std::vector<Weight*> trainable = network.trainable_weights();
  if (training) {
    optimizer_ = impl.optimizer;
    optimizer_->slots(trainable);
  }
  impl.drawn_weights();

  ForwardContext context(
      graph_, training ? ForwardContext::Kind::Training : ForwardContext::Kind::Inference,
      training ? graph_.input({DType::Int32, {graph::kBatch, 2}}) : Value());
  context.replicate(replicas);
  Results outputs = network.invoke(context, {.inputs = x});
  Values& predictions = outputs.values;
  for (Value& prediction : predictions) prediction = cast(prediction, DType::Float32);
  bound_tokens(context, bounds_);
  if (mode == Mode::Predict) {
    for (const Value output : rewrite(predictions, layout.rows)) graph_.add_output(output);
    return;
  }

  const graph::Graph::Scope scope(graph_, {"(loss and metrics)"});
  std::vector<Outcome> outcomes;
  outcomes.reserve(predictions.size());
  for (size_t i = 0; i < predictions.size(); ++i) {
    outcomes.push_back({.target = targets[i],
                        .prediction = with_class_axis(predictions[i]),
                        .weight = sample_weight,
                        .mask = outputs.masks[i],
                        .replicas = &replicas});
  }
  NamedMetrics report = measure(objectives, outcomes);
  log_names_ = std::move(report.names);
  conclude(context, report.metrics, {}, trainable, layout.rows, replicas);
}

void StepGraph::play_tape(ModelImpl& model, bool training, const BatchLayout& layout,
                          const Replication& replicas) {
  const std::vector<Weight*> trainable = model.network->trainable_weights();
  if (training) {
    if (!model.optimizer) reject("the model has no optimizer");
    optimizer_ = model.optimizer;
    optimizer_->slots(trainable);
  }
  Values inputs;
  for (const graph::Type& type : layout.tape->inputs()) inputs.push_back(graph_.input(type));
  ForwardContext context(graph_, ForwardContext::Kind::Training,
                         graph_.input({DType::Int32, {graph::kBatch, 2}}));
  context.replicate(replicas);
  Tape::Playback playback{.context = context, .replicas = replicas, .rows = layout.rows};
  Value places;
  if (layout.joined_rows > 0 || layout.tape->takes_places()) {
    places = graph_.input({DType::Int32, {graph::kBatch, 1}});
    playback.places = reshape(places, {graph::kBatch});
  }
  layout.tape->play(playback, inputs);
  if (!playback.loss) playback.loss = graph_.scalar(0);
  bounds_ = std::move(playback.bounds);
  bound_tokens(context, bounds_);
  if (layout.joined_rows > 0) {
    for (Value& value : playback.exposed) {
      if (value.batched()) value = replicas.total(place_rows(value, places, layout.joined_rows));
    }
  }
  playback.metrics.insert(playback.metrics.begin(), row_mean(playback.loss * graph_.row_count()));
  log_names_.resize(playback.metrics.size());
  conclude(context, playback.metrics, playback.exposed, trainable, layout.rows, replicas,
           playback.custom_gradients);
}

void StepGraph::conclude(ForwardContext& context, const std::vector<MetricSums>& metrics,
                         const Values& exposed, const std::vector<Weight*>& trainable, int64_t rows,
                         const Replication& replicas, const graph::MarkRules& custom_gradients) {
  log_readers_ = tally_readers(metrics);
  Values results;
  for (const MetricSums& metric : metrics) {
    results.insert(results.end(), metric.sums.begin(), metric.sums.end());
  }
  const size_t sum_count = results.size();
  results[0] = total_loss(results[0], context, trainable);
  results.insert(results.end(), exposed.begin(), exposed.end());
  for (const auto& [weight, value] : context.assignments()) results.push_back(value);
  results = rewrite(results, rows);

  const Value loss = results[0];
  results[0] = loss * graph_.row_count();
  auto next = results.begin();
  for (size_t i = 0; i < sum_count; ++i) graph_.add_output(replicas.total(*next++));
  for (size_t i = 0; i < exposed.size(); ++i) graph_.add_output(*next++);
  // The replicas share their variables, so what each assigns from its own rows is averaged.
  const std::vector<bool> differs = follows_from_rows(graph_);
  for (const auto& assigned : context.assignments()) {
    const graph::VariablePtr& variable = assigned.weight->variable;
    const Value value = *next++;
    const bool is_unchanged =
        value.op() == graph::Op::Variable && value == graph_.variable(variable);
    if (is_unchanged) continue;
    graph_.update(variable, differs[value.node().id] ? replicas.batch_mean(value) : value);
  }
  if (!optimizer_) return;
  auto gradients = weight_gradients(replicas.objective(loss), context, trainable, custom_gradients);
  for (Optimizer::Gradient& gradient : gradients) {
    gradient.value = optimizer_->with_squares(gradient.value);
  }
  const graph::Graph::Scope updating(graph_, {"(optimizer)", graph::Origin::Role::Update});
  replicas.update(graph_, *optimizer_, std::move(gradients));
}

void StepGraph::begin() const {
  if (optimizer_) optimizer_->begin_step();
}

Logs StepGraph::logs(const Tally& tally) const {
  Logs logs;
  if (tally.sums.empty()) return logs;
  for (size_t i = 0; i < log_names_.size(); ++i) {
    logs.emplace_back(log_names_[i], log_readers_[i](tally));
  }
  return logs;
}

}  // namespace tahr::nn
