#include <fmt/core.h>
#include <tahr/nn/optimizers.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "graph/ops.h"
#include "nn/optimizers/optimizer.h"
#include "nn/options/names.h"
#include "nn/options/option_values.h"

// The graph keeps one node for equal expressions, so the scalars' arithmetic is done once a step.

namespace tahr::nn {
namespace {

using graph::Value;

/// The next value of an average that keeps `decay` of its past.
Value moving_average(const Scalar& decay, Value average, Value sample) {
  graph::Graph& graph = average.graph();
  return average * decay.value(graph) + sample * decay.complement(graph);
}

/// Whether the option "variant" asks for the rule that Keras had before TensorFlow 2.11.
bool read_is_keras2(OptionReader& reader) {
  std::string variant = "keras";
  reader.choice("variant", variant, {"keras", "keras2"});
  return variant == "keras2";
}

Value root_with_epsilon(Value x, const Scalar& epsilon, bool is_keras2) {
  const Value small = epsilon.value(x.graph());
  return is_keras2 ? sqrt(x) + small : sqrt(x + small);
}

class SgdOptimizer : public Optimizer {
 public:
  explicit SgdOptimizer(OptionReader& reader, const SGDOptions& defaults = {})
      : Optimizer(reader, "SGD", defaults.learning_rate),
        momentum_(add_momentum(reader, defaults.momentum)),
        nesterov_(defaults.nesterov) {
    reader.flag("nesterov", nesterov_);
    if (momentum_ != nullptr) add_slots({{"momentum"}});
  }

 private:
  bool reads_squares() const override { return false; }

  void step(Value gradient, State& state) const override {
    graph::Graph& graph = gradient.graph();
    const Value descent = gradient * rate(graph);
    if (momentum_ == nullptr) {
      state.weight = state.weight - descent;
      return;
    }
    Value& velocity = state.slots[0];
    velocity = velocity * momentum_->value(graph) - descent;
    state.weight =
        state.weight + (nesterov_ ? velocity * momentum_->value(graph) - descent : velocity);
  }

  const Scalar* momentum_;
  bool nesterov_;
};

class RmspropOptimizer : public Optimizer {
 public:
  explicit RmspropOptimizer(OptionReader& reader, RMSpropOptions defaults = {})
      : Optimizer(reader, "RMSprop", defaults.learning_rate),
        rho_(add_scalar(reader, "rho", defaults.rho, kFraction)),
        momentum_(add_momentum(reader, defaults.momentum)),
        centered_(defaults.centered) {
    reader.flag("centered", centered_);
    reader.choice("variant", defaults.variant, {"keras", "keras2", "tf1"});
    tf1_ = defaults.variant == "tf1";
    keras2_ = defaults.variant == "keras2";
    epsilon_ = &add_scalar(reader, "epsilon", tf1_ ? 1e-10 : 1e-7, kNonNegative);
    add_slots({{"velocity", tf1_ ? 1.0F : 0.0F}});
    if (momentum_ != nullptr) add_slots({{"momentum"}});
    if (centered_) add_slots({{"average_gradient"}});
  }

 private:
  bool skips_unused_rows() const override { return tf1_; }

  void step(Value gradient, State& state) const override {
    graph::Graph& graph = gradient.graph();
    Value spread = state.slots[0] = moving_average(rho_, state.slots[0], state.squares);
    if (centered_) {
      state.slots.back() = moving_average(rho_, state.slots.back(), gradient);
      spread = spread - square(state.slots.back());
    }
    Value descent = gradient * rate(graph) / root_with_epsilon(spread, *epsilon_, keras2_);
    if (momentum_ != nullptr) {
      descent = state.slots[1] = state.slots[1] * momentum_->value(graph) + descent;
    }
    state.weight = state.weight - descent;
  }

  const Scalar& rho_;
  const Scalar* momentum_;
  const Scalar* epsilon_ = nullptr;
  bool centered_;
  bool tf1_ = false;
  bool keras2_ = false;
};

/// Adam and similar optimizers: the first slot follows the gradient, and the second its size.
class MomentOptimizer : public Optimizer {
 protected:
  MomentOptimizer(OptionReader& reader, std::string class_name,
                  std::optional<double> weight_decay = {},
                  std::array<const char*, 2> beta_names = {"beta_1", "beta_2"},
                  const MomentOptions& defaults = {})
      : Optimizer(reader, std::move(class_name), defaults.learning_rate, weight_decay),
        beta_1_(add_scalar(reader, beta_names[0], defaults.beta_1, kProperFraction)),
        beta_2_(add_scalar(reader, beta_names[1], defaults.beta_2, kProperFraction)),
        epsilon_(add_scalar(reader, "epsilon", defaults.epsilon, kNonNegative)) {}

