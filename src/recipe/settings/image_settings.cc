#include "recipe/settings/image_settings.h"

#include <memory>

#include "core/config_check.h"
#include "core/fail.h"
#include "data/augment/augmenter.h"
#include "data/images/resize.h"
#include "data/purpose.h"
#include "recipe/settings/augment_settings.h"
#include "recipe/settings/settings.h"
#include "train/reporting/progress.h"

namespace tahr::recipe {
namespace {

constexpr std::string_view kStandardize = "standardize";

std::string as_resize(const Config& value) {
  const std::string& name = value.as_string();
  reported_at(value, [&] { data::resize_mode_named(name); });
  return name;
}

data::ImageSize as_size(const Config& value) {
  if (!value.is_list()) return {as_count(value, 1), value.as_int()};
  const Config::List& lengths = value.as_list();
  if (lengths.size() != 2)
    reject_at(value, fmt::format("expected [height, width], got {}", to_string(value)));
  return {as_count(lengths[0], 1), as_count(lengths[1], 1)};
}

// Fills in the height and width where the model leaves them open.
void take_size(const Config& value, Shape& shape) {
  const std::optional<data::ImageLayout> layout = data::ImageLayout::of(shape);
  if (!layout) return;
  const data::ImageSize size = as_size(value);
  size_t axis = layout->channels_first ? 1 : 0;
  for (const int64_t length : {size.height, size.width}) {
    if (shape[axis] != kUnknown && shape[axis] != length) {
      reject_at(value, fmt::format("image_size is {}, but the model takes images of the shape {}",
                                   to_string(value), to_string(shape)));
    }
    shape[axis++] = length;
  }
}

// A bar on a terminal. Elsewhere one line, and only if the wait is long.
std::function<void(int64_t, int64_t)> show_checking() {
  struct Shown {
    train::Stopwatch clock;
    std::optional<train::ProgressBar> bar;
  };
  return [shown = std::make_shared<Shown>()](int64_t done, int64_t total) {
    constexpr double kQuietSeconds = 2;
    if (!shown->bar && shown->clock.seconds() > kQuietSeconds)
      shown->bar.emplace("Checking images", total, true);
    if (shown->bar) shown->bar->update(done, {});
    if (done < total) return;
    if (shown->bar) shown->bar->finish(done, shown->clock.seconds(), {});
    shown->bar.reset();
    shown->clock = {};
  };
}

}  // namespace

void check_image_settings(const Config& settings) {
  Checks checks;
  checks.run([&] { read_image_options(section(settings, "data")); });
  checks.run([&] { read_augment(settings); });
  checks.throw_if_failed();
}

ImageOptions read_image_options(const Config& data) {
  constexpr int64_t kMostMegabytes = int64_t{1} << 40;
  ImageOptions options;
  if (const Config* value = given(data, "resize")) options.resize = as_resize(*value);
  if (const Config* value = given(data, "skip_broken")) options.skip_broken = value->as_bool();
  if (const Config* value = given(data, "cache_mb")) {
    options.cache_bytes = std::min(as_count(*value, 0), kMostMegabytes) << 20;
  }
  if (const Config* value = given(data, "image_size")) {
    const data::ImageSize size = as_size(*value);
    options.shape = {size.height, size.width, 3};
  }
  return options;
}

void merge_image_settings(const Config& settings, Config& preprocessing) {
  for (const char* key : {"resize", "image_size"}) {
    const Config* value = section(settings, "data").find(key);
    if (value == nullptr) continue;
    preprocessing[key] = *value;
    if (value->is_null()) preprocessing.erase(key);
  }
  if (const Config* rescale = read_augment(settings).rescale) preprocessing["scale"] = *rescale;
}

ImageOptions image_options(const Config& data, const Config& preprocessing, const Model& model,
                           int threads) {
  ImageOptions options = read_image_options(data);
  if (const Config* value = given(preprocessing, "resize")) options.resize = as_resize(*value);
  const Shape input = model.input_shapes().front();
  options.shape.assign(input.begin() + 1, input.end());
  if (const Config* value = given(preprocessing, "image_size")) take_size(*value, options.shape);
  options.threads = threads;
  options.on_progress = show_checking();
  return options;
}

std::function<Dataset(const Dataset&)> augmentation_of(const Config& settings) {
  const std::optional<Augmentation> random = read_augment(settings).random;
  if (!random) return {};
  return [random = *random, where = settings.at("augment")](const Dataset& rows) {
    return reported_at(where, [&] { return augment(rows, random); });
  };
}

void standardize_images(const Config& settings, bool trains, Config& preprocessing, Data& loaded) {
  AugmentSettings asked = read_augment(settings);
  if (asked.standardizes() && (trains || given(preprocessing, kStandardize) == nullptr)) {
    if (asked.featurewise_center && !trains) {
      reject_at(settings.at("augment"),
                "featurewise statistics are learned in training, and this model holds none; give "
                "the .keras file that training saved");
    }
    if (asked.featurewise_center) {
      data::learn_channels(data::training_rows(loaded.parts.for_training(), loaded.parts.options),
                           asked.steps);
    }
    if (!asked.featurewise_std_normalization) asked.steps.stddev.clear();
    preprocessing[kStandardize] = data::to_config(asked.steps);
  }
  const Config* saved = given(preprocessing, kStandardize);
  if (saved == nullptr) return;
  const data::Standardization steps = data::standardization_in(*saved);
  for (Dataset* rows :
       {&loaded.parts.train, &loaded.parts.val, &loaded.parts.test, &loaded.validation}) {
    if (*rows) *rows = data::standardized(*rows, steps);
  }
}

}  // namespace tahr::recipe
