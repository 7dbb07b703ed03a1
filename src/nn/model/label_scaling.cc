#include "nn/model/label_scaling.h"

#include <tahr/nn/preprocessing_layers.h>

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <utility>

#include "graph/ops.h"
#include "nn/ops/constant.h"
#include "nn/options/spec.h"

namespace tahr::nn {
namespace {

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

bool is_one_of(const Measure& loss, std::initializer_list<std::string_view> names) {
  const Spec spec = Spec::parse(loss.config);
  return std::ranges::any_of(names, [&](std::string_view name) { return spec.is(name); });
}

bool is_distance(const Measure& loss) {
  return is_one_of(loss,
                   {"MeanSquaredError", "mse", "MeanAbsoluteError", "mae", "Huber", "LogCosh"});
}

bool is_relative(const Measure& loss) {
  return is_one_of(loss,
                   {"MeanAbsolutePercentageError", "mape", "MeanSquaredLogarithmicError", "msle"});
}

// The layer that makes the output, also inside a nested model.
Symbol innermost(Symbol output) {
  while (const auto* nested = dynamic_cast<const Network*>(output.call()->layer.get())) {
    output = nested->wiring().outputs[output.output()];
  }
  return output;
}

bool is_scaling(const Symbol& output) {
  const LayerImpl& layer = *output.call()->layer;
  return layer.class_name() == "Rescaling" && layer.name().starts_with(kLabelScaling);
}

// The activation of the last layer that changes values. Empty if the model scales them in a way of
// its own.
std::string last_activation(Symbol output) {
  for (;; output = output.call()->inputs[0]) {
    output = innermost(output);
    const LayerImpl* layer = output.call()->layer.get();
    if (layer->class_name() == "TimeDistributed") layer = layer->parts()[0].layer.get();
    const std::string& kind = layer->class_name();
    if (is_scaling(output)) continue;
    if (const Config* activation = layer->options().find("activation")) {
      if (kind == "Activation" && *activation == "linear") continue;
      return activation->is_string() ? activation->as_string() : "";
    }
    if (kind == "ReLU") return "relu";
    if (is_among(kind, {"Add", "Average", "Subtract", "Dot"})) return "linear";
    if (!is_among(kind, {"Reshape", "Flatten", "Identity", "Dropout"})) return {};
  }
}

Config one_or_list(const std::vector<double>& numbers) {
  return numbers.size() == 1 ? Config(numbers[0]) : Config::List(numbers.begin(), numbers.end());
}

}  // namespace

Config scaling_for(const Symbol& output, const Objective& objective, std::vector<double> mean,
                   std::vector<double> stddev) {
  if (!objective.loss || !(is_distance(*objective.loss) || is_relative(*objective.loss))) return {};
  const std::string activation = last_activation(output);
  // An output that cannot fall below 0 must keep its 0.
  if (is_among(activation, {"relu", "softplus", "exponential"})) {
    for (size_t i = 0; i < mean.size(); ++i)
      stddev[i] = std::hypot(stddev[i], std::exchange(mean[i], 0));
  } else if (activation != "linear") {
    return {};
  }
  return Config::Map{{"scale", one_or_list(stddev)}, {"offset", one_or_list(mean)}};
}

bool has_label_scaling(const Symbol& output) { return is_scaling(innermost(output)); }

void apply_label_scaling(ModelImpl& model) {
  const Network& network = *model.network;
  const Config* listed = model.preprocessing.find(kLabelScalingKey);
  const Config::List entries = listed != nullptr ? listed->as_list() : Config::List();
  Network::Wiring wiring = network.wiring();
  bool is_changed = false;
  for (size_t i = 0; i < wiring.outputs.size(); ++i) {
    Symbol& output = wiring.outputs[i];
    if (is_scaling(output)) {
      output = Symbol(output.call()->inputs[0]);
      is_changed = true;
    }
    if (i >= entries.size() || entries[i].is_null() || has_label_scaling(output)) continue;
    const std::string name = std::string(kLabelScaling) + network.member(output).name;
    output = Rescaling({entries[i].at("scale"), entries[i].at("offset"), name})(output);
    is_changed = true;
  }
  if (!is_changed) return;
  auto changed = std::make_shared<Network>(std::move(wiring), network.name(), network.trainable());
  changed->set_mask_rules(network.mask_rules());
  model.network = std::move(changed);
}

void measure_before_scaling(const Symbol& output, Measure& loss) {
  if (!has_label_scaling(output) || !is_distance(loss)) return;
  const Config scale = innermost(output).call()->layer->options().at("scale");
  loss.meter = [scale, meter = std::move(loss.meter)](Outcome outcome) {
    const graph::Value divisor = outcome.prediction.graph().constant(read_constant(scale));
    outcome.target = outcome.target / divisor;
    outcome.prediction = outcome.prediction / divisor;
    return meter(outcome);
  };
}

}  // namespace tahr::nn