  Value next_mean(Value gradient, State& state) const {
    return state.slots[0] = moving_average(beta_1_, state.slots[0], gradient);
  }

  Value next_square(State& state) const {
    return state.slots[1] = moving_average(beta_2_, state.slots[1], state.squares);
  }

  /// The weight that the steps so far have in an average that started at zero.
  Value bias_correction(const Scalar& beta, graph::Graph& graph) const {
    return 1.0 - pow(beta.value(graph), step_number(graph));
  }

  Value corrected_root(Value mean_square) const {
    graph::Graph& graph = mean_square.graph();
    return sqrt(mean_square * (1.0 / bias_correction(beta_2_, graph))) + epsilon_.value(graph);
  }

  /// With a third slot, the step is AMSGrad's.
  void adam_step(Value gradient, Value step_rate, State& state) const {
    graph::Graph& graph = gradient.graph();
    const Value corrected_rate =
        step_rate * sqrt(bias_correction(beta_2_, graph)) / bias_correction(beta_1_, graph);
    const Value mean = next_mean(gradient, state);
    Value spread = next_square(state);
    if (state.slots.size() > 2) spread = state.slots[2] = maximum(state.slots[2], spread);
    state.weight = state.weight - mean * corrected_rate / (sqrt(spread) + epsilon_.value(graph));
  }

  const Scalar& beta_1_;
  const Scalar& beta_2_;
  const Scalar& epsilon_;
};

class AdamOptimizer : public MomentOptimizer {
 public:
  explicit AdamOptimizer(OptionReader& reader, std::string class_name = "Adam",
                         std::optional<double> weight_decay = {})
      : MomentOptimizer(reader, std::move(class_name), weight_decay) {
    add_slots({{"momentum"}, {"velocity"}});
    if (read_flag(reader, "amsgrad")) add_slots({{"velocity_hat"}});
  }

 private:
  void step(Value gradient, State& state) const override {
    adam_step(gradient, rate(gradient.graph()), state);
  }
};

class AdamWOptimizer : public AdamOptimizer {
 public:
  explicit AdamWOptimizer(OptionReader& reader) : AdamOptimizer(reader, "AdamW", 0.004) {
    const Config* decay = reader.take("weight_decay");
    if (decay != nullptr && decay->is_null()) {
      reader.refuse("weight_decay", "expected a number, got null");
    }
  }
};

class AdamaxOptimizer : public MomentOptimizer {
 public:
  explicit AdamaxOptimizer(OptionReader& reader) : MomentOptimizer(reader, "Adamax") {
    add_slots({{"momentum"}, {"norm"}});
  }

 private:
  bool reads_squares() const override { return false; }

  void step(Value gradient, State& state) const override {
    graph::Graph& graph = gradient.graph();
    const Value descent =
        next_mean(gradient, state) * (rate(graph) / bias_correction(beta_1_, graph));
    Value& peak = state.slots[1];
    peak = maximum(peak * beta_2_.value(graph), abs(gradient));
    state.weight = state.weight - descent / (peak + epsilon_.value(graph));
  }
};

class NadamOptimizer : public MomentOptimizer {
 public:
  explicit NadamOptimizer(OptionReader& reader)
      : MomentOptimizer(reader, "Nadam"), pace_(read_is_keras2(reader) ? 0.004 : 1) {
    add_slots({{"momentum"}, {"velocity"}});
    add_shared_slot({"momentum product", 1});
  }

 private:
  void step(Value gradient, State& state) const override {
    graph::Graph& graph = gradient.graph();
    const auto momentum_at = [&](Value number) {
      return beta_1_.value(graph) * (1.0 - pow(0.96, number * pace_) * 0.5);
    };
    const Value now = momentum_at(step_number(graph));
    const Value next = momentum_at(step_number(graph) + 1);
    const Value product = state.shared = state.shared * now;
    const Value descent =
        next_mean(gradient, state) * (rate(graph) * next / (1.0 - product * next)) +
        gradient * (rate(graph) * (1.0 - now) / (1.0 - product));
    state.weight = state.weight - descent / corrected_root(next_square(state));
  }

  double pace_;  // How fast the momentum rises.
};

class LambOptimizer : public MomentOptimizer {
 public:
  explicit LambOptimizer(OptionReader& reader) : MomentOptimizer(reader, "Lamb") {
    add_slots({{"momentum"}, {"velocity"}});
  }

