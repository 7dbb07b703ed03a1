#include <tahr/formats/keras.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "core/fail.h"
#include "formats/config_edits.h"
#include "formats/keras/keras_compile.h"
#include "formats/keras/keras_masks.h"
#include "formats/keras/keras_model.h"
#include "formats/keras/keras_network.h"
#include "formats/keras/keras_preprocessing.h"
#include "formats/keras/keras_weights.h"
#include "formats/keras2/downgrade.h"
#include "formats/keras2/legacy_weights.h"
#include "storage/text/json.h"
#include "storage/zip/zip.h"

namespace tahr {
namespace formats {
namespace {

const char* const kLastKeras2 = "2.15.0";

std::string todays_version() { return fmt::format("3.{}.0", kKerasMinorVersion); }

std::string date_as_keras_writes_it() {
  const std::time_t now = std::time(nullptr);
  std::tm local = {};
  std::array<char, 32> text = {};
  std::strftime(text.data(), text.size(), "%Y-%m-%d@%H:%M:%S", localtime_r(&now, &local));
  return text.data();
}

std::string python_json(const Config& config) {
  return storage::to_json(config, {.python_numbers = true});
}

std::string extras_json(const Model& model, const CompileConfig& compiled = {}) {
  return python_json(Config::Map{{"version", kExtrasVersion},
                                 {"preprocessing", model.preprocessing()},
                                 {"optimizer", compiled.own_optimizer_options}});
}

/// From HDF5, Keras 3 builds a Sequential model only if one of its layers has no module.
Config with_plain_inputs(const Config& config) {
  Config changed = change_items(config, with_plain_inputs);
  if (class_of(changed) == "InputLayer") changed.erase("module");
  return changed;
}

/// Keras 3 cannot read `x[..., i]` from HDF5, so each axis of `x` gets a slice of its own.
Config without_ellipses(const Config& config) {
  Config changed = change_items(config, without_ellipses);
  const Config& arguments = entry(changed, "args");
  if (!arguments.is_list() || arguments.as_list().size() != 2) return changed;
  const Config x = arguments.as_list()[0];
  const Config& index = arguments.as_list()[1];
  Config::List items = index.is_list() ? index.as_list() : Config::List(1, index);
  const auto ellipsis = std::ranges::find(items, "__ellipsis__", class_of);
  const Config& shape = entry(entry(x, "config"), "shape");
  if (ellipsis == items.end() || !shape.is_list()) return changed;
  const auto named = std::ssize(items) - 1 - std::ranges::count_if(items, &Config::is_null);
  const Config ends = Config::Map{{"start", Config()}, {"stop", Config()}, {"step", Config()}};
  const Config whole = Config::Map{{"class_name", "__slice__"}, {"config", ends}};
  items.insert(items.erase(ellipsis), std::ssize(shape.as_list()) - named, whole);
  changed["args"] = Config::List{x, Config(items)};
  return changed;
}

/// Keras needs the LossScaleOptimizer back to go on training in float16.
Config with_loss_scaling(Config compiled, const nn::ModelImpl& model) {
  Config wrapper = model.loss_scaling.wrapper;
  if (wrapper.is_null() || compiled.at("optimizer").is_null()) return compiled;
  wrapper["config"]["inner_optimizer"] = compiled.at("optimizer");
  compiled["optimizer"] = std::move(wrapper);
  return compiled;
}

void write_training(nn::ModelImpl& model, Config compiled, bool for_keras2, Hdf5Writer& file) {
  rename_entry(compiled, "optimizer", "optimizer_config");
  Config& optimizer = compiled["optimizer_config"];
  StateOrder order = for_keras2 ? StateOrder::TfKeras : StateOrder::Keras3;
  if (const std::optional<Config> old = downgrade_optimizer(optimizer); old && for_keras2) {
    optimizer = *old;
    order = StateOrder::SlotBySlot;
  } else if (for_keras2 && (class_of(optimizer) == "Adafactor" ||
                            entry(optimizer.at("config"), "use_ema") == true)) {
    // Only tf-keras can go on from this state, and it needs its own spelling, which Keras 3 may
    // refuse to compile.
    optimizer["config"]["is_legacy_optimizer"] = false;
    if (class_of(optimizer) == "Adafactor") optimizer["class_name"] = "Custom>Adafactor";
  }
  file.write_text("", "training_config", python_json(compiled));
  write_legacy_state(model, order, file);
}

}  // namespace
}  // namespace formats

using namespace formats;

void save(const Model& model, const std::string& path) {
  const CompileConfig compiled = write_compile_config(model.impl());
  const Model rewired = with_preprocessing_layers(with_explicit_masks(model));
  Config config = without_old_hard_sigmoid(write_network(*rewired.impl().network, model.name()),
                                           Gates::HardSigmoid);
  if (!compiled.keras.is_null())
    config["compile_config"] = with_loss_scaling(compiled.keras, model.impl());
  const Config metadata =
      Config::Map{{"keras_version", todays_version()}, {"date_saved", date_as_keras_writes_it()}};
  Hdf5Writer weights;
  write_weights(rewired.impl(), weights);
  storage::write_zip(path, {{kMetadata, python_json(metadata)},
                            {kConfig, python_json(config)},
                            {kWeights, weights.finish()},
                            {kExtras, extras_json(model, compiled)}});
}

void save_legacy(const Model& model, const std::string& path) {
  const CompileConfig compiled = write_compile_config(model.impl());
  const Model rewired = with_explicit_masks(model);
  nn::ModelImpl& impl = rewired.impl();
  // Keras passes over layers without weights, so only the config lists those of the preprocessing.
  const Config todays =
      write_network(*with_preprocessing_layers(rewired).impl().network, model.name());
  const std::optional<Config> old = is_keras2_optimizer(entry(compiled.keras, "optimizer"))
                                        ? downgrade_model(todays)
                                        : std::nullopt;
  const std::string version = old ? kLastKeras2 : todays_version();
  const Gates gates = old ? Gates::ClippedRelu : Gates::HardSigmoid;
  Hdf5Writer file;
  file.write_text("", "keras_version", version);
  file.write_text("", "backend", "tensorflow");
  file.write_text("", "model_config",
                  python_json(old ? *old
                                  : without_ellipses(with_plain_inputs(
                                        without_old_hard_sigmoid(todays, gates)))));
  file.write_text("", kExtras, extras_json(model, compiled));
  write_legacy_weights(impl, kLegacyWeightsGroup, version, gates, file);
  if (impl.optimizer) write_training(impl, compiled.keras, old.has_value(), file);
  storage::write_file(path, file.finish());
}

void save_weights(const Model& model, const std::string& path) {
  Hdf5Writer weights;
  write_weights(model.impl(), weights);
  weights.write_text("", kExtras, extras_json(model));
  storage::write_file(path, weights.finish());
}

void save_legacy_weights(const Model& model, const std::string& path) {
  Hdf5Writer weights;
  write_legacy_weights(model.impl(), "", kLastKeras2, Gates::Unchanged, weights);
  weights.write_text("", kExtras, extras_json(model));
  storage::write_file(path, weights.finish());
}

}  // namespace tahr
