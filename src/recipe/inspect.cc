#include <tahr/collective/processes.h>
#include <tahr/recipe/run.h>
#include <tahr/train/fit.h>
#include <tahr/train/predictions.h>

#include "collective/world.h"
#include "core/config_check.h"
#include "core/fail.h"
#include "data/tables/features/column.h"
#include "nn/model/compile.h"
#include "nn/model/summary.h"
#include "recipe/events.h"
#include "recipe/exports/run_exports.h"
#include "recipe/input_files.h"
#include "recipe/load_data.h"
#include "recipe/settings/data_options.h"
#include "recipe/settings/settings.h"
#include "recipe/tables/chosen_model.h"
#include "recipe/tables/labels.h"
#include "train/model_kind.h"
#include "train/model_output.h"
#include "train/reporting/plan.h"

// The commands that train nothing.

namespace tahr {
namespace {

using recipe::given;
using recipe::inference_options;
using recipe::trained_model;

Dataset rows_to_score(const Config& settings, Model& model, nn::Mode mode, int threads) {
  const collective::Group::BusyScope loading(collective::world());
  Dataset rows = recipe::load_data(settings, model, mode, threads).parts.for_evaluation();
  recipe::warn_of_raw_pixels(rows, model);
  return rows;
}

// The setting on one line, without the options that are not set.
std::string in_brief(const Config& setting) {
  if (setting.is_string()) return setting.as_string();
  if (!setting.is_list() && !setting.is_map()) return to_string(setting);
  if (const Config* kind = setting.is_map() ? setting.find("class_name") : nullptr;
      kind != nullptr && kind->is_string() && setting.find("config") != nullptr) {
    return in_brief(*kind == "function"
                        ? setting.at("config")
                        : Config(Config::Map{{kind->as_string(), setting.at("config")}}));
  }
  std::string text;
  const auto add = [&](const std::string& part) { text += (text.empty() ? "" : ", ") + part; };
  if (setting.is_list()) {
    for (const Config& item : setting.as_list()) add(in_brief(item));
    return "[" + text + "]";
  }
  for (const auto& [key, value] : setting.as_map()) {
    if (!value.is_null()) add(key + ": " + in_brief(value));
  }
  return "{" + text + "}";
}

std::string describe_plan(const Config& settings, Model& model, const RunOptions& options) {
  Dataset rows;
  if (train::has_open_axis(model)) {
    if (given(recipe::section(settings, "data"), "source") == nullptr) {
      reject("a plan needs the length of every axis, and the model leaves some open; give --data");
    }
    const DatasetParts parts =
        recipe::load_data(settings, model, nn::Mode::Train, options.threads).parts;
    rows = parts.train ? parts.train : parts.for_evaluation();
  }
  FitOptions fit = recipe::fit_options(settings);
  fit.threads = options.threads;
  fit.device = options.device;
  const int64_t share = (fit.batch_size - 1) / fit.distribute.replicas.value_or(1) + 1;
  return train::describe_plan(model, rows, fit.batch_size_per_replica.value_or(share), fit);
}

// `report` may be null.
Logs evaluate_recipe(const Recipe& recipe, const RunOptions& options, ClassReport* report) {
  const Config& settings = recipe.settings();
  Model model = trained_model(settings);
  recipe::check_compiled(settings, model, nn::Mode::Evaluate);
  if (report != nullptr) train::expect_classifier(model);
  const Dataset rows = rows_to_score(settings, model, nn::Mode::Evaluate, options.threads);
  Logs logs = evaluate(model, rows, inference_options(settings, options));
  const int64_t samples = recipe::add_misses(rows, logs);
  recipe::emit(options, recipe::evaluate_event(samples, logs));
  if (report != nullptr) {
    *report = class_report(model, rows, inference_options(settings, options));
    Config event = Config::Map{{"event", "report"}};
    const Config fields = to_config(*report);
    for (const auto& [key, value] : fields.as_map()) event[key] = value;
    recipe::emit(options, event);
  }
  return logs;
}

// Predicts for `texts` if that is not null, and else for the recipe's data.
Predictions predict_recipe(const Recipe& recipe, const std::vector<std::string>* texts,
                           const std::string& output, const RunOptions& options) {
  const Config& settings = recipe.settings();
  Model model = trained_model(settings);
  const bool writes = !output.empty() && process_rank() == 0;
  if (writes) {
    train::check_predictions_output(model, output);
    recipe::InputFiles(recipe).check_not_replaced_by(output);
  }
  const Dataset rows = texts != nullptr
                           ? recipe::load_texts(settings, model, *texts)
                           : rows_to_score(settings, model, nn::Mode::Predict, options.threads);
  std::vector<Tensor> outputs = predict(model, rows, inference_options(settings, options));
  if (writes) {
    save_predictions(model, outputs, output, rows);
    recipe::emit(options,
                 Config::Map{{"event", "predict"}, {"samples", rows.size()}, {"output", output}});
  }
  return {model, std::move(outputs), rows};
}

}  // namespace

Logs evaluate(const Recipe& recipe, const RunOptions& options) {
  return evaluate_recipe(recipe, options, nullptr);
}

ClassReport class_report(const Recipe& recipe, const RunOptions& options) {
  ClassReport report;
  evaluate_recipe(recipe, options, &report);
  return report;
}

Predictions predict(const Recipe& recipe, const std::string& output, const RunOptions& options) {
  return predict_recipe(recipe, nullptr, output, options);
}

Predictions predict_text(const Recipe& recipe, const std::vector<std::string>& texts,
                         const std::string& output, const RunOptions& options) {
  return predict_recipe(recipe, &texts, output, options);
}

std::string summarize(const Recipe& recipe, bool with_plan, const RunOptions& options) {
  const Config settings = recipe::with_chosen_model(recipe).settings();
  Model model = recipe::build_model(settings);
  std::string text = model.summary();
  if (!text.ends_with('\n')) text += '\n';
  Config event = Config::Map{{"event", "summary"}};
  const Config layers = nn::summary_data(model);
  for (const auto& [key, value] : layers.as_map()) event[key] = value;

  const CompileOptions compiled = nn::compile_options(model);
  for (const auto& [key, value] : Config::Map{{"optimizer", compiled.optimizer},
                                              {"loss", compiled.loss},
                                              {"metrics", compiled.metrics},
                                              {"preprocessing", model.preprocessing()}}) {
    event[key] = value;
    if (value.is_null() || value == Config::List{} || value == Config::Map{}) continue;
    text += fmt::format("{}: {}\n", key,
                        in_brief(key == "preprocessing" ? recipe::abridged(value) : value));
  }
  if (const auto columns = data::columns_in(recipe::section(model.preprocessing(), "columns"));
      !data::are_plain(columns)) {
    text += data::describe(columns) + "\n";
  }

  std::vector<std::string> problems = nn::compile_problems(model);
  for (const recipe::ExportTarget& target : recipe::export_targets(settings, {})) {
    try {
      recipe::check_exportable(model, target);
    } catch (const InputError& error) {
      problems.emplace_back(error.what());
    }
  }
  event["unsupported"] = Config::List(problems.begin(), problems.end());
  for (const std::string& problem : problems) text += fmt::format("unsupported: {}\n", problem);

  if (with_plan) {
    event["plan"] = describe_plan(settings, model, options);
    text += "\n" + event["plan"].as_string();
    if (!text.ends_with('\n')) text += '\n';
  }
  recipe::emit(options, event);
  return text;
}

}  // namespace tahr
