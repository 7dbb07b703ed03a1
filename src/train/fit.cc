#include <tahr/train/fit.h>

#include <algorithm>

#include "collective/world.h"
#include "core/fail.h"
#include "core/trace.h"
#include "data/preprocessing/class_weights.h"
#include "data/sources/source.h"
#include "train/checkpoints/identity.h"
#include "train/device.h"
#include "train/engine/stepper.h"
#include "train/model_kind.h"
#include "train/placement.h"
#include "train/prepared_rows.h"

namespace tahr {
namespace {

// Rounding aside, a replica's share serves as well as the whole batch, and needs less memory.
int64_t validation_batch_size(const Model& model, const Dataset& rows, const FitOptions& options) {
  const int64_t replicas = *options.distribute.replicas;
  if (replicas == 1 || train::logs_depend_on_batches(model, rows)) return options.batch_size;
  return train::largest_share(std::min(options.batch_size, rows.size()), replicas);
}

History run_epochs(train::Stepper& stepper, train::StepFeed& feed,
                   std::optional<train::BoundDataset>& validation) {
  const FitOptions& options = stepper.options();
  stepper.begin(feed.program(),
                validation ? validation->program()->log_names() : std::vector<std::string>());
  while (stepper.has_epoch_left()) {
    stepper.begin_epoch();
    const int64_t steps = stepper.steps_in_epoch();
    train::ProgressBar bar(
        fmt::format("Epoch {}/{}", stepper.epoch() + 1, stepper.end_epoch_index()), steps,
        options.verbose);
    bar.begin_at(stepper.batch());
    bar.watch_input([&] { return feed.seconds_waited(); });
    stepper.train(feed, steps, [&](int64_t batch, const Logs& logs) { bar.update(batch, logs); });
    const int64_t taken = stepper.batch();
    if (stepper.is_interrupted() || taken == 0) break;

    Epoch epoch = stepper.sum_up_epoch();
    if (validation) {
      const trace::LongSpan span("validate");
      train::Scorer scorer(collective::world(), {.prefetch = options.prefetch,
                                                 .threads = train::count_threads(options.threads)});
      for (const auto& [name, value] :
           scorer.evaluate_all(*validation, "Validating", options.verbose)) {
        epoch.logs["val_" + name] = value;
      }
    }
    const Epoch& ended = stepper.end_epoch(std::move(epoch));
    bar.finish(taken, ended.seconds, ended.logs);
  }
  return stepper.finish();
}

History fit_together(Model& model, const Dataset& raw, FitOptions given) {
  train::accept_options(given);
  train::learn_preprocessing(model, raw);
  const Dataset data = train::prepared_for(model, raw);
  given.validation_data = train::prepared_for(model, given.validation_data);
  const bool splits = given.validation_split != 0 && data;
  const auto [rows, validation] =
      splits ? data.split(given.validation_split) : std::pair(data, given.validation_data);
  const std::shared_ptr<backend::Backend> backend = train::open_backend(model, given);
  train::Stepper stepper(model, given, backend);
  const FitOptions& options = stepper.options();

  std::optional<collective::Group::BusyScope> preparing(collective::world());
  const bool counts_classes =
      options.class_weight == "balanced" && !rows.source().schema().weighted;
  const Dataset weighted =
      data::weigh_by_class(rows, options.class_weight, model.output_shapes(),
                           counts_classes ? train::padding_in_training(model, rows) : nullptr);
  train::StepFeed feed({model, nn::Mode::Train, weighted, options.batch_size},
                       {.batch_size = options.batch_size, .shuffle = options.shuffle}, options);
  std::optional<train::BoundDataset> validating;
  if (validation) {
    validating.emplace(model, nn::Mode::Evaluate, validation,
                       validation_batch_size(model, validation, options));
  }
  stepper.set_epoch_length(options.steps_per_epoch.value_or(feed.steps_in_sweep()));
  stepper.identify(stepper.needs_identity() ? train::identify(model, weighted, validation, options)
                                            : Config());
  stepper.compile(*feed.program());
  if (validating) train::Scorer::compile(*validating->program(), backend);
  train::check_padding_is_kept(model, rows);
  const auto warn = options.on_warning ? options.on_warning : train::print_warning;
  const bool classifies = train::as_classifier(model).has_value();
  if (splits && classifies) {
    if (const auto warning = train::check_split(data, given.validation_split)) warn(*warning);
  }
  if (stepper.planned_steps() > 0) {
    const auto warning = train::check_learnable(weighted, train::output_kinds(model), classifies);
    if (warning) warn(*warning);
  }
  preparing.reset();
  return run_epochs(stepper, feed, validating);
}

}  // namespace

History fit(Model& model, const Dataset& data, const FitOptions& options) {
  return collective::together(collective::world(),
                              [&] { return fit_together(model, data, options); });
}

}  // namespace tahr
