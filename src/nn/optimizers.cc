#include <tahr/nn/optimizers.h>

#include <array>

#include "graph/ops.h"
#include "nn/optimizer.h"

// The graph keeps one node for equal expressions, so the scalars' arithmetic is done once a step.

namespace tahr {
namespace nn {
namespace {

using graph::Value;

/// A moving average that keeps `decay` of its past.
Value blend(const Scalar& decay, Value average, Value sample) {
  graph::Graph& graph = average.graph();
  return average * decay.value(graph) + sample * decay.complement(graph);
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
    reader.choice("variant", defaults.variant, {"keras", "tf1"});
    tf1_ = defaults.variant == "tf1";
    epsilon_ = &add_scalar(reader, "epsilon", tf1_ ? 1e-10 : 1e-7, kNonNegative);
    add_slots({{"velocity", tf1_ ? 1.0F : 0.0F}});
    if (momentum_ != nullptr) add_slots({{"momentum"}});
    if (centered_) add_slots({{"average_gradient"}});
  }

 private:
  bool skips_unused_rows() const override { return tf1_; }

  void step(Value gradient, State& state) const override {
    graph::Graph& graph = gradient.graph();
    Value spread = state.slots[0] = blend(rho_, state.slots[0], square(gradient));
    if (centered_) {
      state.slots.back() = blend(rho_, state.slots.back(), gradient);
      spread = spread - square(state.slots.back());
    }
    Value descent = gradient * rate(graph) / sqrt(spread + epsilon_->value(graph));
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
};

class AdamOptimizer : public Optimizer {
 public:
  explicit AdamOptimizer(OptionReader& reader, const AdamOptions& defaults = {})
      : Optimizer(reader, "Adam", defaults.learning_rate),
        beta_1_(add_scalar(reader, "beta_1", defaults.beta_1, kProperFraction)),
        beta_2_(add_scalar(reader, "beta_2", defaults.beta_2, kProperFraction)),
        epsilon_(add_scalar(reader, "epsilon", defaults.epsilon, kNonNegative)),
        amsgrad_(defaults.amsgrad) {
    reader.flag("amsgrad", amsgrad_);
    add_slots({{"momentum"}, {"velocity"}});
    if (amsgrad_) add_slots({{"velocity_hat"}});
  }

 private:
  void step(Value gradient, State& state) const override {
    graph::Graph& graph = gradient.graph();
    const auto warmed = [&](const Scalar& beta) {
      return 1.0 - pow(beta.value(graph), step_number(graph));
    };
    const Value corrected_rate = rate(graph) * sqrt(warmed(beta_2_)) / warmed(beta_1_);
    const Value mean = state.slots[0] = blend(beta_1_, state.slots[0], gradient);
    Value spread = state.slots[1] = blend(beta_2_, state.slots[1], square(gradient));
    if (amsgrad_) spread = state.slots[2] = maximum(state.slots[2], spread);
    state.weight = state.weight - mean * corrected_rate / (sqrt(spread) + epsilon_.value(graph));
  }

  const Scalar& beta_1_;
  const Scalar& beta_2_;
  const Scalar& epsilon_;
  bool amsgrad_;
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
    gradients = blend(rho_, gradients, square(gradient));
    const Value delta = gradient * sqrt((deltas + epsilon) / (gradients + epsilon));
    deltas = blend(rho_, deltas, square(delta));
    state.weight = state.weight - delta * rate(graph);
  }

  const Scalar& rho_;
  const Scalar& epsilon_;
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
    {"Adam", make<AdamOptimizer>},
    {"RMSprop", make<RmspropOptimizer>},
    {"SGD", make<SgdOptimizer>},
});

template <typename Options>
Config with_common_options(const char* name, const Options& options, Config::Map own) {
  own.emplace_back("learning_rate", options.learning_rate);
  if (options.weight_decay) own.emplace_back("weight_decay", *options.weight_decay);
  if (options.clipnorm) own.emplace_back("clipnorm", *options.clipnorm);
  if (options.clipvalue) own.emplace_back("clipvalue", *options.clipvalue);
  if (options.global_clipnorm) own.emplace_back("global_clipnorm", *options.global_clipnorm);
  return with_options(name, std::move(own));
}

}  // namespace

std::shared_ptr<Optimizer> read_optimizer(const Config& config) {
  const Spec spec = Spec::parse(config);
  const OptimizerRow& row = find_named(kOptimizers, spec, "optimizer");
  std::shared_ptr<Optimizer> optimizer;
  Config options =
      read_options(spec, [&](OptionReader& reader) { optimizer.reset(row.make(reader)); });
  optimizer->set_options(std::move(options));
  return optimizer;
}

}  // namespace nn

Config SGD(const SGDOptions& options) {
  return nn::with_common_options("SGD", options,
                                 {{"momentum", options.momentum}, {"nesterov", options.nesterov}});
}

Config RMSprop(const RMSpropOptions& options) {
  Config::Map own = {{"rho", options.rho},
                     {"momentum", options.momentum},
                     {"centered", options.centered},
                     {"variant", options.variant}};
  if (options.epsilon) own.emplace_back("epsilon", *options.epsilon);
  return nn::with_common_options("RMSprop", options, std::move(own));
}

Config Adam(const AdamOptions& options) {
  return nn::with_common_options("Adam", options,
                                 {{"beta_1", options.beta_1},
                                  {"beta_2", options.beta_2},
                                  {"epsilon", options.epsilon},
                                  {"amsgrad", options.amsgrad}});
}

Config Adadelta(const AdadeltaOptions& options) {
  return nn::with_common_options("Adadelta", options,
                                 {{"rho", options.rho}, {"epsilon", options.epsilon}});
}

}  // namespace tahr
