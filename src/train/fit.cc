#include <tahr/train/fit.h>

#include <algorithm>

#include "collective/world.h"
#include "core/fail.h"
#include "data/preprocessing/class_weights.h"
#include "data/sources/source.h"
#include "strategy/options.h"
#include "train/device.h"
#include "train/engine/loop.h"
#include "train/model_kind.h"
#include "train/placement.h"
#include "train/prepared_rows.h"

namespace tahr {
namespace {

void check_at_least(std::string_view name, std::optional<int64_t> value, int64_t lowest) {
  if (value && *value < lowest) reject("{} must be at least {}, got {}", name, lowest, *value);
}

void check_options(const FitOptions& options) {
  check_at_least("epochs", options.epochs, 0);
  check_at_least("batch_size", options.batch_size, 1);
  check_at_least("batch_size_per_replica", options.batch_size_per_replica, 1);
  check_at_least("max_steps", options.max_steps, 0);
  check_at_least("steps_per_epoch", options.steps_per_epoch, 1);
  check_at_least("initial_epoch", options.initial_epoch, 0);
  check_at_least("the steps between checkpoints", options.checkpoints.every, 1);
  check_at_least("the checkpoints to keep", options.checkpoints.keep, 1);
  train::checked_prefetch(options.prefetch);
  strategy::checked(options.distribute);
  if (options.validation_split != 0 && options.validation_data) {
    reject("give validation_split or validation_data, not both");
  }
  if (options.time_limit && !(*options.time_limit >= 0)) {
    reject("time_limit must be at least 0 seconds, got {}", *options.time_limit);
  }
  if (options.checkpoints.folder.empty() &&
      (options.checkpoints.resume || options.checkpoints.every)) {
    reject("checkpoints need a folder");
  }
  if (std::ranges::count(options.callbacks, nullptr) > 0) reject("a callback is null");
}

int64_t count_steps(const FitOptions& options, int64_t rows) {
  const int64_t step_rows = std::min(options.batch_size, rows) * options.distribute.accumulate;
  const int64_t in_epoch =
      options.steps_per_epoch.value_or(rows > 0 ? (rows - 1) / step_rows + 1 : 1);
  if (options.max_steps && !options.epochs) return *options.max_steps;
  const int64_t epochs = options.epochs ? *options.epochs - options.initial_epoch : 1;
  return std::min(std::clamp<int64_t>(epochs, 0, INT64_MAX / in_epoch) * in_epoch,
                  options.max_steps.value_or(INT64_MAX));
}

// Fills in what follows from the processes, the devices, the data and the checkpoint.
FitOptions resolved(FitOptions options, int64_t rows, int64_t devices,
                    const std::optional<train::CheckpointData>& resumed) {
  const int processes = collective::world().size();
  DistributeOptions& distribute = options.distribute;
  const Config* saved = resumed ? &resumed->header.at("identity").at("distribute") : nullptr;
  if (!distribute.replicas) {
    const int64_t usual = strategy::checked(distribute).strategy == "pair" ? processes : devices;
    distribute.replicas = saved != nullptr ? saved->at("replicas").as_int() : usual;
  }
  distribute = strategy::checked(distribute);
  const int64_t replicas = *distribute.replicas;
  train::check_placement(distribute, saved != nullptr);
  if (options.batch_size_per_replica) {
    options.batch_size = std::min(*options.batch_size_per_replica, INT64_MAX / replicas) * replicas;
  }
  if (!distribute.change_step) {
    const Config* change_step = saved != nullptr ? saved->find("change_step") : nullptr;
    distribute.change_step =
        change_step != nullptr ? change_step->as_int() : count_steps(options, rows) / 2;
  }
  return options;
}

History fit_together(Model& model, const Dataset& raw, FitOptions given) {
  check_options(given);
  train::learn_preprocessing(model, raw);
  const Dataset data = train::prepared_for(model, raw);
  given.validation_data = train::prepared_for(model, given.validation_data);
  train::set_timeout(given.timeout);
  const bool splits = given.validation_split != 0 && data;
  const auto [rows, validation] =
      splits ? data.split(given.validation_split) : std::pair(data, given.validation_data);
  std::optional<train::CheckpointData> resumed =
      train::open_checkpoint(given.checkpoints, collective::world());
  std::unique_ptr<backend::Backend> backend = train::open_backend(model, given);
  const FitOptions options = resolved(given, rows.size(), train::count_devices(*backend), resumed);

  std::optional<collective::Group::BusyScope> preparing(collective::world());
  const bool counts_classes =
      options.class_weight == "balanced" && !rows.source().schema().weighted;
  const Dataset weighted =
      data::weigh_by_class(rows, options.class_weight, model.output_shapes(),
                           counts_classes ? train::padding_in_training(model, rows) : nullptr);
  train::Loop loop(model, weighted, validation, options, std::move(resumed), std::move(backend));
  train::check_padding_is_kept(model, rows);
  const auto warn = options.on_warning ? options.on_warning : train::print_warning;
  const bool classifies = train::as_classifier(model).has_value();
  if (splits && classifies) {
    if (const auto warning = train::check_split(data, given.validation_split)) warn(*warning);
  }
  if (count_steps(options, rows.size()) > 0) {
    const auto futility = train::check_learnable(weighted, train::output_kinds(model), classifies);
    if (futility) warn(*futility);
  }
  preparing.reset();
  return loop.run();
}

}  // namespace

History fit(Model& model, const Dataset& data, const FitOptions& options) {
  return collective::together(collective::world(),
                              [&] { return fit_together(model, data, options); });
}

}  // namespace tahr
