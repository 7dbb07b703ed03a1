#include <algorithm>

#include "collective/world.h"
#include "core/fail.h"
#include "nn/model/compile.h"
#include "storage/files/file.h"
#include "strategy/options.h"
#include "train/checkpoints/identity.h"
#include "train/device.h"
#include "train/engine/stepper.h"
#include "train/placement.h"

namespace tahr::train {
namespace {

void check_at_least(std::string_view name, std::optional<int64_t> value, int64_t lowest) {
  if (value && *value < lowest) reject("{} must be at least {}, got {}", name, lowest, *value);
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

void accept_options(const FitOptions& options) {
  check_at_least("epochs", options.epochs, 0);
  check_at_least("batch_size", options.batch_size, 1);
  check_at_least("batch_size_per_replica", options.batch_size_per_replica, 1);
  check_at_least("max_steps", options.max_steps, 0);
  check_at_least("steps_per_epoch", options.steps_per_epoch, 1);
  check_at_least("initial_epoch", options.initial_epoch, 0);
  check_at_least("the steps between checkpoints", options.checkpoints.every, 1);
  check_at_least("the checkpoints to keep", options.checkpoints.keep, 1);
  checked_prefetch(options.prefetch);
  strategy::checked(options.distribute);
  set_timeout(options.timeout);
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

Stepper::Stepper(Model model, FitOptions options, std::shared_ptr<backend::Backend> backend,
                 LiveOptions live)
    : model_(std::move(model)),
      options_(std::move(options)),
      live_(live),
      group_(collective::world()),
      backend_(std::move(backend)),
      resumed_(open_checkpoint(options_.checkpoints, group_)) {
  DistributeOptions& distribute = options_.distribute;
  const Config* saved = resumed_ ? &resumed_->header.at("identity").at("distribute") : nullptr;
  const int64_t devices = count_devices(*backend_);
  if (!distribute.replicas) {
    const bool is_pair = strategy::checked(distribute).strategy == "pair";
    const int64_t usual = is_pair ? group_.size() : devices;
    distribute.replicas = saved != nullptr ? saved->at("replicas").as_int() : usual;
  }
  distribute = strategy::checked(distribute);
  check_placement(distribute, saved != nullptr);
  if (const Config* change_step = saved != nullptr ? saved->find("change_step") : nullptr) {
    distribute.change_step = distribute.change_step.value_or(change_step->as_int());
  }
  if (const std::optional<int64_t> share = options_.batch_size_per_replica) {
    const int64_t shares = live.is_sharded ? replicas() / group_.size() : replicas();
    options_.batch_size = std::min(*share, INT64_MAX / shares) * shares;
  }
  state_.epoch = options_.initial_epoch;
}

void Stepper::set_epoch_length(std::optional<int64_t> steps) {
  epoch_length_ = steps.value_or(kEndless);
  DistributeOptions& distribute = options_.distribute;
  const bool halves_run = distribute.strategy == "adaptive" && !distribute.change_step;
  if (!steps && (halves_run || distribute.warmup_epochs > 0)) {
    reject("{} needs steps_per_epoch, as the data has no length",
           halves_run ? "the strategy adaptive" : "warmup_epochs");
  }
  if (!distribute.change_step) distribute.change_step = planned_steps() / 2;
}

int64_t Stepper::planned_steps() const {
  if (options_.max_steps && !options_.epochs) return *options_.max_steps;
  const int64_t epochs = options_.epochs ? *options_.epochs - options_.initial_epoch : 1;
  return std::min(std::clamp<int64_t>(epochs, 0, INT64_MAX / epoch_length_) * epoch_length_,
                  options_.max_steps.value_or(INT64_MAX));
}

void Stepper::identify(Config identity) {
  model_state_.emplace(model_);
  if (!needs_identity()) return;
  identity_ = std::move(identity);
  Config compared = with_totals(identity_, options_);
  // In Keras it is usual for only the first process to load a model, with its rate.
  if (identity_.find("optimizer") == nullptr) {
    compared["optimizer"] = identify_optimizer(model_);
    compared["optimizer"].erase("learning_rate");
  }
  if (group_.size() > 1) {
    check_processes_agree(group_, compared);
    model_state_->broadcast_variables(group_, 0);
    model_state_->broadcast_numbers(group_, 0);
  }
  identity_["optimizer"] = identify_optimizer(model_);
  if (!resumed_) return;
  const Config& saved = resumed_->header.at("identity");
  // The model may be the very one that the stopped run left, with its rate as it was then.
  if (identity_.at("optimizer") == resumed_->header.at("optimizer")) {
    identity_["optimizer"] = saved.at("optimizer");
  }
  check_unchanged(saved, identity_, resumed_->file);
}

void Stepper::compile(StepProgram& program) {
  const DistributeOptions& distribute = options_.distribute;
  if (program_ && program_->trainer && replicas() > 1 && distribute.strategy != "sync") {
    reject("the strategy {} needs batches of one shape, and none larger than the first",
           distribute.strategy);
  }
  const int64_t shards = live_.is_sharded ? group_.size() : 1;
  nn::BatchLayout layout = program.layout();
  if (joins_rows(program, distribute)) layout.joined_rows = layout.rows * shards;
  layout.rows = largest_share(layout.rows, replicas() / shards);
  program.backend = backend_;
  program.trainer =
      strategy::make_strategy({.model = model_,
                               .layout = layout,
                               .options = distribute,
                               .seed = options_.seed,
                               .group = group_,
                               .shares_memory = collective::host_resources().shares_memory,
                               .backend = *backend_,
                               .buckets = buckets_});
}

std::vector<CallbackState> Stepper::saved_callbacks() const {
  if (!resumed_) return {};
  return callback_states(*resumed_, model_state_->variables().size());
}

void Stepper::begin(StepProgramPtr first, const std::vector<std::string>& validation_logs) {
  program_ = std::move(first);
  const std::filesystem::path folder = options_.checkpoints.folder;
  if (group_.leads() && !folder.empty()) {
    if (!options_.checkpoints.resume && has_checkpoints(folder)) {
      reject("{}: the folder holds another run's checkpoints; resume that run, or choose another",
             folder.string());
    }
    storage::check_writable(folder / "checkpoint");
  }
  batch_log_names_ = program_->log_names();
  for (const auto& [name, value] : strategy_logs()) batch_log_names_.push_back(name);
  epoch_log_names_ = batch_log_names_;
  for (const std::string& name : validation_logs) epoch_log_names_.push_back("val_" + name);
  for (const CallbackPtr& callback : options_.callbacks) {
    callback->check(*this);
    for (std::string& name : callback->added_logs()) epoch_log_names_.push_back(std::move(name));
  }
  model_state_->mark();
  agree();  // No process may begin if another's check has failed.

  if (options_.verbose && options_.device != "cpu") {
    print_message("Training on " + backend_->describe());
  }
  if (options_.verbose && replicas() > 1) {
    print_message(describe_placement(options_.distribute.strategy, replicas(), options_.threads));
  }
  notify(&Callback::on_train_begin);
  agree();
  state_.origin = nn::iterations(model_);
  if (resumed_) {
    restore(parts(), *resumed_, *this);
    if (options_.verbose) {
      print_message(fmt::format("Resuming after step {}, from {}", state_.steps, resumed_->file));
    }
    resumed_.reset();
    model_state_->mark();
  }
  end_epoch_ = options_.epochs.value_or(options_.initial_epoch + 1);
  if (options_.max_steps) {
    const int64_t needed = (steps_left() + state_.batch - 1) / epoch_length_ + 1;
    end_epoch_ =
        state_.epoch + std::min(needed, options_.epochs.value_or(INT64_MAX) - state_.epoch);
  }
  guard_weights();
  since_saving_ = {};
}

void Stepper::replace_model(Model model, StepProgramPtr first, Config identity) {
  catch_up();
  average_weights();
  model_ = std::move(model);
  if (identity.is_null()) {  // The run keeps the identity that it has.
    model_state_.emplace(model_);
  } else {
    identify(std::move(identity));
  }
  model_state_->mark();
  program_ = std::move(first);
  compile(*program_);
  guard_weights();
  is_paused_ = false;
}

void Stepper::guard_weights() {
  if (!live_.allows_nan) guard_.emplace(model_, state_.steps, backend_->runs_ahead() > 0);
}

}  // namespace tahr::train
