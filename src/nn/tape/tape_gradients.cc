// The entries of a tape that differentiate, and its loops.
//
// The gradient of a batch is each row's own. Of any other value, each replica has a part, and the
// parts add up to the gradient.

#include <algorithm>
#include <map>

#include "core/fail.h"
#include "graph/gradients/row_sparse.h"
#include "graph/loops.h"
#include "graph/ops.h"
#include "graph/rewrites/rewrite.h"
#include "nn/tape/tape.h"

namespace tahr::nn {
namespace {

using graph::Op;
using graph::PayloadKind;
using graph::Value;

Value as_part(Value gradient, const Replication& replicas) {
  return gradient.batched() ? gradient : replicas.objective(gradient);
}

Value joined(Value part, const Replication& replicas) {
  if (part.batched()) return part;
  const bool is_of_table = graph::is_row_sparse(part);
  return replicas.gradient(part, is_of_table ? PayloadKind::TableGradient : PayloadKind::Gradient);
}

Value zeros(graph::Graph& graph, const Shape& shape) { return broadcast(graph.scalar(0), shape); }

template <typename... Lists>
Tape::Ids one_after_another(const Lists&... lists) {
  Tape::Ids all;
  (all.insert(all.end(), lists.begin(), lists.end()), ...);
  return all;
}

}  // namespace

void Tape::mark(const Ids& ids) {
  const size_t known = marked_.size();
  marked_.insert(ids.begin(), ids.end());
  if (marked_.size() == known) return;
  auto again = std::make_unique<Trial>();
  for (const graph::Type& type : input_types_) {
    again->playback.inputs.push_back(again->graph.input(type));
  }
  again->playback.values.resize(trial_->playback.values.size());
  for (const Entry& entry : entries_) {
    if (!entry.is_cancelled || entry.count > 0) perform(again->playback, entry);
  }
  trial_ = std::move(again);
}

void Tape::rewrite_values(Playback& playback, size_t position) const {
  std::set<Value*> places = {&playback.loss};
  for (; position < entries_.size(); ++position) {
    for (const Id id : entries_[position].operands) {
      if (id != kNone) places.insert(&playback.values[id]);
    }
  }
  for (Value& value : playback.exposed) places.insert(&value);
  for (MetricSums& metric : playback.metrics) {
    for (Value& sum : metric.sums) places.insert(&sum);
  }
  std::vector<ForwardContext::WeightValue> assignments = playback.context.assignments();
  for (auto& assigned : assignments) places.insert(&assigned.value);
  std::erase_if(places, [](const Value* place) { return !*place; });

  Values values;
  for (const Value* place : places) values.push_back(*place);
  values = graph::rewrite(values, playback.rows);
  auto next = values.begin();
  for (Value* place : places) *place = *next++;
  for (const auto& [held, value] : assignments) playback.context.assign(*held, value);
}

// The result is empty where there is no gradient.
Values Tape::differentiate(Playback& playback, const Differentiation& asked,
                           const Ids& stops) const {
  graph::Graph& graph = playback.context.graph();
  std::vector<graph::Seed> seeds;
  for (const Id id : asked.targets) {
    const Value target = playback.values[id];
    if (target.type().dtype != DType::Float32) continue;
    seeds.push_back(
        {target, as_part(broadcast(graph.scalar(1), target.shape()), playback.replicas)});
  }
  graph::MarkRules rules = playback.custom_gradients;
  for (const Id id : stops) rules[id] = nullptr;

  // A label may have several marks: a weight's after each assignment, and those that rewrites copy.
  std::multimap<int64_t, Value> marks;
  for (const graph::Node& node : graph.nodes()) {
    if (node.op == Op::Mark) marks.emplace(node.get<int64_t>(), node.output());
  }
  Ids labels;
  for (const int64_t place : asked.weights) {
    marks.emplace(labels.emplace_back(label_of_weight(place)),
                  graph.variable(weight(place).variable));
  }
  labels.insert(labels.end(), asked.values.begin(), asked.values.end());
  Values sources;
  std::vector<size_t> owners;
  for (size_t i = 0; i < labels.size(); ++i) {
    std::set<Value> own;
    for (auto [entry, end] = marks.equal_range(labels[i]); entry != end; ++entry) {
      own.insert(entry->second);
    }
    sources.insert(sources.end(), own.begin(), own.end());
    owners.resize(sources.size(), i);
  }

  const Values parts = graph::gradients(seeds, sources, rules);
  Values totals(labels.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    Value& total = totals[owners[i]];
    if (parts[i]) total = total ? total + parts[i] : parts[i];
  }
  for (Value& total : totals) total = total ? joined(total, playback.replicas) : total;
  return totals;
}

Tape::Ids Tape::gradients(const Differentiation& asked) {
  std::vector<bool> is_recorded(entries_.size());
  for (const auto& [begin, end] : asked.spans) {
    for (size_t i = begin; i < end; ++i) is_recorded.at(i) = true;
  }
  std::set<Id> outside;
  const auto note_outside = [&](const Ids& used) {
    for (const Id id : used) {
      if (id == kNone || type(id).dtype != DType::Float32) continue;
      const size_t maker = entry_of(id);
      if (!is_recorded[maker] && !entries_[maker].operands.empty()) outside.insert(id);
    }
  };
  note_outside(asked.targets);
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (is_recorded[i] && !entries_[i].is_cancelled) note_outside(entries_[i].operands);
  }
  const Ids stops(outside.begin(), outside.end());
  mark(one_after_another(stops, asked.values));

