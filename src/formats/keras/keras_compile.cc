#include "formats/keras/keras_compile.h"

#include "core/fail.h"
#include "formats/config_edits.h"
#include "nn/model/compile.h"

namespace tahr::formats {
namespace {

using nn::Objective;
using nn::ObjectiveSettings;

Config setting(const Config& keras, std::string_view key) {
  const Config* value = keras.find(key);
  return value != nullptr ? nn::without_origins(*value) : Config();
}

/// One part of the settings, with each output's as `write` gives it. If it is unsupported it came
/// from a Keras file, and goes back as it came.
Config write_part(const nn::ModelImpl& model, Config ObjectiveSettings::* part,
                  Config (*write)(const Objective&)) {
  ObjectiveSettings alone;
  alone.*part = model.objectives.*part;
  nn::Problems problems;
  const std::vector<Objective> objectives =
      nn::read_objectives(alone, model.network->output_names(), {}, problems);
  if (!problems.empty() || (alone.*part).is_null()) return alone.*part;
  Config::List listed;
  Config by_name;
  for (const Objective& objective : objectives) {
    by_name[objective.output] = listed.emplace_back(write(objective));
  }
  if (!model.network->wiring().output_keys.empty()) return by_name;
  return listed.size() == 1 ? listed[0] : Config(listed);
}

template <std::vector<nn::Measure> Objective::* kList>
Config write_metrics(const Objective& objective) {
  Config::List metrics;
  for (const nn::Measure& metric : objective.*kList) metrics.push_back(metric.config);
  return metrics;
}

/// Tries `read` on each loss or metric in a nest of lists and maps by output.
void check_each(const Config& nest, nn::Measure (*read)(const Config&), nn::Problems& problems) {
  if (nest.is_list()) {
    for (const Config& item : nest.as_list()) check_each(item, read, problems);
  } else if (nest.is_map() && nest.find("class_name") == nullptr) {
    for (const auto& entry : nest.as_map()) check_each(entry.second, read, problems);
  } else if (!nest.is_null()) {
    problems.attempt({}, [&] { read(nest); });
  }
}

}  // namespace

CompileConfig write_compile_config(const nn::ModelImpl& model) {
  CompileConfig config;
  Config optimizer = model.unsupported_optimizer;
  if (model.optimizer) {
    Config options = model.optimizer->options();
    for (const char* key : {"variant", "exclude_from_weight_decay", "ema_from_initial_weights"}) {
      const Config value = take_entry(options, key);
      if (!value.is_null() && value != false && value != "keras") {
        config.own_optimizer_options[key] = value;
      }
    }
    // Keras 2 does not know these two options, even as null.
    for (const char* key : {"gradient_accumulation_steps", "loss_scale_factor"}) {
      if (entry(options, key).is_null()) options.erase(key);
    }
    optimizer = nn::keras_spec("keras.optimizers", model.optimizer->class_name(), options);
  }
  if (optimizer.is_null() && model.objectives.loss.is_null()) return config;
  config.keras = Config::Map{
      {"optimizer", optimizer},
      {"loss", write_part(model, &ObjectiveSettings::loss,
                          [](const Objective& o) { return o.loss ? o.loss->config : Config(); })},
      {"loss_weights", write_part(model, &ObjectiveSettings::loss_weights,
                                  [](const Objective& o) { return Config(o.weight); })},
      {"metrics",
       write_part(model, &ObjectiveSettings::metrics, write_metrics<&Objective::metrics>)},
      {"weighted_metrics", write_part(model, &ObjectiveSettings::weighted_metrics,
                                      write_metrics<&Objective::weighted_metrics>)}};
  return config;
}

void read_compile_config(const CompileConfig& config, nn::ModelImpl& model) {
  model.objectives = {.loss = setting(config.keras, "loss"),
                      .loss_weights = setting(config.keras, "loss_weights"),
                      .metrics = setting(config.keras, "metrics"),
                      .weighted_metrics = setting(config.keras, "weighted_metrics")};
  Config optimizer = setting(config.keras, "optimizer");
  if (optimizer.is_null()) return;
  if (!config.own_optimizer_options.is_null()) {
    for (const auto& [key, value] : config.own_optimizer_options.as_map()) {
      optimizer["config"][key] = value;
    }
  }
  try {
    model.optimizer = nn::read_optimizer(optimizer);
    nn::Scalar& rate = model.optimizer->learning_rate();
    rate.set(nn::shortest_form(rate.get()));
  } catch (const InputError&) {
    model.unsupported_optimizer = std::move(optimizer);
  }
}

void check_compile_config(const Config& keras, nn::Problems& problems) {
  const Config optimizer = setting(keras, "optimizer");
  if (!optimizer.is_null()) problems.attempt({}, [&] { nn::read_optimizer(optimizer); });
  check_each(setting(keras, "loss"), nn::read_loss, problems);
  check_each(setting(keras, "metrics"), nn::read_metric, problems);
  check_each(setting(keras, "weighted_metrics"), nn::read_metric, problems);
}

}  // namespace tahr::formats
