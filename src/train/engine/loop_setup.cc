#include <algorithm>
#include <cmath>

#include "collective/world.h"
#include "core/fail.h"
#include "nn/model/compile.h"
#include "storage/files/file.h"
#include "train/checkpoints/identity.h"
#include "train/engine/loop.h"
#include "train/placement.h"

namespace tahr::train {
namespace {

int64_t largest_share(const Dataset& rows, const FitOptions& options) {
  const int64_t batch = rows ? std::min(options.batch_size, rows.size()) : options.batch_size;
  return std::max<int64_t>(1, collective::share_of(batch, 0, *options.distribute.replicas).size());
}

// What the processes must also have in common to stay in step, but a resumed run may change.
Config with_totals(Config identity, const FitOptions& options) {
  const auto add = [&](const char* key, std::optional<int64_t> value) {
    if (value) identity[key] = *value;
  };
  add("epochs", options.epochs);
  add("max_steps", options.max_steps);
  add("steps between checkpoints", options.checkpoints.every);
  identity["checkpoints"] = !options.checkpoints.folder.empty();
  identity["number of callbacks"] = options.callbacks.size();
  return identity;
}

}  // namespace

Loop::Loop(Model& model, const Dataset& rows, const Dataset& validation, const FitOptions& options,
           std::optional<CheckpointData> resumed, std::unique_ptr<backend::Backend> backend)
    : model_(model),
      options_(options),
      group_(collective::world()),
      resumed_(std::move(resumed)),
      threads_(count_threads(options.threads)),
      backend_(std::move(backend)),
      training_(model, nn::Mode::Train, rows, largest_share(rows, options)),
      model_state_(model),
      feed_(training_, options, threads_, group_),
      batch_log_names_(training_.log_names()) {
  if (validation) {
    validation_.emplace(model, nn::Mode::Evaluate, validation, largest_share(validation, options));
  }
  check_identity(rows, validation);
  if (group_.size() > 1) {
    model_state_.broadcast_variables(group_, 0);
    model_state_.broadcast_numbers(group_, 0);
  }

  strategy_ = strategy::make_strategy({.model = model,
                                       .layout = training_.batch_layout(),
                                       .options = options.distribute,
                                       .seed = options.seed,
                                       .group = group_,
                                       .shares_memory = collective::seat().shares_memory,
                                       .backend = *backend_});
  for (const auto& [name, value] : strategy_->logs()) batch_log_names_.push_back(name);
  epoch_log_names_ = batch_log_names_;
  if (validation_) {
    validator_.emplace(*validation_, *backend_, group_, options.prefetch, threads_);
    for (const std::string& name : validation_->log_names())
      epoch_log_names_.push_back("val_" + name);
  }
  state_.epoch = options.initial_epoch;
  state_.origin = nn::iterations(model);
}

void Loop::check_identity(const Dataset& rows, const Dataset& validation) {
  if (group_.size() == 1 && options_.checkpoints.folder.empty()) return;
  identity_ = identify(model_, rows, validation, options_);
  check_processes_agree(group_, with_totals(identity_, options_));
  if (!resumed_) return;
  const Config& saved = resumed_->header.at("identity");
  // The model may be the very one that the stopped run left, with its rate as it was then.
  if (identity_.at("optimizer") == resumed_->header.at("optimizer")) {
    identity_["optimizer"] = saved.at("optimizer");
  }
  check_unchanged(saved, identity_, resumed_->file);
}

void Loop::begin() {
  const std::filesystem::path folder = options_.checkpoints.folder;
  if (group_.leads() && !folder.empty()) {
    if (!options_.checkpoints.resume && has_checkpoints(folder)) {
      reject("{}: the folder holds another run's checkpoints; resume that run, or choose another",
             folder.string());
    }
    storage::check_writable(folder / "checkpoint");
  }
  for (const CallbackPtr& callback : options_.callbacks) {
    callback->check(*this);
    for (std::string& name : callback->added_logs()) epoch_log_names_.push_back(std::move(name));
  }
  model_state_.mark();
  agree(INFINITY);  // So that none begins if another's check has failed.

  const DistributeOptions& distribute = options_.distribute;
  if (options_.verbose && options_.device != "cpu") {
    print_message("Training on " + backend_->describe());
  }
  if (options_.verbose && distribute.replicas > 1) {
    print_message(describe_placement(distribute.strategy, *distribute.replicas, options_.threads));
  }
  notify(&Callback::on_train_begin);
  agree(INFINITY);
  if (resumed_) {
    restore(parts(), *resumed_, *this);
    if (options_.verbose) {
      print_message(fmt::format("Resuming after step {}, from {}", state_.steps, resumed_->file));
    }
    resumed_.reset();
    model_state_.mark();
  }
  feed_.set_origin(state_.origin);
  end_epoch_ = end_epoch();
  since_saving_ = {};
}

}  // namespace tahr::train
