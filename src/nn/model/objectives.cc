#include "nn/model/objectives.h"

#include <algorithm>

#include "core/fail.h"
#include "nn/options/option_reader.h"

namespace tahr::nn {
namespace {

bool is_by_output(const Config& setting, const std::vector<std::string>& outputs) {
  return setting.is_map() && std::ranges::all_of(setting.as_map(), [&](const auto& entry) {
           return std::ranges::find(outputs, entry.first) != outputs.end();
         });
}

/// A setting that is the same for all outputs, a list in their order, or a map by their names.
std::vector<Config> per_output(const Config& setting, const std::vector<std::string>& outputs,
                               std::string_view what) {
  if (setting.is_list()) {
    if (setting.as_list().size() != outputs.size()) {
      reject("{}: expected one for each of the model's {} outputs, got {}", what, outputs.size(),
             setting.as_list().size());
    }
    return setting.as_list();
  }
  std::vector<Config> each(outputs.size(), setting);
  if (!is_by_output(setting, outputs)) return each;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Config* own = setting.find(outputs[i]);
    each[i] = own != nullptr ? *own : Config();
  }
  return each;
}

void flatten(const Config& setting, Config::List& items) {
  if (setting.is_list()) {
    for (const Config& item : setting.as_list()) flatten(item, items);
  } else if (!setting.is_null()) {
    items.push_back(setting);
  }
}

}  // namespace

std::vector<Objective> read_objectives(const ObjectiveSettings& settings,
                                       const std::vector<std::string>& outputs,
                                       const std::string& origin, Problems& problems) {
  const auto attempt = [&](const Config& setting, const std::function<void()>& read) {
    problems.attempt(setting.origin().empty() ? origin : setting.origin(), read);
  };
  std::vector<Config> losses(outputs.size());
  std::vector<Config> weights = losses;
  std::vector<Config> metrics = losses;
  std::vector<Config> weighted = losses;
  attempt(settings.loss, [&] { losses = per_output(settings.loss, outputs, "loss"); });
  attempt(settings.loss_weights,
          [&] { weights = per_output(settings.loss_weights, outputs, "loss_weights"); });
  attempt(settings.metrics, [&] { metrics = metrics_per_output(settings.metrics, outputs); });
  attempt(settings.weighted_metrics,
          [&] { weighted = metrics_per_output(settings.weighted_metrics, outputs); });
  const auto read_metrics = [&](const Config& setting) {
    Config::List listed;
    flatten(setting, listed);
    std::vector<Measure> read;
    for (const Config& metric : listed) {
      attempt(metric, [&] { read.push_back(read_metric(without_origins(metric))); });
    }
    return read;
  };

  std::vector<Objective> objectives;
  for (size_t i = 0; i < outputs.size(); ++i) {
    Objective& objective = objectives.emplace_back(Objective{.output = outputs[i]});
    if (!losses[i].is_null()) {
      attempt(losses[i], [&] { objective.loss = read_loss(without_origins(losses[i])); });
    }
    if (!weights[i].is_null()) {
      attempt(weights[i], [&] {
        objective.weight = Interval().check(without_origins(weights[i]).as_number());
      });
    }
    objective.metrics = read_metrics(metrics[i]);
    objective.weighted_metrics = read_metrics(weighted[i]);
  }
  return objectives;
}

std::vector<Config> metrics_per_output(const Config& metrics,
                                       const std::vector<std::string>& outputs) {
  const bool shared = metrics.is_list() && metrics.as_list().size() != outputs.size();
  return shared ? std::vector(outputs.size(), metrics) : per_output(metrics, outputs, "metrics");
}

}  // namespace tahr::nn
