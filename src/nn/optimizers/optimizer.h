#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "nn/optimizers/schedules.h"
#include "nn/optimizers/weight_patterns.h"
#include "nn/options/option_reader.h"
#include "nn/weights/weight.h"

namespace tahr::nn {

/// A number that a graph reads at run time, so that changing it needs no recompiling.
class Scalar {
 public:
  Scalar(std::string name, double value, Interval interval);

  const std::string& name() const { return variable_->name(); }
  double get() const { return value_; }
  void set(double value);

  graph::Value value(graph::Graph& graph) const { return graph.variable(variable_); }

  /// 1 minus the value, which float32 could not work out accurately for a rate like 0.9999.
  graph::Value complement(graph::Graph& graph) const { return graph.variable(complement_); }

 private:
  double value_ = 0;
  Interval interval_;
  graph::VariablePtr variable_;
  graph::VariablePtr complement_;
};

/// The settings and state that all optimizers have. Each kind adds its options, its slots and the
/// rule that moves one weight.
class Optimizer {
 public:
  struct Gradient {
    const Weight* weight;
    graph::Value value;  ///< Twice as wide as the weight, if it is from with_squares().

    /// For a table that the loss reads only through look-ups, [rows, 1]: how often each is read.
    graph::Value uses;

    /// What the step moves, if that is not the weight as it was: a mean with other replicas'.
    graph::Value start;

    /// `value` without any squares.
    graph::Value sums() const;
  };

  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer() = default;

  const std::string& class_name() const { return class_name_; }

  /// All the options, with the scalars' present values.
  Config options() const;
  void set_options(Config options) { options_ = std::move(options); }

  std::deque<Scalar>& scalars() { return scalars_; }

  /// With a schedule, the rate is the next step's, and only follows the count of steps.
  Scalar& learning_rate() { return scalars_.front(); }
  bool is_scheduled() const { return schedule_.has_value(); }

  /// Replaces the rate or its schedule with a number or a schedule.
  void set_learning_rate(const Config& rate);

  /// Multiplies the rate, for scaling and warm-up. The factor belongs to a run, and is not saved.
  void set_rate_factor(double factor) { rate_factor_->assign(static_cast<float>(factor)); }

  /// Whether the rows of a table that a batch does not use stay as they are.
  virtual bool skips_unused_rows() const { return false; }

  /// Keras 3 on TensorFlow clips and squares the gradient of each look-up in a table apart, and
  /// then adds up those of a row. Its other back ends add them up first.
  void take_look_ups_apart() { takes_look_ups_apart_ = true; }

  /// If look-ups are taken apart, puts the sums of their squares beside a row-sparse gradient.
  graph::Value with_squares(graph::Value gradient) const;

  /// The count of all steps, including those that only accumulate a gradient.
  int64_t iterations() const { return iterations_; }
  void set_iterations(int64_t iterations);

  /// iterations() as a graph reads it. For a step of training, that is the count before the step.
  graph::Value iterations(graph::Graph& graph, bool training) const {
    return graph.variable(training ? steps_before_ : steps_taken_);
  }

  /// Counts a step, and tells the graph its number.
  void begin_step();

  /// The slots of `weights`, in Keras's order. The first call makes them.
  std::vector<graph::VariablePtr> slots(const std::vector<Weight*>& weights);

  struct SlotPlace {
    int64_t weight;  ///< -1 for a number that all weights share.
    size_t slot;     ///< The index among that weight's slots.
    Shape shape;
    size_t placeholders = 0;  ///< As in Slot.
  };

  /// The owner and the shape of each slot, without making it.
  std::vector<SlotPlace> slot_places(const std::vector<Weight*>& weights) const;

  /// Adds the updates of the weights and their slots to the graph. Needs slots() first, with the
  /// weights in the same order.
  void apply(graph::Graph& graph, std::vector<Gradient> gradients);

  /// Call at the end of fit. With `use_ema`, it replaces the weights with their moving averages.
  void finalize(const std::vector<Weight*>& weights);

 protected:
  struct Slot {
    std::string name;
    float initial = 0;
    std::optional<Shape> shape;  ///< Set only if it differs from the weight's.

    /// How many unused numbers Keras 3 lists before this slot, unless inside a LossScaleOptimizer.
    size_t placeholders = 0;
  };