 private:
  void step(Value gradient, State& state) const override {
    graph::Graph& graph = gradient.graph();
    const Value mean = next_mean(gradient, state) * (1.0 / bias_correction(beta_1_, graph));
    const Value descent = mean / corrected_root(next_square(state));
    const Value weight_norm = sqrt(sum(square(state.weight)));
    const Value descent_norm = sqrt(sum(square(descent)));
    const Value trust = select(minimum(weight_norm, descent_norm), weight_norm / descent_norm, 1.0);
    state.weight = state.weight - descent * (trust * rate(graph));
  }
};

class LionOptimizer : public Optimizer {
 public:
  explicit LionOptimizer(OptionReader& reader, const LionOptions& defaults = {})
      : Optimizer(reader, "Lion", defaults.learning_rate),
        beta_1_(add_scalar(reader, "beta_1", defaults.beta_1, {.low = 1e-30, .high = 1})),
        beta_2_(add_scalar(reader, "beta_2", defaults.beta_2, kFraction)) {
    add_slots({{"momentum"}});
  }

 private:
  bool reads_squares() const override { return false; }

  void step(Value gradient, State& state) const override {
    Value& mean = state.slots[0];
    state.weight =
        state.weight - sign(moving_average(beta_1_, mean, gradient)) * rate(gradient.graph());
    mean = moving_average(beta_2_, mean, gradient);
  }

  const Scalar& beta_1_;
  const Scalar& beta_2_;
};

float read_accumulator_start(OptionReader& reader) {
  return read_number(reader, "initial_accumulator_value",
                     AdagradOptions().initial_accumulator_value, kNonNegative);
}

class AdagradOptimizer : public Optimizer {
 public:
  explicit AdagradOptimizer(OptionReader& reader, const AdagradOptions& defaults = {})
      : Optimizer(reader, "Adagrad", defaults.learning_rate),
        epsilon_(add_scalar(reader, "epsilon", defaults.epsilon, kNonNegative)),
        keras2_(read_is_keras2(reader)) {
    add_slots({{"accumulator", read_accumulator_start(reader)}});
  }

 private:
  void step(Value gradient, State& state) const override {
    const Value squares = state.slots[0] = state.slots[0] + state.squares;
    state.weight = state.weight - gradient * rate(gradient.graph()) /
                                      root_with_epsilon(squares, epsilon_, keras2_);
  }

  const Scalar& epsilon_;
  bool keras2_;
};

class FtrlOptimizer : public Optimizer {
 public:
  explicit FtrlOptimizer(OptionReader& reader)
      : Optimizer(reader, "Ftrl", 0.001),
        power_(-read_number(reader, "learning_rate_power", -0.5, {.high = 0})),
        l1_(read_number(reader, "l1_regularization_strength", 0, kNonNegative)),
        l2_(read_number(reader, "l2_regularization_strength", 0, kNonNegative)),
        shrinkage_(read_number(reader, "l2_shrinkage_regularization_strength", 0, kNonNegative)),
        beta_(read_number(reader, "beta", 0, kNonNegative)) {
    add_slots({{"accumulator", read_accumulator_start(reader)}, {"linear"}});
  }

 private:
  void step(Value gradient, State& state) const override {
    const auto damping = [&](Value squares) {
      return (power_ == 0.5 ? sqrt(squares) : pow(squares, power_)) / rate(gradient.graph());
    };
    Value& squares = state.slots[0];
    Value& linear = state.slots[1];
    const Value before = damping(squares);
    squares = squares + state.squares;
    linear = linear + gradient + state.weight * (2 * shrinkage_ - (damping(squares) - before));
    state.weight = (graph::clip(linear, -l1_, l1_) - linear) /
                   (damping(squares) + (beta_ / rate(gradient.graph()) + 2 * l2_));
  }

  double power_, l1_, l2_, shrinkage_, beta_;
};

class AdadeltaOptimizer : public Optimizer {
 public:
  explicit AdadeltaOptimizer(OptionReader& reader, const AdadeltaOptions& defaults = {})
      : Optimizer(reader, "Adadelta", defaults.learning_rate),
        rho_(add_scalar(reader, "rho", defaults.rho, kFraction)),
        epsilon_(add_scalar(reader, "epsilon", defaults.epsilon, kNonNegative)) {
    add_slots({{"accumulated_grad"}, {"accumulated_delta_var"}});
  }

