#include "nn/tape/tape.h"

#include <algorithm>

#include "core/fail.h"
#include "graph/ops.h"
#include "nn/errors.h"
#include "nn/measures/outcome.h"
#include "nn/model/model_impl.h"
#include "nn/step/feed.h"
#include "nn/tape/primitives.h"
#include "nn/weights/constraints.h"

namespace tahr::nn {
namespace {

using graph::kBatch;
using graph::Op;
using graph::Value;

Value floats(Value x) { return x ? cast(x, DType::Float32) : x; }

bool is_alike(Shape a, Shape b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b;
}

// Unless the labels were computed, each must be one of the classes.
void bound_labels(Value labels, int64_t classes, const Measure& loss, Tape::Playback& playback) {
  while (labels.op() == Op::Cast || labels.op() == Op::Reshape) labels = labels.input(0);
  if (labels.op() != Op::Input) return;
  const int64_t input = labels.node().get<int64_t>();
  if (input >= std::ssize(playback.bounds)) return;
  playback.bounds[input] = label_bounds(classes, loss.ignored_class);
}

// `given` holds the target, the prediction, the weights and the mask, as a Comparison does.
Outcome outcome_of(const Measure& measure, TargetKind kind, const Values& given,
                   const Replication& replicas) {
  if (!std::ranges::all_of(given, [](Value x) { return !x || x.batched(); })) {
    reject("{} needs a value for each row", measure.name);
  }
  Outcome outcome{given[0], floats(given[1]), floats(given[2]), floats(given[3]), &replicas};
  if (outcome.prediction.rank() == 1) outcome.prediction = reshape(outcome.prediction, {kBatch, 1});
  const Shape& shape = outcome.prediction.shape();
  Shape per_class = shape;
  per_class.erase(per_class.begin() + place_of_axis(measure.class_axis, shape));
  const bool takes_classes = kind == TargetKind::ClassNumbers || kind == TargetKind::Distributions;
  if (kind != TargetKind::ClassNumbers && is_alike(given[0].shape(), shape)) {
    outcome.target = reshape(floats(given[0]), shape);
  } else if (takes_classes && is_alike(given[0].shape(), per_class)) {
    outcome.target = reshape(cast(given[0], DType::Int32), per_class);
  } else {
    throw ShapeError(fmt::format("labels of shape {} do not fit an output of shape {} with {}",
                                 to_string(public_shape(given[0].shape())),
                                 to_string(public_shape(shape)), measure.name));
  }
  return outcome;
}

// `given` starts with the call's inputs, their masks and its keyword tensors, in that order.
// Returns the layer's outputs and then their masks.
Values invoke_layer(const Tape::LayerCall& call, Tape::Playback& playback, const Values& given) {
  auto next = given.begin() + std::ssize(call.inputs);
  Arguments arguments{.inputs = {given.begin(), next}, .flags = call.flags};
  while (arguments.masks.size() < call.masks.size()) arguments.masks.push_back(floats(*next++));
  for (const auto& tensor : call.tensors) arguments.tensors.emplace_back(tensor.first, *next++);
  playback.context.pause_training(!call.training);
  Results results = call.layer->invoke(playback.context, std::move(arguments));
  results.values.insert(results.values.end(), results.masks.begin(), results.masks.end());
  return results.values;
}

}  // namespace

Model make_weight_holder() {
  const Symbol nothing = Input({1});
  return functional({nothing}, {nothing});
}

int64_t hold_weight(Model& holder, Weight weight) {
  weight.shape = weight.variable->shape();
  weight.constraint = resolve_constraint(weight.constraint);
  graph::Graph trial;
  constrain(weight.constraint, trial.input({DType::Float32, weight.shape}));
  std::deque<Weight>& weights = holder.impl().network->own_weights();
  weights.push_back(std::move(weight));
  return std::ssize(weights) - 1;
}

Tape::Trial::Trial()
    : context(graph, ForwardContext::Kind::Training, graph.input({DType::Int32, {kBatch, 2}})),
      playback{context, alone} {
  playback.places = graph.input({DType::Int32, {kBatch}});
}

Tape::Tape(Model holder) : holder_(std::move(holder)) {}

const Value& Tape::value(Id id) const {
  static const Value kMissing;
  const Values& values = trial_->playback.values;
  if (id < kNone || id >= std::ssize(values)) fail("the tape has no value {}", id);
  return id == kNone ? kMissing : values[id];
}

Weight& Tape::weight(int64_t place) const {
  return holder_.impl().network->own_weights().at(place);
}

size_t Tape::entry_of(Id id) const {
  return std::ranges::upper_bound(entries_, id, {}, &Entry::first) - entries_.begin() - 1;
}

Tape::Ids Tape::record(Ids operands, Action action) {
  constexpr size_t kMostEntries = 1'000'000;
  if (entries_.size() == kMostEntries) reject("a traced model may have {} ops", kMostEntries);
  Values given;
  for (const Id id : operands) given.push_back(value(id));
  const std::deque<graph::Node>& nodes = trial_->graph.nodes();
  const auto known_nodes = std::ssize(nodes);
  const Values results = action(trial_->playback, given);
  for (const Value result : results) {
    if (result) check_size(result.shape());
  }
  Values& values = trial_->playback.values;
  entries_.push_back(
      {std::move(action), std::move(operands), std::ssize(values), results.size(), layer_});
  const auto draws = [](const graph::Node& node) { return node.op == Op::RandomUniform; };
  if (results.empty() || std::any_of(nodes.begin() + known_nodes, nodes.end(), draws)) {
    effects_end_ = entries_.size();
  }
  Ids ids;
  for (const Value result : results) {
    ids.push_back(result ? std::ssize(values) : kNone);
    values.push_back(result);
  }
  return ids;
}

void Tape::perform(Playback& playback, const Entry& entry) const {
  Values given;
  for (const Id id : entry.operands) given.push_back(id == kNone ? Value() : playback.values[id]);
  const graph::Graph::Scope scope(playback.context.graph(), {entry.layer});
  const Values results = entry.action(playback, given);
  for (size_t i = 0; i < entry.count; ++i) {
    const Id id = entry.first + static_cast<Id>(i);
    playback.values[id] = marked_.contains(id) ? graph::mark(results.at(i), id) : results.at(i);
  }
}

void Tape::cancel(size_t position) {
  for (; position < entries_.size(); ++position) entries_[position].is_cancelled = true;
}

void Tape::play(Playback& playback, const Values& inputs) const {
  playback.bounds.resize(inputs.size());
  playback.inputs = inputs;
  playback.values.resize(trial_->playback.values.size());
  std::vector<bool> is_played(entries_.size());
  for (size_t i = entries_.size(); i-- > 0;) {
    if (entries_[i].is_cancelled && !is_played[i]) continue;
    is_played[i] = true;
    for (const Id id : entries_[i].operands) {
      if (id != kNone) is_played[entry_of(id)] = true;
    }
  }
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (is_played[i]) perform(playback, entries_[i]);
  }
  if (!playback.loss && playback.exposed.empty()) reject("the model has no loss");
}

