#include "recipe/inputs.h"

#include <tahr/formats/keras.h>

#include "core/config_check.h"
#include "core/fail.h"
#include "data/layout.h"
#include "data/load.h"
#include "data/named.h"
#include "nn/compile.h"
#include "nn/model_impl.h"
#include "nn/recipe_model.h"
#include "nn/summary.h"
#include "recipe/settings.h"
#include "train/progress.h"

namespace tahr::recipe {
namespace {

Model load_or_define(const Config& model) {
  if (model.is_string()) return load_model(model.as_string());
  return nn::model_from_recipe(model);
}

void compile(const Config& settings, Model& model) {
  Checks checks;
  const auto apply = [&](std::string_view key, void (*set)(Model&, const Config&)) {
    if (const Config* value = given(settings, key)) checks.run([&] { set(model, *value); });
  };
  apply("optimizer", nn::set_optimizer);
  apply("loss", nn::set_loss);
  apply("loss_weights", nn::set_loss_weights);
  apply("metrics", nn::set_metrics);
  checks.throw_if_failed();

  const CompileOptions options = nn::compile_options(model);
  if (options.optimizer.is_null() && !options.loss.is_null() &&
      nn::compile_problems(model).empty()) {
    nn::set_optimizer(model, CompileOptions().optimizer);
  }
}

// The rate that the recipe itself names, if any.
const Config* named_rate(const Config& settings) {
  if (const Config* rate = given(settings, "learning_rate")) return rate;
  const Config& optimizer = section(settings, "optimizer");
  if (!optimizer.is_map() || optimizer.as_map().size() != 1) return nullptr;
  return given(optimizer.as_map()[0].second, "learning_rate");
}

// After compiling, so that the optimizer can take its state from the file of weights.
void take_weights(const Config& settings, Model& model) {
  const bool is_file = settings.at("model").is_string();
  const bool replaces_optimizer = is_file && given(settings, "optimizer") != nullptr;
  const Config* reset = given(settings, "reset_optimizer");
  const bool resets = reset != nullptr ? reset->as_bool() : replaces_optimizer;

  const Config fresh = nn::compile_options(model).optimizer;
  if (const Config* weights = given(settings, "weights")) {
    load_weights(model, weights->as_string());
  } else if (!is_file) {
    const Config* seed = given(settings, "seed");
    model.initialize(seed != nullptr && seed->is_number() ? seed->as_int() : 0);
  }
  if (resets && !model.scalar_names().empty()) nn::set_optimizer(model, fresh);

  if (const Config* rate = named_rate(settings)) {
    const double value = as_rate(*rate);
    // Without an optimizer nothing can be trained, and the attempt says why.
    if (!nn::compile_options(model).optimizer.is_null()) model.set_scalar("learning_rate", value);
  }
}

Config merged_preprocessing(const Config& data, const Model& model) {
  Config merged = model.preprocessing();
  for (const char* key :
       {"scale", "offset", "num_words", "maxlen", "padding", "truncating", "reverse"}) {
    const Config* value = data.find(key);
    if (value == nullptr) continue;
    if (value->is_null()) {
      merged.erase(key);
    } else {
      merged[key] = *value;
    }
  }
  // Text is cut to the length that the model takes, as images are resized to it.
  const Shape input = model.input_shapes().front();
  if (data::is_text_dataset(data.at("source").as_string()) && given(merged, "maxlen") == nullptr &&
      input.size() == 2 && input[1] != kUnknown && nn::has_layer(model, "Embedding")) {
    merged["maxlen"] = input[1];
  }
  return merged;
}

std::string as_end(const Config& value) {
  if (value != "pre" && value != "post") {
    reject_at(value, fmt::format("expected 'pre' or 'post', got {}", to_string(value)));
  }
  return value.as_string();
}

// The options for text come from `text`, which may hold fewer than `all`.
DatasetParts load(const Config& source, const Config& all, const Config& text,
                  std::span<const data::Part> first_of) {
  if (source.as_string().empty()) reject_at(source, "expected a data set's name or a path, got ''");
  DataOptions options;
  if (const Config* value = given(all, "scale")) options.scale = as_finite(*value);
  if (const Config* value = given(all, "offset")) options.offset = as_finite(*value);
  if (const Config* value = given(text, "num_words")) options.num_words = as_count(*value, 1);
  if (const Config* value = given(text, "maxlen")) options.maxlen = as_count(*value, 1);
  if (const Config* value = given(text, "reverse")) options.reverse = value->as_bool();
  if (const Config* value = given(text, "padding")) options.padding = as_end(*value);
  if (const Config* value = given(text, "truncating")) options.truncating = as_end(*value);
  options.on_download = [last = std::string()](std::string_view url, int64_t, int64_t) mutable {
    if (std::exchange(last, url) != url) train::print_message(fmt::format("Downloading {}", url));
  };
  return data::load(source.as_string(), options, first_of);
}

}  // namespace

Model build_model(const Config& settings) {
  Checks checks;
  checks.run([&] { check_settings(settings); });
  std::optional<Model> model;
  checks.run([&] {
    if (given(settings, "model") == nullptr) reject_at(settings, "the recipe has no 'model'");
    model = load_or_define(settings.at("model"));
    compile(settings, *model);
    take_weights(settings, *model);
  });
  checks.throw_if_failed();
  return *model;
}

void check_compiled(const Config& settings, const Model& model, nn::Mode mode) {
  nn::Problems problems;
  const auto gather = [&](const nn::Problems& found, std::string_view remedy) {
    for (const std::string& line : found.lines()) problems.add({}, line + std::string(remedy));
  };
  nn::Problems of_optimizer;
  if (mode == nn::Mode::Train) model.impl().check_optimizer(of_optimizer);
  gather(of_optimizer, "; --optimizer replaces it");
  nn::Problems of_objectives;
  model.impl().read_objectives(of_objectives);
  gather(of_objectives, "; --loss and --set 'metrics=[...]' replace the file's");
  problems.raise();

  if (!nn::compile_options(model).loss.is_null()) return;
  const Config& source = settings.at("model");
  reject("{}: the model has no loss; give one with --loss, or with the recipe's 'loss'",
         source.is_string() ? source.as_string() : settings.origin());
}

Data load_data(const Config& settings, Model& model, nn::Mode mode) {
  const Config& data = section(settings, "data");
  const Config* source = given(data, "source");
  if (source == nullptr) {
    reject_at(settings, "no data is named; give it with --data, or with the recipe's 'data'");
  }
  Config preprocessing = merged_preprocessing(data, model);

  // Other data is already tokens: what was saved for text is passed over, but what the recipe
  // asks for is refused.
  const bool is_text = data::is_text_dataset(source->as_string());
  const bool trains = mode == nn::Mode::Train;
  std::span<const data::Part> first_of;
  if (!trains) first_of = data::kForEvaluation;
  Data loaded{.parts = load(*source, preprocessing, is_text ? preprocessing : data, first_of)};
  if (const Config* validation = given(data, "validation"); validation != nullptr && trains) {
    const Config text = data::is_text_dataset(validation->as_string()) ? preprocessing : Config();
    loaded.validation =
        load(*validation, preprocessing, text, data::kForValidation).for_validation();
  }
  model.set_preprocessing(std::move(preprocessing));
  return loaded;
}

void warn_of_raw_pixels(const Dataset& dataset, const Model& model) {
  if (!data::has_raw_pixels(dataset) || nn::has_layer(model, "Rescaling") ||
      nn::has_layer(model, "Embedding") || given(model.preprocessing(), "scale") != nullptr) {
    return;
  }
  train::print_warning(fmt::format(
      "the pixels of {} reach the model unscaled, from 0 to 255, and it has no Rescaling layer. "
      "If it expects 0 to 1, add --set data.scale=1/255; if not, data.scale=1 ends this warning.",
      dataset.name()));
}

}  // namespace tahr::recipe