 private:
  void step(Value gradient, State& state) const override {
    graph::Graph& graph = gradient.graph();
    const Value epsilon = epsilon_.value(graph);
    Value& gradients = state.slots[0];
    Value& deltas = state.slots[1];
    gradients = moving_average(rho_, gradients, state.squares);
    const Value ratio = (deltas + epsilon) / (gradients + epsilon);
    deltas = moving_average(rho_, deltas, state.squares * ratio);
    state.weight = state.weight - gradient * sqrt(ratio) * rate(graph);
  }

  const Scalar& rho_;
  const Scalar& epsilon_;
};

Value root_mean_square(Value x) {
  return sqrt(sum(square(x)) / static_cast<double>(element_count(x.shape())));
}

/// Keeps a matrix's mean squares by row and by column. The last two axes are the matrix.
class AdafactorOptimizer : public Optimizer {
 public:
  explicit AdafactorOptimizer(OptionReader& reader, const AdafactorOptions& defaults = {})
      : Optimizer(reader, "Adafactor", defaults.learning_rate),
        beta_2_decay_(add_scalar(reader, "beta_2_decay", defaults.beta_2_decay, {.high = 0})),
        epsilon_1_(add_scalar(reader, "epsilon_1", defaults.epsilon_1, kNonNegative)),
        epsilon_2_(add_scalar(reader, "epsilon_2", defaults.epsilon_2, kNonNegative)),
        clip_threshold_(
            add_scalar(reader, "clip_threshold", defaults.clip_threshold, {.low = 1e-30})) {
    read_flag(reader, "relative_step", true);  // Keras limits the rate with or without it.
    add_slots_by_weight([](const Weight& weight) -> std::vector<Slot> {
      if (weight.shape.size() < 2) return {{.name = "velocity", .placeholders = 2}};
      Shape rows = weight.shape;
      Shape columns = weight.shape;
      rows.pop_back();
      columns.erase(columns.end() - 2);
      return {{"rows", 0, rows}, {"columns", 0, columns}, {"velocity"}};
    });
  }

 private:
  void step(Value gradient, State& state) const override {
    graph::Graph& graph = gradient.graph();
    const Value root = next_root(gradient, state);
    const Value direction = gradient / root;
    const Value reach = root_mean_square(sqrt(state.squares) / root);
    const Value excess = maximum(reach / clip_threshold_.value(graph), 1.0);
    const Value length = maximum(root_mean_square(state.weight), epsilon_2_.value(graph)) *
                         minimum(rate(graph), 1.0 / sqrt(step_number(graph)));
    state.weight = state.weight - direction * (length / excess);
  }

  /// Updates the slots, and returns the root of the velocity.
  Value next_root(Value gradient, State& state) const {
    graph::Graph& graph = gradient.graph();
    const Value share = pow(step_number(graph), beta_2_decay_.value(graph));
    const auto follow = [&](Value& slot, Value sample) {
      slot = slot * (1.0 - share) + reshape(sample, slot.shape()) * share;
      return reshape(slot, sample.shape());
    };
    const Value squares = state.squares + epsilon_1_.value(graph);
    if (gradient.rank() < 2) return sqrt(follow(state.slots[0], squares));
    constexpr auto kKeep = graph::Keep::Dims;
    const Value rows = follow(state.slots[0], mean(squares, {-1}, kKeep));
    const Value columns = follow(state.slots[1], mean(squares, {-2}, kKeep));
    const Value row_shares = rows / mean(rows, {-2}, kKeep);
    state.slots[2] = row_shares * columns;
    // Where an idle row meets an idle column, the product underflows to 0 but this does not.
    return sqrt(row_shares) * sqrt(columns);
  }

  const Scalar& beta_2_decay_;
  const Scalar& epsilon_1_;
  const Scalar& epsilon_2_;
  const Scalar& clip_threshold_;
};

/// Moves a matrix along its orthogonalized momentum, and any other weight as AdamW does.
class MuonOptimizer : public MomentOptimizer {
 public:
  explicit MuonOptimizer(OptionReader& reader, MuonOptions options = {})
      : MomentOptimizer(reader, "Muon", options.weight_decay, {"adam_beta_1", "adam_beta_2"}),
        momentum_(add_scalar(reader, "momentum", options.momentum, kNonNegative)),
        is_excluded_(read_weight_patterns(reader, "exclude_layers")) {
    constexpr int64_t kMostIterations = 100;
    reader.flag("nesterov", options.nesterov);
    reader.flag("exclude_embeddings", options.exclude_embeddings);
    reader.number("muon_a", options.muon_a);
    reader.number("muon_b", options.muon_b);
    reader.number("muon_c", options.muon_c);
    reader.integer("ns_steps", options.ns_steps);
    if (options.ns_steps < 0 || options.ns_steps > kMostIterations) {
      reader.refuse("ns_steps", fmt::format("expected a whole number from 0 to {}, got {}",
                                            kMostIterations, options.ns_steps));
    }
    reader.number("rms_rate", options.rms_rate, kNonNegative);
    reader.number("adam_lr_ratio", options.adam_lr_ratio, kNonNegative);
    reader.number("adam_weight_decay", options.adam_weight_decay, kNonNegative);
    if (options.adam_weight_decay) {
      adam_weight_decay_ =
          &scalars().emplace_back("adam_weight_decay", *options.adam_weight_decay, kNonNegative);
    }
    settings_ = std::move(options);
    add_slots_by_weight([this](const Weight& weight) -> std::vector<Slot> {
      if (uses_adam(weight)) return {{"momentum"}, {"velocity"}};
      return {{"momentum"}};
    });
  }