Tape::Id Tape::input(const graph::Type& type) {
  check_size(type.shape);
  trial_->playback.inputs.push_back(trial_->graph.input(type));
  input_types_.push_back(type);
  return record({}, [position = input_types_.size() - 1](Playback& playback, const Values&) {
    return Values{playback.inputs[position]};
  })[0];
}

Tape::Id Tape::places() {
  takes_places_ = true;
  return record({}, [](Playback& playback, const Values&) {
    if (!playback.places) reject("it mixes the rows of a batch, so a row has no answer of its own");
    return Values{playback.places};
  })[0];
}

Tape::Id Tape::constant(const Tensor& value) {
  const DType dtype = value.dtype() == DType::Int32 ? DType::Int32 : DType::Float32;
  return record({}, [kept = value.cast(dtype).clone()](Playback& playback, const Values&) {
    return Values{playback.context.graph().constant(kept)};
  })[0];
}

Tape::Id Tape::read(int64_t weight) {
  return record({}, [held = &this->weight(weight)](Playback& playback, const Values&) {
    return Values{playback.context.read(*held)};
  })[0];
}

// A later gradient ends at the new value, and does not go on to what that was made from.
void Tape::store(Playback& playback, int64_t place, Value value) const {
  playback.context.assign(weight(place), graph::mark(stop_gradient(value), label_of_weight(place)));
}

