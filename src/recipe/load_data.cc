#include "recipe/load_data.h"

#include <tahr/recipe/data.h>

#include <algorithm>
#include <utility>

#include "core/advice.h"
#include "core/config_check.h"
#include "core/fail.h"
#include "data/layout.h"
#include "data/loading/load.h"
#include "data/sources/imdb.h"
#include "data/sources/source.h"
#include "data/tables/features/column.h"
#include "data/text/corpus.h"
#include "data/text/load_text.h"
#include "formats/config_edits.h"
#include "formats/keras/keras_preprocessing.h"
#include "nn/model/label_scaling.h"
#include "nn/model/model_impl.h"
#include "nn/model/summary.h"
#include "nn/preprocessing.h"
#include "recipe/settings/data_options.h"
#include "recipe/settings/image_settings.h"
#include "recipe/settings/settings.h"
#include "recipe/tables/labels.h"
#include "train/reporting/progress.h"

namespace tahr::recipe {
namespace {

void show_downloads(DataOptions& options) {
  options.on_download = [last = std::string()](std::string_view url, int64_t, int64_t) mutable {
    if (std::exchange(last, url) != url) train::print_message(fmt::format("Downloading {}", url));
  };
}

// The words that a model from elsewhere was trained with, if the recipe names them.
void take_vocabulary(const Config& data, const data::Purpose& purpose, DataOptions& options) {
  const Config* vocabulary = given(data, "vocabulary");
  if (vocabulary == nullptr || *vocabulary == "new") return;
  if (*vocabulary != "imdb") {
    reject_at(*vocabulary, fmt::format("expected 'imdb' or 'new', got {}", to_string(*vocabulary)));
  }
  options.vocabulary = data::imdb_vocabulary(purpose, options);
}

DataOptions options_for(const Config& data, const Config& preprocessing,
                        const data::Purpose& purpose) {
  DataOptions options = saved_data_options(preprocessing);
  if (purpose.asked) {
    options.table.decimal = purpose.asked->table.decimal;
    options.table.shuffle_seed = purpose.asked->table.shuffle_seed;
    options.validation_split = purpose.asked->validation_split;
    options.stratify = purpose.asked->stratify;
  }
  show_downloads(options);
  take_vocabulary(data, purpose, options);
  return options;
}

DatasetParts load(const Config& source, const DataOptions& options,
                  std::span<const data::Part> first_of, const data::Purpose& purpose) {
  if (source.as_string().empty()) reject_at(source, "expected a data set's name or a path, got ''");
  return data::load(source.as_string(), options, first_of, purpose);
}

data::Use use_of(nn::Mode mode) {
  if (mode == nn::Mode::Train) return data::Use::Train;
  return mode == nn::Mode::Evaluate ? data::Use::Evaluate : data::Use::Predict;
}

// The model's preprocessing, with what the recipe sets or unsets.
Config preprocessing_of(const Config& settings, const Model& model, bool trains) {
  Config merged = merged_preprocessing(section(settings, "data"), model.preprocessing(), trains);
  merge_image_settings(settings, merged);
  return merged;
}

// The options that the user asked for, without the lists, which a recipe's `data` cannot give.
DataOptions asked_options(const Config& settings) {
  Config data = section(settings, "data");
  data.erase("vocabulary");
  DataOptions options = read_data_options(data);
  if (const Config* shuffles = given(data, "shuffle_split");
      shuffles != nullptr && shuffles->as_bool()) {
    options.table.shuffle_seed = fit_options(settings).seed;
  }
  options.images = read_image_options(data);
  return options;
}

// Weights that came without their optimizer show their training by values that no draw gives.
bool is_trained_embedding(const nn::Weight* weight) {
  const Config& drawn = formats::entry(weight->initializer, "config");
  const Config& low = formats::entry(drawn, "minval");
  const Config& high = formats::entry(drawn, "maxval");
  if (!weight->name.ends_with("embeddings") || !weight->variable || !low.is_number() ||
      !high.is_number()) {
    return false;
  }
  const auto [least, most] = std::ranges::minmax(weight->variable->value().values<float>());
  return least < static_cast<float>(low.as_number()) || most > static_cast<float>(high.as_number());
}

// Words that are numbered anew would meet the rows of the Embedding that other words trained.
void check_vocabulary_is_known(const Model& model, const DatasetParts& parts) {
  const std::vector<std::string>& words = parts.options.vocabulary;
  const bool is_imdbs = std::ranges::count(words, data::kStartEntry) > 0;
  const nn::Optimizer* optimizer = model.impl().optimizer.get();
  if (words.empty() || is_imdbs) return;
  if ((optimizer == nullptr || optimizer->iterations() == 0) &&
      std::ranges::none_of(model.impl().network->weights(), is_trained_embedding)) {
    return;
  }
  reject("{}: holds text, but the model was trained before, and saved without its vocabulary; {}",
         parts.for_evaluation().name(),
         advice("to number the words anew, add --set data.vocabulary=new",
                "pass tokens, or take a new model"));
}

// The preprocessing in the recipe's file of weights. Null if there is no such file, or it has none.
Config preprocessing_of_weights(const Config& settings) {
  const Config* weights = given(settings, "weights");
  if (weights == nullptr) return {};
  formats::ModelFile file(weights->as_string());
  if (!file.texts().extras.is_null()) return formats::entry(file.texts().extras, "preprocessing");
  if (file.weights() == nullptr) return {};
  return formats::read_carriers(file).value_or(formats::Carried()).preprocessing;
}

// A label is scaled where its features first are, or for a new head. A trained model goes on in the
// units that it has learned, unless it was scaled for another label.
bool should_scale_labels(const Config& settings, const Model& model, const DatasetParts& parts) {
  if (parts.options.table.columns.is_null() || !parts.train || !parts.train.class_names().empty() ||
      parts.train.source().schema().target_is_input) {
    return false;
  }
  const Config& before = model.preprocessing();
  if (given(before, nn::kLabelScalingKey) != nullptr) {
    return section(before, "label") != section(parts.preprocessing(), "label");
  }
  return section(section(settings, "data"), "normalize") == true &&
         (given(before, "mean") == nullptr ||
          (model.impl().untrained && given(settings, "weights") == nullptr));
}

}  // namespace

Shape input_for_data(const Config& settings) {
  const Config& data = section(settings, "data");
  data::Purpose purpose{data::Use::Survey, data::ModelFacts{.follows_data = true},
                        asked_options(settings)};
  if (const Config* embedding = first_layer(section(settings, "model"), "Embedding")) {
    purpose.model->tokens = as_count(embedding->at("input_dim"), 1);
    purpose.model->takes_integers = true;
  }
  const Config saved = preprocessing_of_weights(settings);
  DataOptions options = options_for(data, merged_preprocessing(data, saved, true), purpose);
  if (!options.table.columns.is_null() ||
      (given(saved, "features") != nullptr && !options.table.features.empty())) {
    const int64_t width = std::max(data::feature_count(data::columns_in(options.table.columns)),
                                   std::ssize(options.table.features));
    return options.table.window > 0 ? Shape{options.table.window, width} : Shape{width};
  }
  options.images = purpose.asked->images;
  options.normalize = false;
  options.stratify = false;
  options.on_warning = [](std::string_view) {};  // load_data() gives the warnings.
  const std::vector<Shape> shapes =
      load(data.at("source"), options, data::kParts, purpose).for_evaluation().input_shapes();
  if (shapes.size() != 1)
    reject_at(settings.at("model"), "'inputs' is missing, and the data has several");
  return shapes[0].empty() ? Shape{1} : shapes[0];
}

Model model_to_export(const Config& settings) {
  Model model = trained_model(settings);
  const Config& data = section(settings, "data");
  Config preprocessing = preprocessing_of(settings, model, /*trains=*/false);
  const data::Purpose purpose{data::Use::Predict, facts_of(model), asked_options(settings)};
  const std::vector<std::string> words = options_for(data, preprocessing, purpose).vocabulary;
  if (!words.empty()) preprocessing["vocabulary"] = Config::List(words.begin(), words.end());
  Data none;
  standardize_images(settings, /*trains=*/false, preprocessing, none);
  model.set_preprocessing(std::move(preprocessing));
  return model;
}

Data load_data(const Config& settings, Model& model, nn::Mode mode, int threads,
               Defaults defaults) {
  const Config& data = section(settings, "data");
  const Config* source = given(data, "source");
  if (source == nullptr) {
    reject_at(settings, "no data is named; give it with --data, or with the recipe's 'data'");
  }
  const bool trains = mode == nn::Mode::Train;
  Config preprocessing = preprocessing_of(settings, model, trains);
  const bool is_current = defaults != Defaults::First;
  data::Purpose purpose{use_of(mode), facts_of(model), asked_options(settings)};
  purpose.may_stratify = purpose.keeps_labels = is_current;
  purpose.model->follows_data = follows_data(settings);
  std::span<const data::Part> first_of;
  if (!trains) first_of = data::kForEvaluation;
  DataOptions options = options_for(data, preprocessing, purpose);
  options.images = image_options(data, preprocessing, model, threads);
  if (trains) options.train_transform = augmentation_of(settings);
  options.on_columns = train::print_message;
  Data loaded{.parts = load(*source, options, first_of, purpose)};
  // Which categories are rare depends on the training rows, and those on the model's classes.
  if (trains && purpose.model->follows_data && !loaded.parts.options.table.columns.is_null()) {
    const Shape input = loaded.parts.train.input_shapes()[0];
    if (input != purpose.model->input) model = build_with_input(settings, defaults, input);
  }
  const bool scales_labels =
      trains && defaults == Defaults::Current && should_scale_labels(settings, model, loaded.parts);
  if (is_current && options.vocabulary.empty() && given(data, "vocabulary") == nullptr) {
    check_vocabulary_is_known(model, loaded.parts);
  }
  if (const Config learned = loaded.parts.preprocessing(); trains && !learned.is_null()) {
    for (const auto& [key, value] : learned.as_map()) preprocessing[key] = value;
  }

  if (const Config* validation = given(data, "validation"); validation != nullptr && trains) {
    options = options_for(data, preprocessing, purpose);
    options.images = image_options(data, preprocessing, model, threads);
    options.images.cache_bytes /= 4;  // This cache comes on top of the training data's.
    purpose.use = data::Use::Evaluate;
    purpose.asked = DataOptions();
    loaded.validation = load(*validation, options, data::kForValidation, purpose).for_validation();
  }
  standardize_images(settings, trains, preprocessing, loaded);
  model.set_preprocessing(std::move(preprocessing));
  if (scales_labels)
    scale_labels(model, data::training_rows(loaded.parts.train, loaded.parts.options));
  return loaded;
}

Dataset load_texts(const Config& settings, const Model& model,
                   const std::vector<std::string>& texts) {
  if (texts.empty()) reject("there is no text to predict");
  const Config& data = section(settings, "data");
  const data::Purpose purpose{data::Use::Predict, facts_of(model), asked_options(settings)};
  DataOptions options =
      options_for(data, merged_preprocessing(data, model.preprocessing(), false), purpose);
  return data::load_texts(texts, "the input", purpose, options);
}

void warn_of_raw_pixels(const Dataset& dataset, const Model& model) {
  if (!data::has_raw_pixels(dataset) || nn::has_layer(model, "Rescaling") ||
      nn::has_layer(model, "Embedding") || given(model.preprocessing(), "scale") != nullptr ||
      nn::has_arithmetic_layers(*model.impl().network)) {
    return;
  }
  train::print_warning(fmt::format(
      "the pixels of {} reach the model unscaled, from 0 to 255, and it has no Rescaling layer. "
      "If it expects 0 to 1, add --set data.scale=1/255; if not, data.scale=1 ends this warning.",
      dataset.name()));
}

}  // namespace tahr::recipe

tahr::DataOptions tahr::data_options(const Model& model) {
  DataOptions options = recipe::saved_data_options(nn::without_arithmetic(model.preprocessing()));
  if (model.input_shapes()[0].size() > 2 && options.table.features.empty()) {
    options.images.shape = recipe::image_options({}, model.preprocessing(), model, 0).shape;
  }
  return options;
}