  std::vector<std::optional<Shape>> shapes;
  for (const Value found : differentiate(trial_->playback, asked, stops)) {
    shapes.push_back(found ? std::optional(found.shape()) : std::nullopt);
  }
  const auto action = [this, asked, stops, shapes, own = position()](Playback& playback,
                                                                     const Values&) {
    if (playback.rows > 0) rewrite_values(playback, own);
    Values found = differentiate(playback, asked, stops);
    for (size_t i = 0; i < found.size(); ++i) {
      if (!shapes[i]) found[i] = {};
      if (shapes[i] && !found[i]) found[i] = zeros(playback.context.graph(), *shapes[i]);
    }
    return found;
  };
  Ids results = record(asked.targets, action);
  effects_end_ = position();
  return results;
}

Tape::Id Tape::placeholder(const graph::Type& type) {
  return record({}, [type](Playback& playback, const Values&) {
    return Values{graph::placeholder(playback.context.graph(), type)};
  })[0];
}

Tape::Id Tape::custom_gradient(Id output, const Ids& inputs, Id upstream, const Ids& gradients) {
  if (gradients.size() != inputs.size()) fail("each input needs a gradient");
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (gradients[i] == kNone || type(gradients[i]).shape == type(inputs[i]).shape) continue;
    reject("its gradient has shape {}, but its input has {}",
           to_string(public_shape(type(gradients[i]).shape)),
           to_string(public_shape(type(inputs[i]).shape)));
  }
  const Span entries = {entry_of(upstream) + 1, position()};
  const auto run_backward = [this, entries, upstream, gradients](Playback& playback, Value given) {
    const Values kept = playback.values;
    playback.values[upstream] = joined(given, playback.replicas);
    for (size_t i = entries.first; i < entries.second; ++i) {
      if (!entries_[i].is_cancelled) perform(playback, entries_[i]);
    }
    Values parts = {Value()};
    for (const Id id : gradients) {
      const Value whole = id == kNone ? Value() : cast(playback.values[id], DType::Float32);
      parts.push_back(whole ? as_part(whole, playback.replicas) : whole);
    }
    playback.values = kept;
    return parts;
  };
  // The label is distinct from the labels of weights and values.
  const int64_t label = 2 * label_of_weight(0) + upstream;
  const auto action = [label, run_backward](Playback& playback, const Values& given) {
    playback.custom_gradients[label] = [&playback, run_backward](Value gradient) {
      return run_backward(playback, gradient);
    };
    return Values{graph::mark(given[0], label, {given.begin() + 1, given.end()})};
  };
  const Id result = record(one_after_another(Ids{output}, inputs), action)[0];
  effects_end_ = position();
  return result;
}

Tape::Ids Tape::loop(const Loop& loop) {
  if (effects_end_ > entry_of(std::ranges::min(one_after_another(loop.carried, loop.slices)))) {
    reject("its body draws, assigns to a variable or takes a gradient");
  }
  const auto action = [loop](Playback& playback, const Values& given) {
    auto next = given.begin();
    const auto take = [&](const Ids& ids) {
      next += std::ssize(ids);
      return Values(next - std::ssize(ids), next);
    };
    const graph::Course course{take(loop.initial), take(loop.sequences), loop.turns, loop.reverse,
                               playback.unrolls};
    return graph::scan({take(loop.carried), take(loop.slices), take(loop.next), take(loop.kept)},
                       course);
  };
  return record(one_after_another(loop.initial, loop.sequences, loop.carried, loop.slices,
                                  loop.next, loop.kept),
                action);
}

}  // namespace tahr::nn
