#include <algorithm>

#include "core/fail.h"
#include "formats/config_edits.h"
#include "formats/upgrade/parts.h"
#include "nn/model/compile.h"
#include "nn/options/spec.h"

namespace tahr::formats {
namespace {

bool is_accuracy(const Config& name) { return name == "accuracy" || name == "acc"; }

/// `output` is the name that tf.keras puts before those of the output's metrics, if it does.
Config without_output_prefix(const Config& nest, const std::string& output) {
  if (class_of(nest).empty()) {
    return change_items(nest,
                        [&](const Config& item) { return without_output_prefix(item, output); });
  }
  Config name = entry(entry(nest, "config"), "name");
  if (output.empty() || !name.is_string() || !name.as_string().starts_with(output + "_"))
    return nest;
  Config measure = nest;
  measure["config"]["name"] = name.as_string().substr(output.size() + 1);
  return measure;
}

/// The setting as a list, since the upgrade may rename an output.
Config in_order_of_outputs(const Config& setting, const std::vector<std::string>& outputs) {
  if (!setting.is_map() || !class_of(setting).empty() || outputs.empty()) return setting;
  Config::List items;
  for (const std::string& output : outputs) items.push_back(entry(setting, output));
  const auto found =
      std::ranges::count_if(items, [](const Config& item) { return !item.is_null(); });
  return found == std::ssize(setting.as_map()) ? Config(items) : setting;
}

bool is_binary_crossentropy(const Config& loss) {
  return loss == "binary_crossentropy" || class_of(loss) == "BinaryCrossentropy";
}

/// Keras 2 chose what "accuracy" means by the loss too, and not only by the output's width.
Config with_binary_accuracy(const Config& metrics) {
  if (is_accuracy(metrics)) {
    return nn::keras_spec("keras.metrics", "BinaryAccuracy", Config::Map{{"name", "accuracy"}});
  }
  return metrics.is_list() ? change_items(metrics, with_binary_accuracy) : metrics;
}

Config upgrade_metrics(const Config& given, const Config& loss, const Upgrade& upgrade) {
  Config metrics = in_order_of_outputs(given, upgrade.outputs);
  if (!metrics.is_list() || !upgrade.version.is_keras2()) return metrics;
  const size_t outputs = std::max<size_t>(upgrade.outputs.size(), 1);
  const bool is_nested = given.is_map() || std::ranges::any_of(metrics.as_list(), &Config::is_list);
  if (is_nested && metrics.as_list().size() != outputs) return metrics;
  const bool goes_by_loss = upgrade.version.is_standalone() || upgrade.version.is_before(2, 3);
  Config::List each;
  for (size_t i = 0; i < outputs; ++i) {
    // In Keras 2 a flat list applied to every output, even if it had one metric for each.
    Config own = without_output_prefix(is_nested ? metrics.as_list()[i] : metrics,
                                       outputs > 1 ? upgrade.outputs[i] : "");
    const bool is_listed = loss.is_list() && i < loss.as_list().size();
    const bool is_binary = is_binary_crossentropy(is_listed ? loss.as_list()[i] : loss);
    each.push_back(is_binary && goes_by_loss ? with_binary_accuracy(own) : own);
  }
  return outputs == 1 && each[0].is_list() ? each[0] : Config(each);
}

void set_default(Config& options, std::string_view key, Config value) {
  if (entry(options, key).is_null()) options[key] = std::move(value);
}

void keep_standalone_defaults(const std::string& type, Config& options,
                              const KerasVersion& version) {
  for (const auto& [name, rate] :
       {std::pair{"Adadelta", 1.0}, {"Adagrad", 0.01}, {"Adamax", 0.002}, {"Nadam", 0.002}}) {
    if (type == name) set_default(options, "learning_rate", rate);
  }
  if (type != "SGD" && version.is_before(2, 1, 3)) set_default(options, "epsilon", 1e-8);
  rename_entry(options, "clipnorm", "global_clipnorm");
}

void keep_old_rules(const std::string& type, Config& options, const KerasVersion& version) {
  const bool is_first_design = options.find("lr") != nullptr || version.is_standalone();
  rename_entry(options, "lr", "learning_rate");
  if (entry(options, "epsilon").is_null()) options.erase("epsilon");
  if (is_first_design && type == "Adagrad") set_default(options, "initial_accumulator_value", 0.0);
  if (version.is_standalone()) keep_standalone_defaults(type, options, version);

  // With momentum, TensorFlow's own kernel made the step, which is today's.
  const Config& momentum = entry(options, "momentum");
  if (type == "Adagrad" || type == "Nadam" ||
      (type == "RMSprop" && (momentum.is_null() || momentum == 0))) {
    options["variant"] = "keras2";
  }
  // A decay that stays among the options is refused.
  if (entry(options, "decay") == 0) options.erase("decay");
  if (type == "Nadam") {
    for (const char* key : {"decay", "schedule_decay"}) {
      if (entry(options, key) == 0.004) options.erase(key);
    }
  } else if (options.find("decay") != nullptr && entry(options, "learning_rate").is_number()) {
    const Config decay = take_entry(options, "decay");
    options["learning_rate"] =
        nn::keras_spec("keras.optimizers.schedules", "InverseTimeDecay",
                       Config::Map{{"initial_learning_rate", options.at("learning_rate")},
                                   {"decay_steps", 1},
                                   {"decay_rate", decay}});
  }
}

std::string in_brief(const Config& options) {
  std::string text;
  for (const auto& [key, value] : options.as_map()) {
    const bool is_idle = key.starts_with("ema_") && entry(options, "use_ema") != true;
    if (key == "name" || is_idle || value.is_null() || value == false) continue;
    const std::string& type = class_of(value);
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", key,
                        type.empty() ? to_string(value) : type + to_string(entry(value, "config")));
  }
  return text;
}

Config upgrade_optimizer(const Config& optimizer, Upgrade& upgrade) {
  std::string type = class_of(optimizer);
  if (type.empty()) return optimizer.is_string() ? optimizer : Config();
  if (!upgrade.version.is_keras2() || !entry(optimizer, "config").is_map()) return optimizer;
  if (type.starts_with("Custom>")) type.erase(0, type.find('>') + 1);
  // These options were float32 variables.
  Config options = change_items(optimizer.at("config"), [](const Config& value) {
    return value.is_number() && !value.is_int() ? Config(nn::shortest_form(value.as_number()))
                                                : value;
  });
  to_flags(options, {"amsgrad", "centered", "nesterov"});
  for (const char* key : {"is_legacy_optimizer", "jit_compile"}) options.erase(key);
  if (!upgrade.is_ours && is_old_optimizer(optimizer, upgrade.version)) {
    keep_old_rules(type, options, upgrade.version);
  }
  upgrade.remarks[fmt::format("the file's optimizer is {} with {}", type, in_brief(options))];
  if (!upgrade.is_ours && entry(options, "use_ema") == true)
    options["ema_from_initial_weights"] = true;
  Config upgraded = optimizer;
  upgraded["class_name"] = type;
  upgraded["config"] = std::move(options);
  return upgraded;
}

}  // namespace

