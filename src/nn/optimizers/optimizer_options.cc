#include <tahr/nn/optimizers.h>
#include <tahr/nn/weight_rules.h>

namespace tahr {
namespace {

template <typename T>
Config or_null(const std::optional<T>& value) {
  return value ? Config(*value) : Config();
}

Config listed(const std::vector<std::string>& patterns) {
  return Config::List(patterns.begin(), patterns.end());
}

template <typename Options>
Config with_common_options(const char* name, const Options& options, Config::Map own) {
  own.emplace_back("learning_rate",
                   options.schedule.is_null() ? options.learning_rate : options.schedule);
  if (options.weight_decay) own.emplace_back("weight_decay", *options.weight_decay);
  if (options.clipnorm) own.emplace_back("clipnorm", *options.clipnorm);
  if (options.clipvalue) own.emplace_back("clipvalue", *options.clipvalue);
  if (options.global_clipnorm) own.emplace_back("global_clipnorm", *options.global_clipnorm);
  if (!options.exclude_from_weight_decay.empty()) {
    own.emplace_back("exclude_from_weight_decay", listed(options.exclude_from_weight_decay));
  }
  if (options.ema) {
    own.emplace_back("use_ema", true);
    own.emplace_back("ema_momentum", options.ema->momentum);
    own.emplace_back("ema_overwrite_frequency", or_null(options.ema->overwrite_frequency));
  }
  if (options.gradient_accumulation_steps) {
    own.emplace_back("gradient_accumulation_steps", *options.gradient_accumulation_steps);
  }
  return with_options(name, std::move(own));
}

template <typename Options>
Config with_moment_options(const char* name, const Options& options, Config::Map own = {}) {
  own.emplace_back("beta_1", options.beta_1);
  own.emplace_back("beta_2", options.beta_2);
  own.emplace_back("epsilon", options.epsilon);
  return with_common_options(name, options, std::move(own));
}

}  // namespace

Config SGD(const SGDOptions& options) {
  return with_common_options("SGD", options,
                             {{"momentum", options.momentum}, {"nesterov", options.nesterov}});
}

Config RMSprop(const RMSpropOptions& options) {
  Config::Map own = {{"rho", options.rho},
                     {"momentum", options.momentum},
                     {"centered", options.centered},
                     {"variant", options.variant}};
  if (options.epsilon) own.emplace_back("epsilon", *options.epsilon);
  return with_common_options("RMSprop", options, std::move(own));
}

Config Adam(const AdamOptions& options) {
  return with_moment_options("Adam", options, {{"amsgrad", options.amsgrad}});
}

Config AdamW(const AdamOptions& options) {
  return with_moment_options("AdamW", options, {{"amsgrad", options.amsgrad}});
}

Config Adamax(const MomentOptions& options) { return with_moment_options("Adamax", options); }
Config Nadam(const MomentOptions& options) { return with_moment_options("Nadam", options); }
Config Lamb(const MomentOptions& options) { return with_moment_options("Lamb", options); }

Config Lion(const LionOptions& options) {
  return with_common_options("Lion", options,
                             {{"beta_1", options.beta_1}, {"beta_2", options.beta_2}});
}

Config Adagrad(const AdagradOptions& options) {
  return with_common_options("Adagrad", options,
                             {{"initial_accumulator_value", options.initial_accumulator_value},
                              {"epsilon", options.epsilon}});
}

Config Adadelta(const AdadeltaOptions& options) {
  return with_common_options("Adadelta", options,
                             {{"rho", options.rho}, {"epsilon", options.epsilon}});
}

Config Adafactor(const AdafactorOptions& options) {
  return with_common_options("Adafactor", options,
                             {{"beta_2_decay", options.beta_2_decay},
                              {"epsilon_1", options.epsilon_1},
                              {"epsilon_2", options.epsilon_2},
                              {"clip_threshold", options.clip_threshold}});
}

Config Muon(const MuonOptions& options) {
  Config::Map own = {{"momentum", options.momentum},
                     {"nesterov", options.nesterov},
                     {"ns_steps", options.ns_steps},
                     {"muon_a", options.muon_a},
                     {"muon_b", options.muon_b},
                     {"muon_c", options.muon_c},
                     {"rms_rate", or_null(options.rms_rate)},
                     {"exclude_embeddings", options.exclude_embeddings},
                     {"exclude_layers", listed(options.exclude_layers)},
                     {"adam_beta_1", options.adam_beta_1},
                     {"adam_beta_2", options.adam_beta_2},
                     {"epsilon", options.epsilon},
                     {"adam_lr_ratio", options.adam_lr_ratio},
                     {"adam_weight_decay", or_null(options.adam_weight_decay)}};
  if (!options.weight_decay) own.emplace_back("weight_decay", Config());
  return with_common_options("Muon", options, std::move(own));
}

}  // namespace tahr