  /// One weight's values before a step, to be replaced with those after it.
  struct State {
    graph::Value weight;
    std::vector<graph::Value> slots;  ///< In the order in which they were added.
    graph::Value shared;              ///< Every weight's step must leave it the same.
    graph::Value squares;             ///< The gradient's.
  };

  /// Declares the common options.
  Optimizer(OptionReader& reader, std::string class_name, double learning_rate,
            std::optional<double> weight_decay = {});

  const Scalar& add_scalar(OptionReader& reader, const char* name, double value, Interval interval);

  /// Adds the momentum scalar. Returns null if `value` is zero: the slots depend on that, so it
  /// cannot be set later.
  const Scalar* add_momentum(OptionReader& reader, double value);

  /// Keras lists the slots of one call weight by weight, and the calls one after another.
  void add_slots(std::vector<Slot> group);

  /// For a rule whose slots depend on the weight.
  using SlotGroup = std::function<std::vector<Slot>(const Weight&)>;
  void add_slots_by_weight(SlotGroup group) { slot_groups_.push_back(std::move(group)); }

  /// One number for all weights, which Keras lists last.
  void add_shared_slot(const Slot& slot);

  graph::Value rate(graph::Graph& graph) const;

  /// The update's number, from 1. Steps that only accumulate a gradient do not count.
  graph::Value step_number(graph::Graph& graph) const { return graph.variable(step_number_); }

  virtual void step(graph::Value gradient, State& state) const = 0;

  virtual bool reads_squares() const { return true; }

  /// The factor by which a weight decays, or null.
  virtual const Scalar* weight_decay(const Weight& /*weight*/) const { return weight_decay_; }

 private:
  void read_ema(OptionReader& reader);
  void read_accumulation(OptionReader& reader);
  void for_each_slot(const std::vector<Weight*>& weights,
                     const std::function<void(const SlotPlace&, const Slot&)>& visit) const;

  // The moving average and the accumulator, if any, come before the rule's own slots.
  size_t accumulator_slot() const { return ema_ ? 1 : 0; }
  size_t first_own_slot() const { return accumulator_slot() + (accumulated_steps_ > 1 ? 1 : 0); }

  void accumulate(std::vector<Gradient>& gradients) const;

  /// Leaves only the sums in `gradients`, and returns the squares that came with them, if any.
  std::vector<graph::Value> clip(std::vector<Gradient>& gradients) const;

  /// Applies the rule and updates its slots. Returns the weight's next value.
  graph::Value descend(const Gradient& gradient, graph::Value squares, size_t place) const;

  /// Updates the weight's moving average. Returns `next`, or the average if that overwrites it.
  graph::Value average(graph::Value next, const Weight& weight, size_t place) const;

  /// The exponential moving average of the weights.
  struct Ema {
    double momentum = 0.99;
    int64_t overwrite_frequency = 0;
    bool from_initial_weights = false;  ///< As in Keras 2. Keras 3 starts after the first update.
  };

  std::string class_name_;
  Config options_;
  std::deque<Scalar> scalars_;
  const Scalar* weight_decay_ = nullptr;
  std::optional<double> clipnorm_, clipvalue_, global_clipnorm_;
  WeightTest is_excluded_from_decay_;
  std::optional<Ema> ema_;
  int64_t accumulated_steps_ = 1;
  bool takes_look_ups_apart_ = false;
  int64_t iterations_ = 0;
  graph::VariablePtr step_updates_;     // 0 in a step that only accumulates, else 1.
  graph::VariablePtr step_overwrites_;  // 1 in a step whose averages replace the weights, else 0.
  graph::VariablePtr step_number_;
  graph::VariablePtr steps_before_;
  graph::VariablePtr steps_taken_;
  graph::VariablePtr step_rate_;
  graph::VariablePtr rate_factor_;
  std::optional<Schedule> schedule_;
  graph::VariablePtr shared_slot_;
  std::vector<SlotGroup> slot_groups_;
  std::vector<std::vector<graph::VariablePtr>> slots_;  // By weight.
};

/// Throws InputError for an unknown or unsupported optimizer or option.
std::shared_ptr<Optimizer> read_optimizer(const Config& config);

}  // namespace tahr::nn