void Tape::assign(int64_t weight, Id value) {
  const Weight& held = this->weight(weight);
  if (held.trainable) reject("it assigns to the trainable weight '{}'", held.name);
  if (type(value).shape != held.shape) reject("its value does not fit '{}'", held.name);
  record({value}, [this, weight](Playback& playback, const Values& given) {
    store(playback, weight, floats(given[0]));
    return Values();
  });
}

void Tape::average(int64_t weight) {
  record({}, [this, weight](Playback& playback, const Values&) {
    const Weight& held = this->weight(weight);
    const Value before = playback.context.graph().variable(held.variable);
    const Value averaged = playback.replicas.average(before);
    if (averaged != before)
      store(playback, weight, averaged + (playback.context.read(held) - before));
    return Values();
  });
}

Tape::Id Tape::read_optimizer(const std::string& name, bool training) {
  if (!holder_.impl().optimizer) return kNone;
  return record({}, [holder = holder_, name, training](Playback& playback, const Values&) {
    Optimizer& optimizer = *holder.impl().optimizer;
    if (name == "iterations")
      return Values{optimizer.iterations(playback.context.graph(), training)};
    const auto scalar = std::ranges::find(optimizer.scalars(), name, &Scalar::name);
    if (scalar == optimizer.scalars().end()) reject("the optimizer has no {}", name);
    return Values{scalar->value(playback.context.graph())};
  })[0];
}

Tape::Ids Tape::apply(const std::string& function, const Config& settings,
                      const std::vector<std::pair<std::string, Id>>& operands) {
  Ids ids;
  for (const auto& operand : operands) ids.push_back(operand.second);
  return record(ids, [function, settings, operands](Playback& playback, const Values& values) {
    ops::Given given{playback.context.graph(), function, settings};
    for (size_t i = 0; i < values.size(); ++i) {
      given.tensors.emplace_back(operands[i].first, values[i]);
    }
    return apply_primitive(given, playback.context, playback.replicas);
  });
}

// A pass over shapes alone builds the layer, whose weights then become the holder's.
void Tape::share_weights(const LayerCall& call, const Action& invoke, const Ids& operands) {
  graph::Graph graph;
  ForwardContext shapes(graph, ForwardContext::Kind::Shapes);
  Playback playback{shapes, trial_->alone};
  Values given;
  for (const Id id : operands) given.push_back(id == kNone ? Value() : graph.input(type(id)));
  invoke(playback, given);
  const std::vector<Weight*> own = call.layer->weights();
  if (own.size() != call.weights.size()) {
    reject("it has {} weights, where {} were expected", call.weights.size(), own.size());
  }
  for (size_t i = 0; i < own.size(); ++i) {
    Weight& held = weight(call.weights[i]);
    if (held.shape != own[i]->shape) {
      reject("its weight '{}' has shape {}, where {} was expected", held.name,
             to_string(held.shape), to_string(own[i]->shape));
    }
    own[i]->variable = held.variable;
    if (!own[i]->regularizer.is_null()) held.regularizer = own[i]->regularizer;
    if (!own[i]->constraint.is_null()) held.constraint = own[i]->constraint;
  }
}

