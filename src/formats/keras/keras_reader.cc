#include <tahr/formats/keras.h>

#include <algorithm>

#include "core/advice.h"
#include "core/fail.h"
#include "formats/config_edits.h"
#include "formats/keras/keras_compile.h"
#include "formats/keras/keras_model.h"
#include "formats/keras/keras_network.h"
#include "formats/keras/keras_preprocessing.h"
#include "formats/keras/keras_weights.h"
#include "formats/keras2/legacy_weights.h"
#include "formats/keras2/old_hard_sigmoid.h"
#include "formats/upgrade/upgrade.h"
#include "nn/model/label_scaling.h"
#include "nn/preprocessing.h"

namespace tahr {
namespace formats {
namespace {

/// Whether the file's optimizer is of the class of the model's.
bool has_same_optimizer(const Config& saved, const Hdf5Reader& weights,
                        const nn::Optimizer& optimizer) {
  if (saved.is_null()) return names_optimizer(weights, optimizer);
  const std::string& name = saved.is_string() ? saved.as_string() : class_of(saved);
  return nn::Spec{.name = name.substr(name.find('>') + 1)}.is(optimizer.class_name());
}

bool has_loss_scaling(const Config& compiled) {
  return class_of(saved_optimizer(compiled)).starts_with("LossScaleOptimizer");
}

/// Keras 3's form of a file's LossScaleOptimizer, without the optimizer inside it.
Config loss_scaling_wrapper(const Config& compiled) {
  Config options = Config::Map();
  for (const char* key : {"initial_scale", "dynamic_growth_steps"}) {
    const Config& value = entry(entry(saved_optimizer(compiled), "config"), key);
    if (value.is_number()) options[key] = value;
  }
  return nn::keras_spec("keras.optimizers", "LossScaleOptimizer", options);
}

/// `own_file` says that the model was read from `file`. `arithmetic` is that of layers which the
/// file has and the model lacks: they count where the file numbers its layers.
void read_weights(ModelFile& file, nn::ModelImpl& model, bool own_file,
                  const Config& arithmetic = {}) {
  const ModelTexts& texts = file.texts();
  const Hdf5Reader& weights = *file.weights();
  const bool is_legacy = has_legacy_weights(weights);
  const bool is_keras3 = !texts.version.is_keras2();
  const Config unlisted;
  nn::ModelImpl as_stored{.network = model.network, .name = model.name};
  if (!arithmetic.is_null()) {
    in_file(weights.name(),
            [&] { as_stored.network = nn::with_arithmetic_layers(*model.network, arithmetic); });
  }
  std::vector<StoredWeight> found =
      is_legacy ? find_legacy_weights(weights, model, own_file)
                : find_weights(weights, as_stored, own_file ? texts.model : unlisted, is_keras3);
  if (has_only_clipped_gates(texts.model, weights)) undo_clipped_gates(*model.network, found);
  const Config saved = saved_optimizer(without_loss_scaling(texts.compiled));
  StoredState state{.slot_by_slot = is_old_optimizer(saved, texts.version),
                    .must_fit = own_file && is_keras3};
  if (model.optimizer && (own_file || has_same_optimizer(saved, weights, *model.optimizer))) {
    state.paths = is_legacy ? find_legacy_state(weights) : find_state(weights);
  }
  if (is_legacy && is_keras3 && has_loss_scaling(texts.compiled)) {
    const int64_t own = std::min(kLossScalingVariables, std::ssize(state.paths));
    state.paths.erase(state.paths.begin(), state.paths.begin() + own);
  }
  if (own_file && has_inner_optimizer(weights)) {
    nn::LossScaling& scaling = model.loss_scaling;
    scaling = {loss_scaling_wrapper(texts.compiled),
               find_loss_scale(weights).value_or(scaling.scale)};
  }
  take_stored(weights, found, state, model);
}

}  // namespace

void check_extras_version(const Config& extras) {
  if (!extras.is_null() && extras.at("version").as_int() > kExtrasVersion) {
    reject("{} has version {}, and this Tahr reads up to {}", kExtras,
           extras.at("version").as_int(), kExtrasVersion);
  }
}

Model read_model(const ModelTexts& texts) {
  const Config& extras = texts.extras;
  check_extras_version(extras);
  nn::Problems problems;
  Upgrade upgrade{texts.version, problems, /*is_ours=*/!extras.is_null()};
  const Config config = upgrade_model(texts.model, upgrade);
  const CompileConfig compiled{
      upgrade_compile_config(without_loss_scaling(texts.compiled), upgrade),
      entry(extras, "optimizer")};
  std::shared_ptr<nn::Network> network =
      read_network(config, texts.version.is_keras2() ? -1 : texts.version.minor, problems);
  if (!problems.empty()) check_compile_config(compiled.keras, problems);
  problems.raise();
  Model model = nn::make_model(std::move(network));
  read_compile_config(compiled, model.impl());
  if (has_loss_scaling(texts.compiled)) {
    model.impl().loss_scaling.wrapper = loss_scaling_wrapper(texts.compiled);
  }
  model.impl().untrained = true;
  if (extras.is_null()) model.impl().notes = upgrade.notes();
  return model;
}

}  // namespace formats

Model load_model(const std::string& path) {
  formats::ModelFile file(path);
  if (file.texts().model.is_null()) {
    reject(
        "{}: it holds only weights; load them into {}", path,
        advice("a model or a recipe, as with --weights", "a Keras model, with its load_weights"));
  }
  std::optional<Model> model;
  formats::in_file(path, [&] { model = formats::read_model(file.texts()); });
  model->impl().file = path;
  if (file.weights() != nullptr) formats::read_weights(file, model->impl(), true);
  formats::in_file(path, [&] { formats::take_preprocessing_layers(model->impl()); });
  if (const Config& extras = file.texts().extras; !extras.is_null()) {
    model->set_preprocessing(formats::entry(extras, "preprocessing"));
  }
  return *model;
}

void load_weights(Model& model, const std::string& path) {
  formats::ModelFile file(path);
  if (file.weights() == nullptr) reject("{}: it holds only an architecture, and no weights", path);
  const Config& extras = file.texts().extras;
  std::optional<formats::Carried> carried;
  formats::in_file(path, [&] {
    formats::check_extras_version(extras);
    carried = formats::read_carriers(file);
  });
  Config in_layers = carried ? carried->preprocessing : Config();
  if (nn::has_arithmetic_layers(*model.impl().network))
    in_layers = nn::without_arithmetic(in_layers);
  formats::read_weights(file, model.impl(), false, nn::arithmetic_of(in_layers));
  if (extras.is_null() && !carried) return;  // The file does not say what its weights expect.
  Config saved = extras.is_null() ? in_layers : formats::entry(extras, "preprocessing");
  const std::string scaling = formats::added_scaling(*model.impl().network, *file.weights());
  if (!scaling.empty() && !nn::arithmetic_of(saved).is_null()) {
    model.impl().notes.push_back(fmt::format(
        "the layer '{}' scales the input, in place of the scaling that {} was saved with", scaling,
        path));
    saved = nn::without_arithmetic(saved);
  }
  model.set_preprocessing(nn::fitted_to(*model.impl().network, saved));
  formats::in_file(path, [&] { nn::apply_label_scaling(model.impl()); });
}

}  // namespace tahr
