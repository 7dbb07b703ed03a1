#include "recipe/build_model.h"

#include <tahr/formats/keras.h>

#include <algorithm>

#include "core/config_check.h"
#include "core/fail.h"
#include "formats/config_edits.h"
#include "nn/model/compile.h"
#include "nn/model/label_scaling.h"
#include "nn/model/model_impl.h"
#include "nn/model/recipe_model.h"
#include "nn/transfer/trained_base.h"
#include "recipe/load_data.h"
#include "recipe/settings/data_options.h"
#include "recipe/settings/fine_tuning.h"
#include "recipe/settings/settings.h"
#include "train/reporting/progress.h"

namespace tahr::recipe {
namespace {

Layer read_bare_pretrained(const Config& options, const std::string& name) {
  const Layer base = read_pretrained(options, name);
  return Layer(
      std::make_shared<nn::TrainedBase>(dynamic_cast<nn::Network&>(*base.impl()), Config()));
}

// `input` is for a model that follows its data, and may be empty.
Model load_or_define(const Config& settings, Defaults defaults, Shape input) {
  Config model = settings.at("model");
  if (model.is_string()) return load_model(model.as_string());
  if (follows_data(settings)) {
    if (input.empty()) input = input_for_data(settings);
    model["input"] =
        Config::Map{{"shape", Config::List(input.begin(), input.end())},
                    {"dtype", first_layer(model, "Embedding") != nullptr ? "int32" : "float32"}};
  }
  Model defined = nn::model_from_recipe(
      model, defaults == Defaults::First ? read_bare_pretrained : read_pretrained);
  const auto is_loaded = [](const nn::Weight* weight) { return weight->variable != nullptr; };
  const std::vector<nn::Weight*> weights = defined.impl().network->weights();
  defined.impl().untrained = weights.empty() || !std::ranges::all_of(weights, is_loaded);
  return defined;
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
  apply("weighted_metrics", nn::set_weighted_metrics);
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

// Call after compiling, so that the optimizer can take its state from the file of weights.
void take_weights(const Config& settings, Model& model) {
  const bool is_file = settings.at("model").is_string();
  const bool replaces_optimizer = is_file && given(settings, "optimizer") != nullptr;
  const Config* reset = given(settings, "reset_optimizer");
  const bool resets = reset != nullptr ? reset->as_bool() : replaces_optimizer;

  const Config fresh = nn::compile_options(model).optimizer;
  if (const Config* weights = given(settings, "weights")) {
    load_weights(model, weights->as_string());
  } else {
    const Config* seed = given(settings, "seed");
    model.impl().seed = seed != nullptr && seed->is_number() ? seed->as_int() : 0;
  }
  if (resets && !model.scalar_names().empty()) nn::set_optimizer(model, fresh);

  if (const Config* rate = named_rate(settings)) {
    if (!rate->is_map()) as_rate(*rate);
    // Without an optimizer nothing can be trained, and the attempt says why.
    if (!nn::compile_options(model).optimizer.is_null()) nn::set_learning_rate(model, *rate);
  }
}

// The preprocessing without the settings that a recipe can give.
Config learned_part(const Config& preprocessing) {
  Config learned;
  for (const char* key :
       {"class_names", "text", "features", "mean", "stddev", "vocabulary", "standardize"}) {
    if (const Config* value = given(preprocessing, key)) learned[key] = *value;
  }
  return learned;
}

}  // namespace

const Config* first_layer(const Config& model, std::string_view class_name) {
  const Config& layers = formats::entry(model, "layers");
  if (!layers.is_list() || layers.as_list().empty() || !layers.as_list()[0].is_map())
    return nullptr;
  return layers.as_list()[0].find(class_name);
}

bool follows_data(const Config& settings) {
  const Config& model = section(settings, "model");
  return model.is_map() && given(model, "input") == nullptr && given(model, "inputs") == nullptr &&
         given(section(settings, "data"), "source") != nullptr &&
         first_layer(model, "Pretrained") == nullptr && first_layer(model, "Sequential") == nullptr;
}

Model build_with_input(const Config& settings, Defaults defaults, const Shape& input) {
  Checks checks;
  checks.run([&] { check_settings(settings); });
  std::optional<Model> model;
  checks.run([&] {
    if (given(settings, "model") == nullptr) {
      reject_at(settings,
                "the recipe has no 'model'; only train chooses one, and only for a table. To use a "
                "trained model, give it first, and the data with --data");
    }
    model = load_or_define(settings, defaults, input);
    if (const Config* trainable = given(settings, "trainable")) apply_trainable(*trainable, *model);
    compile(settings, *model);
    const Config own = model->preprocessing();
    take_weights(settings, *model);
    if (defaults == Defaults::First) {
      model->set_preprocessing(own.is_null() ? learned_part(model->preprocessing()) : own);
    }
  });
  checks.throw_if_failed();
  return *model;
}

Model build_model(const Config& settings, Defaults defaults) {
  Model model = build_with_input(settings, defaults, {});
  for (const std::string& note : model.impl().notes) train::print_message("note: " + note);
  return model;
}

Model build_again(const Config& settings, Defaults defaults, const Model& model) {
  Model again = build_with_input(settings, defaults, facts_of(model).input);
  again.set_preprocessing(model.preprocessing());
  if (given(model.preprocessing(), nn::kLabelScalingKey) != nullptr)
    nn::apply_label_scaling(again.impl());
  return again;
}

Model trained_model(const Config& settings) {
  Model model = build_model(settings);
  if (!model.impl().untrained) return model;
  if (const Config& file = settings.at("model"); file.is_string()) {
    reject("{}: it holds only an architecture; give its weights with --weights", file.as_string());
  }
  reject_at(settings, "the recipe's model is not trained; give the saved model, or --weights");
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

}  // namespace tahr::recipe