Tape::Ids Tape::call(const LayerCall& call) {
  if (call.masks.size() != call.inputs.size()) fail("a call needs a mask for each input");
  Ids operands = call.inputs;
  operands.insert(operands.end(), call.masks.begin(), call.masks.end());
  for (const auto& tensor : call.tensors) operands.push_back(tensor.second);
  const Action invoke = std::bind_front(invoke_layer, call);
  share_weights(call, invoke, operands);
  layers_.push_back(call.layer);
  operands.insert(operands.end(), call.weight_values.begin(), call.weight_values.end());
  // A stateless call runs with the given values in place of the layer's weights, and returns what
  // the layer assigned to them. Any other call keeps what the layer assigned.
  const auto with_weights = [this, call, invoke](Playback& playback, const Values& given) {
    const bool is_stateless = !call.weight_values.empty();
    Values held;
    Values read(given.end() - std::ssize(call.weight_values), given.end());
    for (size_t i = 0; i < call.weights.size(); ++i) {
      held.push_back(playback.context.read(weight(call.weights[i])));
      if (is_stateless)
        playback.context.assign(weight(call.weights[i]), read.at(i) = floats(read.at(i)));
    }
    Values results = invoke(playback, given);
    for (size_t i = 0; i < call.weights.size(); ++i) {
      const Value now = playback.context.read(weight(call.weights[i]));
      if (is_stateless) {
        playback.context.assign(weight(call.weights[i]), held[i]);
        results.push_back(now == read[i] ? Value() : stop_gradient(now));
      } else if (now != held[i]) {
        store(playback, call.weights[i], now);
      }
    }
    return results;
  };
  Values before;  // To tell whether the call assigns to a weight.
  for (const int64_t place : call.weights) before.push_back(trial_->context.read(weight(place)));
  Ids results = record(operands, with_weights);
  for (size_t i = 0; i < before.size(); ++i) {
    if (trial_->context.read(weight(call.weights[i])) != before[i]) effects_end_ = entries_.size();
  }
  return results;
}

Tape::Id Tape::loss(const Config& loss, const Comparison& of) {
  return record(
      {of.target, of.prediction, of.weight, of.mask},
      [measure = read_loss(loss)](Playback& playback, const Values& given) {
        const Outcome outcome = outcome_of(measure, measure.target, given, playback.replicas);
        if (has_class_numbers(outcome)) {
          const Shape& shape = outcome.prediction.shape();
          bound_labels(outcome.target, shape[place_of_axis(measure.class_axis, shape)], measure,
                       playback);
        }
        return Values{measure.meter(outcome).sums[0] / playback.context.graph().row_count()};
      })[0];
}

void Tape::log_metric(const Config& metric, const Comparison& of, bool has_class_numbers) {
  const TargetKind kind = has_class_numbers ? TargetKind::ClassNumbers : TargetKind::Numbers;
  record({of.target, of.prediction, of.weight, of.mask},
         [measure = read_metric(metric), kind](Playback& playback, const Values& given) {
           playback.metrics.push_back(
               measure.meter(outcome_of(measure, kind, given, playback.replicas)));
           return Values();
         });
}

void Tape::log_ratio(Id numerator, Id denominator) {
  record({numerator, denominator}, [](Playback& playback, const Values& given) {
    graph::Graph& graph = playback.context.graph();
    const Value share = graph.row_count() / playback.replicas.batch_rows(graph);
    playback.metrics.push_back(
        {{reshape(floats(given[0]), {}) * share, reshape(floats(given[1]), {}) * share},
         [](std::span<const double> totals, double) { return ratio(totals[0], totals[1]); }});
    return Values();
  });
}

void Tape::expose(Id value) {
  record({value}, [](Playback& playback, const Values& given) {
    playback.exposed.push_back(given[0]);
    return Values();
  });
}

void Tape::set_loss(Id loss) {
  record({loss}, [](Playback& playback, const Values& given) {
    playback.loss = reshape(floats(given[0]), {});
    return Values();
  });
}

}  // namespace tahr::nn
