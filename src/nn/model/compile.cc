#include "nn/model/compile.h"

#include <charconv>
#include <cmath>

#include "core/fail.h"
#include "nn/model/label_scaling.h"
#include "nn/model/model_impl.h"

namespace tahr {
namespace nn {
namespace {

std::shared_ptr<Optimizer> try_optimizer(const Config& config, const std::string& origin,
                                         Problems& problems) {
  std::shared_ptr<Optimizer> optimizer;
  if (config.is_null()) return optimizer;
  problems.attempt(origin, [&] { optimizer = read_optimizer(without_origins(config)); });
  return optimizer;
}

/// Replaces `part` of the settings, and checks it by itself, since the other parts may come from a
/// file and be unsupported.
void replace(Model& model, Config ObjectiveSettings::* part, const Config& value) {
  ObjectiveSettings alone;
  alone.*part = value;
  Problems problems;
  read_objectives(alone, model.impl().network->output_names(), {}, problems);
  problems.raise();
  model.impl().objectives.*part = value;
}

}  // namespace

std::vector<Objective> ModelImpl::read_objectives(Problems& problems) const {
  std::vector<Objective> all =
      nn::read_objectives(objectives, network->output_names(), file, problems);
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i].loss) measure_before_scaling(network->wiring().outputs[i], *all[i].loss);
  }
  return all;
}

void ModelImpl::check_optimizer(Problems& problems) const {
  try_optimizer(unsupported_optimizer, file, problems);
}

void set_optimizer(Model& model, const Config& optimizer) {
  Problems problems;
  std::shared_ptr<Optimizer> read = try_optimizer(optimizer, optimizer.origin(), problems);
  problems.raise();
  model.impl().optimizer = std::move(read);
  model.impl().unsupported_optimizer = {};
}

void set_loss(Model& model, const Config& loss) { replace(model, &ObjectiveSettings::loss, loss); }

void set_loss_weights(Model& model, const Config& loss_weights) {
  replace(model, &ObjectiveSettings::loss_weights, loss_weights);
}

void set_metrics(Model& model, const Config& metrics) {
  replace(model, &ObjectiveSettings::metrics, metrics);
  model.impl().objectives.weighted_metrics = {};
}

void set_weighted_metrics(Model& model, const Config& metrics) {
  replace(model, &ObjectiveSettings::weighted_metrics, metrics);
}

void set_learning_rate(Model& model, const Config& rate) {
  Problems problems;
  model.impl().check_optimizer(problems);
  problems.raise();
  if (!model.impl().optimizer) reject("the model has no optimizer, so it has no learning rate");
  problems.attempt(rate.origin(),
                   [&] { model.impl().optimizer->set_learning_rate(without_origins(rate)); });
  problems.raise();
}

CompileOptions compile_options(const Model& model) {
  const ModelImpl& impl = model.impl();
  CompileOptions options{.optimizer = impl.unsupported_optimizer,
                         .loss = impl.objectives.loss,
                         .loss_weights = impl.objectives.loss_weights};
  if (impl.optimizer) {
    options.optimizer =
        with_options(impl.optimizer->class_name(), impl.optimizer->options().as_map());
  }
  const auto listed = [&](const Config& metrics) -> Config::List {
    if (metrics.is_null()) return {};
    if (metrics.is_list()) return metrics.as_list();
    return metrics_per_output(metrics, impl.network->output_names());
  };
  options.metrics = listed(impl.objectives.metrics);
  options.weighted_metrics = listed(impl.objectives.weighted_metrics);
  return options;
}

std::vector<std::string> compile_problems(const Model& model) {
  Problems problems;
  model.impl().check_optimizer(problems);
  model.impl().read_objectives(problems);
  return problems.lines();
}

double shortest_form(double rate) {
  if (std::abs(rate) > Interval().high || static_cast<float>(rate) != rate) return rate;
  const std::string digits = fmt::format("{}", static_cast<float>(rate));
  std::from_chars(digits.data(), digits.data() + digits.size(), rate);
  return rate;
}

int64_t iterations(const Model& model) {
  return model.impl().optimizer ? model.impl().optimizer->iterations() : 0;
}

}  // namespace nn

void Model::compile(const CompileOptions& options) {
  nn::Problems problems;
  std::shared_ptr<nn::Optimizer> optimizer =
      nn::try_optimizer(options.optimizer, options.optimizer.origin(), problems);
  nn::ObjectiveSettings objectives{options.loss, options.loss_weights, options.metrics};
  if (!options.weighted_metrics.empty()) objectives.weighted_metrics = options.weighted_metrics;
  nn::read_objectives(objectives, impl_->network->output_names(), {}, problems);
  problems.raise();
  impl_->optimizer = std::move(optimizer);
  impl_->unsupported_optimizer = {};
  impl_->objectives = objectives;
}

}  // namespace tahr
