#include "nn/optimizers/optimizer.h"

#include <algorithm>
#include <span>
#include <utility>

#include "core/fail.h"
#include "core/memory.h"
#include "graph/filled.h"
#include "graph/gradients/row_sparse.h"
#include "graph/ops.h"
#include "nn/options/option_values.h"
#include "nn/weights/constraints.h"

namespace tahr::nn {
namespace {

using graph::Value;
using graph::VariablePtr;

VariablePtr scalar_variable(std::string name) {
  return std::make_shared<graph::Variable>(std::move(name), Tensor::scalar(0));
}

bool is_on(const std::optional<double>& limit) { return limit.value_or(0) > 0; }

/// Null and 0 switch such an option off, and read as 0.
int64_t read_steps(OptionReader& reader, const char* key, int64_t least) {
  std::optional<int64_t> steps;
  reader.integer(key, steps);
  if (steps.value_or(0) == 0) {
    reader.record(key, {});
  } else if (*steps < least || *steps > kLargestCount) {
    reader.refuse(key, fmt::format("expected null or a whole number from {} to {}, got {}", least,
                                   kLargestCount, *steps));
  }
  return steps.value_or(0);
}

}  // namespace

Scalar::Scalar(std::string name, double value, Interval interval)
    : interval_(interval),
      variable_(scalar_variable(std::move(name))),
      complement_(scalar_variable("1 - " + variable_->name())) {
  set(value);
}

void Scalar::set(double value) {
  try {
    value_ = interval_.check(value);
  } catch (const InputError& error) {
    reject("{}: {}", name(), error.what());
  }
  variable_->assign(static_cast<float>(value));
  complement_->assign(static_cast<float>(1 - value));
}

Optimizer::Optimizer(OptionReader& reader, std::string class_name, double learning_rate,
                     std::optional<double> weight_decay)
    : class_name_(std::move(class_name)),
      step_updates_(scalar_variable("step updates")),
      step_overwrites_(scalar_variable("step overwrites")),
      step_number_(scalar_variable("step")),
      steps_before_(scalar_variable("steps before")),
      steps_taken_(scalar_variable("steps taken")),
      step_rate_(scalar_variable("rate")),
      rate_factor_(scalar_variable("rate factor")) {
  set_rate_factor(1);
  std::string name = snake_case(class_name_);
  reader.text("name", name);
  scalars_.emplace_back("learning_rate", 0, kNonNegative);
  Config rate = learning_rate;
  reader.any("learning_rate", rate, [&](const Config& given) {
    set_learning_rate(given);
    return given;
  });

  reader.number("weight_decay", weight_decay, kNonNegative);
  if (weight_decay) {
    weight_decay_ = &scalars_.emplace_back("weight_decay", *weight_decay, kNonNegative);
  }
  is_excluded_from_decay_ = read_weight_patterns(reader, "exclude_from_weight_decay");
  reader.number("clipnorm", clipnorm_, kNonNegative);
  reader.number("clipvalue", clipvalue_, kNonNegative);
  reader.number("global_clipnorm", global_clipnorm_, kNonNegative);
  if (clipnorm_.has_value() + clipvalue_.has_value() + global_clipnorm_.has_value() > 1) {
    reader.refuse("clipnorm", "only one of clipnorm, clipvalue and global_clipnorm may be set");
  }
  read_ema(reader);
  read_accumulation(reader);
  // Scaling the loss up and the gradients down again changes nothing in float32.
  std::optional<double> loss_scale_factor;
  reader.number("loss_scale_factor", loss_scale_factor, kNonNegative);
}

void Optimizer::read_ema(OptionReader& reader) {
  const bool uses_ema = read_flag(reader, "use_ema");
  Ema ema;
  reader.number("ema_momentum", ema.momentum, uses_ema ? kFraction : Interval());
  ema.overwrite_frequency = read_steps(reader, "ema_overwrite_frequency", 1);
  ema.from_initial_weights = read_flag(reader, "ema_from_initial_weights");
  if (!uses_ema) return;
  ema_ = ema;
  add_slots({{"average"}});
}

void Optimizer::read_accumulation(OptionReader& reader) {
  accumulated_steps_ = std::max<int64_t>(1, read_steps(reader, "gradient_accumulation_steps", 2));
  if (accumulated_steps_ > 1) add_slots({{"gradient_accumulator"}});
}

const Scalar& Optimizer::add_scalar(OptionReader& reader, const char* name, double value,
                                    Interval interval) {
  reader.number(name, value, interval);
  return scalars_.emplace_back(name, value, interval);
}

const Scalar* Optimizer::add_momentum(OptionReader& reader, double value) {
  reader.number("momentum", value, kFraction);
  // Warm-up's momentum correction can take the momentum past 1 for a step.
  return value == 0 ? nullptr : &scalars_.emplace_back("momentum", value, kNonNegative);
}

void Optimizer::add_slots(std::vector<Slot> group) {
  add_slots_by_weight([group = std::move(group)](const Weight& /*weight*/) { return group; });
}

void Optimizer::add_shared_slot(const Slot& slot) {
  shared_slot_ = std::make_shared<graph::Variable>(slot.name, Tensor::scalar(slot.initial));
}

Config Optimizer::options() const {
  Config options = options_;
  for (const Scalar& scalar : scalars_) options[scalar.name()] = scalar.get();
  if (schedule_) options["learning_rate"] = schedule_->config;
  return options;
}

void Optimizer::set_learning_rate(const Config& rate) {
  if (rate.is_map()) {
    schedule_ = read_schedule(rate);
    set_iterations(iterations_);
  } else {
    learning_rate().set(kNonNegative.check(rate.as_number()));
    schedule_.reset();
  }
}

void Optimizer::set_iterations(int64_t iterations) {
  iterations_ = iterations;
  steps_taken_->assign(static_cast<float>(iterations));
  if (schedule_) learning_rate().set(schedule_->rate(static_cast<double>(iterations)));
}

Value Optimizer::rate(graph::Graph& graph) const {
  return graph.variable(step_rate_) * graph.variable(rate_factor_);
}

void Optimizer::begin_step() {
  step_rate_->assign(static_cast<float>(learning_rate().get()));
  const int64_t update = iterations_ / accumulated_steps_ + 1;
  steps_before_->assign(static_cast<float>(iterations_));
  set_iterations(iterations_ + 1);
  step_number_->assign(static_cast<float>(update));
  step_updates_->assign(iterations_ % accumulated_steps_ == 0 ? 1.0F : 0.0F);
  if (ema_ && ema_->overwrite_frequency > 0) {
    step_overwrites_->assign(update % ema_->overwrite_frequency == 0 ? 1.0F : 0.0F);
  }
}

void Optimizer::for_each_slot(
    const std::vector<Weight*>& weights,
    const std::function<void(const SlotPlace&, const Slot&)>& visit) const {
  std::vector<size_t> counts(weights.size());
  for (const SlotGroup& group : slot_groups_) {
    for (int64_t w = 0; w < std::ssize(weights); ++w) {
      for (const Slot& slot : group(*weights[w])) {
        visit({w, counts[w]++, slot.shape.value_or(weights[w]->shape), slot.placeholders}, slot);
      }
    }
  }
}

std::vector<Optimizer::SlotPlace> Optimizer::slot_places(
    const std::vector<Weight*>& weights) const {
  std::vector<SlotPlace> places;
  for_each_slot(weights,
                [&](const SlotPlace& place, const Slot& /*slot*/) { places.push_back(place); });
  if (shared_slot_) places.push_back({-1, 0});
  return places;
}

std::vector<VariablePtr> Optimizer::slots(const std::vector<Weight*>& weights) {
  double bytes = 4.0 * count_params(weights);
  for (const SlotPlace& place : slot_places(weights)) bytes += 4.0 * element_count(place.shape);
  if (bytes > memory_limit()) {
    reject("the weights and {}'s state need {}, and this machine has {} of memory", class_name_,
           format_bytes(bytes), format_bytes(memory_limit()));
  }
  slots_.resize(weights.size());
  std::vector<VariablePtr> listed;
  for_each_slot(weights, [&](const SlotPlace& place, const Slot& slot) {
    std::vector<VariablePtr>& own = slots_[place.weight];
    if (own.size() == place.slot) {
      const std::string name = weights[place.weight]->name + "/" + slot.name;
      own.push_back(graph::Filled::variable(name, place.shape, slot.initial));
    }
    listed.push_back(own[place.slot]);
  });
  if (shared_slot_) listed.push_back(shared_slot_);
  return listed;
}

// Replaces each gradient with the mean of those since the last update.
void Optimizer::accumulate(std::vector<Gradient>& gradients) const {
  for (size_t w = 0; w < gradients.size(); ++w) {
    Gradient& gradient = gradients[w];
    graph::Graph& graph = gradient.value.graph();
    const VariablePtr& accumulator = slots_[w][accumulator_slot()];
    const Value total = graph.variable(accumulator) + gradient.value;
    graph.update(accumulator, select(graph.variable(step_updates_), 0.0, total));
    gradient.value = total / static_cast<double>(accumulated_steps_);
    // `uses` counts only this batch's look-ups, and the earlier batches used rows too.
    if (gradient.uses) gradient.uses = gradient.uses + sum(abs(total), {1}, graph::Keep::Dims);
  }
}

Value Optimizer::Gradient::sums() const {
  return value.shape() == weight->shape ? value : slice(value, 1, 0, weight->shape[1]);
}

Value Optimizer::with_squares(Value gradient) const {
  const bool clips = is_on(clipvalue_) || is_on(clipnorm_) || is_on(global_clipnorm_);
  // Keras adds up what it accumulates.
  if (!takes_look_ups_apart_ || accumulated_steps_ > 1 || !(clips || reads_squares()) ||
      !graph::is_row_sparse(gradient)) {
    return gradient;
  }
  // A folded table's sums cost less than its look-ups' gradients, which then give only the squares.
  const bool keeps_sums = graph::is_folded(gradient) && !is_on(clipvalue_);
  graph::Type table = gradient.type();
  if (!keeps_sums) table.shape[1] *= 2;
  Value total;
  for (auto [indices, rows] : graph::look_up_gradients(gradient)) {
    // Each replica has only a part of the gradient of a look-up that the whole batch shares.
    if (!indices.batched()) return gradient;
    if (is_on(clipvalue_)) rows = graph::clip(rows, -*clipvalue_, *clipvalue_);
    rows = keeps_sums ? square(rows) : graph::concat({rows, square(rows)}, -1);
    const Value sums = rows.graph().add(graph::Op::ScatterAdd, {rows, indices}, {}, table).output();
    total = total ? total + sums : sums;
  }
  return keeps_sums ? graph::concat({gradient, total}, 1) : total;
}

std::vector<Value> Optimizer::clip(std::vector<Gradient>& gradients) const {
  std::vector<Value> look_up_squares(gradients.size());
  const auto squares = [&](size_t w) {
    return look_up_squares[w] ? look_up_squares[w] : square(gradients[w].value);
  };
  const auto shrink = [&](size_t w, Value all_squares, double limit) {
    const Value factor = limit / maximum(sqrt(all_squares), limit);
    gradients[w].value = gradients[w].value * factor;
    if (look_up_squares[w]) look_up_squares[w] = look_up_squares[w] * square(factor);
  };
  Value all_squares;
  for (size_t w = 0; w < gradients.size(); ++w) {
    Value& g = gradients[w].value;
    if (const Value both = std::exchange(g, gradients[w].sums()); both != g) {
      look_up_squares[w] = slice(both, 1, g.shape()[1], both.shape()[1]);
    } else if (is_on(clipvalue_)) {
      g = graph::clip(g, -*clipvalue_, *clipvalue_);
    }
    if (is_on(clipnorm_)) shrink(w, sum(squares(w)), *clipnorm_);
    if (is_on(global_clipnorm_)) {
      all_squares = all_squares ? all_squares + sum(squares(w)) : sum(squares(w));
    }
  }
  for (size_t w = 0; all_squares && w < gradients.size(); ++w) {
    look_up_squares[w] = {};  // Keras adds up the look-ups as it scales them.
    shrink(w, all_squares, *global_clipnorm_);
  }
  return look_up_squares;
}

Value Optimizer::descend(const Gradient& gradient, Value squares, size_t place) const {
  graph::Graph& graph = gradient.value.graph();
  const Weight& weight = *gradient.weight;
  const std::span slots = std::span(slots_[place]).subspan(first_own_slot());
  const Value start = gradient.start ? gradient.start : graph.variable(weight.variable);
  State before{.weight = start, .squares = squares ? squares : square(gradient.value)};
  for (const VariablePtr& slot : slots) before.slots.push_back(graph.variable(slot));
  if (shared_slot_) before.shared = graph.variable(shared_slot_);
  const Scalar* decay = weight_decay(weight);
  if (decay != nullptr && weight.decays && !is_excluded_from_decay_(weight)) {
    before.weight = start - start * (decay->value(graph) * rate(graph));
  }
  State after = before;
  step(gradient.value, after);

  const auto where_used = [&](Value next, Value old) {
    return skips_unused_rows() && gradient.uses ? select(gradient.uses, next, old) : next;
  };
  const auto if_updating = [&](Value next, Value old) {
    return accumulated_steps_ > 1 ? select(graph.variable(step_updates_), next, old) : next;
  };
  if (shared_slot_ && place == 0) {
    graph.update(shared_slot_, if_updating(after.shared, before.shared));
  }
  for (size_t s = 0; s < slots.size(); ++s) {
    graph.update(slots[s],
                 if_updating(where_used(after.slots[s], before.slots[s]), before.slots[s]));
  }
  return if_updating(where_used(after.weight, before.weight), start);
}

Value Optimizer::average(Value next, const Weight& weight, size_t place) const {
  graph::Graph& graph = next.graph();
  const VariablePtr& slot = slots_[place].front();
  const Value past = select(greater(step_number(graph), 1.0), graph.variable(slot),
                            ema_->from_initial_weights ? graph.variable(weight.variable) : next);
  const Value mean = past * ema_->momentum + next * (1 - ema_->momentum);
  graph.update(slot, mean);
  return ema_->overwrite_frequency > 0 ? select(graph.variable(step_overwrites_), mean, next)
                                       : next;
}

void Optimizer::apply(graph::Graph& graph, std::vector<Gradient> gradients) {
  if (accumulated_steps_ > 1) accumulate(gradients);
  const std::vector<Value> squares = clip(gradients);
  for (size_t w = 0; w < gradients.size(); ++w) {
    const Weight& weight = *gradients[w].weight;
    const std::string& layer = graph.variable(weight.variable).node().origin.layer;
    const graph::Graph::Scope scope(graph, {layer, graph::Origin::Role::Update});
    Value next = descend(gradients[w], squares[w], w);
    if (ema_) next = average(next, weight, w);
    graph.update(weight.variable, constrain(weight.constraint, next));
  }
}

void Optimizer::finalize(const std::vector<Weight*>& weights) {
  if (!ema_ || iterations_ == 0) return;  // Before the first step, the averages are zeros.
  slots(weights);
  for (size_t w = 0; w < weights.size(); ++w) {
    weights[w]->variable->assign(slots_[w].front()->value());
  }
}

}  // namespace tahr::nn