const Config& saved_optimizer(const Config& compiled) {
  const Config& in_hdf5 = entry(compiled, "optimizer_config");
  return in_hdf5.is_null() ? entry(compiled, "optimizer") : in_hdf5;
}

Config without_loss_scaling(const Config& compiled) {
  const Config& saved = saved_optimizer(compiled);
  if (!class_of(saved).starts_with("LossScaleOptimizer")) return compiled;
  Config options = entry(saved, "config");
  if (!options.is_map()) return compiled;
  rename_entry(options, "optimizer", "inner_optimizer");  // Up to TensorFlow 2.3.
  Config plain = compiled;
  plain.erase("optimizer_config");
  plain["optimizer"] = entry(options, "inner_optimizer");
  return plain;
}

bool is_old_optimizer(const Config& saved, const KerasVersion& version) {
  return version.is_keras2() && saved.is_map() &&
         entry(entry(saved, "config"), "use_ema").is_null();
}

Config upgrade_compile_config(const Config& compiled, Upgrade& upgrade) {
  if (compiled.is_null()) return {};
  const Config old = upgrade.version.is_keras2() ? plain_config(compiled) : compiled;
  const auto by_output = [&](const char* key) {
    return in_order_of_outputs(entry(old, key), upgrade.outputs);
  };
  const Config loss = by_output("loss");
  return Config::Map{
      {"optimizer", upgrade_optimizer(saved_optimizer(old), upgrade)},
      {"loss", loss},
      {"loss_weights", by_output("loss_weights")},
      {"metrics", upgrade_metrics(entry(old, "metrics"), loss, upgrade)},
      {"weighted_metrics", upgrade_metrics(entry(old, "weighted_metrics"), loss, upgrade)}};
}

}  // namespace tahr::formats