 private:
  bool uses_adam(const Weight& weight) const {
    const auto lower = [](unsigned char c) { return std::tolower(c); };
    const bool is_embedding =
        !std::ranges::search(weight.path, std::string_view("embedding"), {}, lower).empty();
    return weight.shape.size() != 2 || (settings_.exclude_embeddings && is_embedding) ||
           is_excluded_(weight);
  }

  const Scalar* weight_decay(const Weight& weight) const override {
    return uses_adam(weight) ? adam_weight_decay_ : Optimizer::weight_decay(weight);
  }

  void step(Value gradient, State& state) const override {
    graph::Graph& graph = gradient.graph();
    if (state.slots.size() > 1) {
      return adam_step(gradient, rate(graph) * settings_.adam_lr_ratio, state);
    }
    Value& velocity = state.slots[0];
    velocity = velocity * momentum_.value(graph) + gradient;
    const Value direction =
        settings_.nesterov ? velocity * momentum_.value(graph) + gradient : velocity;
    const auto longer_side = static_cast<double>(std::ranges::max(gradient.shape()));
    const double scale = settings_.rms_rate ? *settings_.rms_rate * std::sqrt(longer_side) : 1;
    state.weight = state.weight - orthogonalize(direction) * (rate(graph) * scale);
  }

  /// Newton-Schulz iteration, on the Gram matrix of the shorter side.
  Value orthogonalize(Value x) const {
    const bool is_tall = x.shape()[0] > x.shape()[1];
    x = x / (sqrt(sum(square(x))) + 1e-7);
    for (int64_t i = 0; i < settings_.ns_steps; ++i) {
      const Value flipped = transpose(x, {1, 0});
      const Value gram = is_tall ? matmul(flipped, x) : matmul(x, flipped);
      const Value polynomial = gram * settings_.muon_b + matmul(gram, gram) * settings_.muon_c;
      x = x * settings_.muon_a + (is_tall ? matmul(x, polynomial) : matmul(polynomial, x));
    }
    return x;
  }

  const Scalar& momentum_;
  const Scalar* adam_weight_decay_ = nullptr;
  WeightTest is_excluded_;
  MuonOptions settings_;
};

struct OptimizerRow {
  std::string_view name;
  Optimizer* (*make)(OptionReader&);
};

template <typename Kind>
Optimizer* make(OptionReader& reader) {
  return new Kind(reader);
}

constexpr auto kOptimizers = std::to_array<OptimizerRow>({
    {"Adadelta", make<AdadeltaOptimizer>},
    {"Adafactor", make<AdafactorOptimizer>},
    {"Adagrad", make<AdagradOptimizer>},
    {"Adam", make<AdamOptimizer>},
    {"AdamW", make<AdamWOptimizer>},
    {"Adamax", make<AdamaxOptimizer>},
    {"Ftrl", make<FtrlOptimizer>},
    {"Lamb", make<LambOptimizer>},
    {"Lion", make<LionOptimizer>},
    {"Muon", make<MuonOptimizer>},
    {"Nadam", make<NadamOptimizer>},
    {"RMSprop", make<RmspropOptimizer>},
    {"SGD", make<SgdOptimizer>},
});

}  // namespace

std::vector<std::string_view> optimizer_names() { return names_in(kOptimizers); }

std::shared_ptr<Optimizer> read_optimizer(const Config& config) {
  const Spec spec = Spec::parse(config);
  const OptimizerRow& row = find_named(kOptimizers, spec, "optimizer");
  std::shared_ptr<Optimizer> optimizer;
  Config options =
      read_options(spec, [&](OptionReader& reader) { optimizer.reset(row.make(reader)); });
  optimizer->set_options(std::move(options));
  return optimizer;
}

}  // namespace tahr::nn
