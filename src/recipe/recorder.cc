#include "recipe/recorder.h"

#include <fmt/core.h>
#include <tahr/collective/processes.h>
#include <tahr/core/error.h>
#include <tahr/train/fit.h>

#include <algorithm>
#include <utility>

#include "core/trace.h"
#include "nn/model/compile.h"
#include "recipe/events.h"
#include "recipe/run_folder.h"
#include "recipe/settings/settings.h"
#include "recipe/yaml/yaml.h"
#include "storage/environment.h"
#include "storage/files/file.h"
#include "storage/text/json.h"

namespace tahr::recipe {
namespace {

constexpr int kHistoryVersion = 1;

// A save waits for the disk, and an epoch may take a millisecond.
constexpr double kSecondsBetweenSaves = 2;

Config without_name(Config event) {
  event.erase("event");
  return event;
}

// The target as the recipe names it, so that it is the same however the run folder is reached.
std::string noted_target(const std::string& to, const std::filesystem::path& folder) {
  const std::string prefix = folder / "";
  return storage::without_secrets(to.starts_with(prefix) ? to.substr(prefix.size()) : to);
}

}  // namespace

std::string resolved_recipe(const Config& settings, const Model& model, int64_t replicas) {
  Config resolved = Config::Map{{"version", kRecipeVersion}};
  for (const auto& [key, value] : settings.as_map()) {
    if (!value.is_null()) resolved[key] = value;
  }
  anchor_inputs(resolved, std::filesystem::current_path());

  const CompileOptions compiled = nn::compile_options(model);
  const FitOptions fit = fit_options(settings);
  resolved["loss"] = compiled.loss;
  if (!fit.max_steps) resolved["epochs"] = fit.epochs.value_or(fit.initial_epoch + 1);
  if (given(resolved, "batch_size_per_replica") == nullptr) resolved["batch_size"] = fit.batch_size;
  resolved["shuffle"] = fit.shuffle;
  resolved["seed"] = fit.seed;
  if (replicas > 1) resolved["distribute"]["replicas"] = replicas;

  // To name a file's optimizer in the recipe would drop its state.
  if (given(settings, "optimizer") == nullptr && settings.at("model").is_string()) {
    return fmt::format("{}# The optimizer is the model's: {}\n", to_yaml(resolved),
                       storage::to_json(compiled.optimizer));
  }
  resolved["optimizer"] = compiled.optimizer;
  resolved.erase("learning_rate");
  return to_yaml(resolved);
}

Recorder::Recorder(Describe describe, std::filesystem::path folder, const RunOptions& options,
                   std::optional<int64_t> repeat)
    : describe_(std::move(describe)),
      folder_(std::move(folder)),
      options_(options),
      repeat_(repeat) {}

void Recorder::on_train_begin(Training& training) {
  if (process_rank() != 0) return;
  replicas_ = training.replicas();
  resolved_ = storage::without_secrets(describe_(training));
  storage::write_file(folder_ / kResolvedRecipeFile, resolved_);
  begun_ = true;
}

void Recorder::begin_without_training() { begun_ = process_rank() == 0; }

void Recorder::on_epoch_end(Training& training, Epoch& epoch) {
  Config event = epoch_event(epoch);
  while (!epochs_.empty() && epochs_.back().at("epoch").as_int() > epoch.index) epochs_.pop_back();
  epochs_.push_back(without_name(event));
  // A run that max_steps ended within an epoch closes that epoch again when it is resumed.
  if (had_finished_at(training.steps())) return;
  finished_at_.reset();
  was_finished_before_ = false;
  test_ = {};
  exports_.clear();
  if (repeat_) event["repeat"] = *repeat_;
  emit(options_, event);
  if (since_saving_.seconds() >= kSecondsBetweenSaves) save_history();
}

CallbackState Recorder::save_state() const { return {epochs_}; }

void Recorder::load_state(Training& /*training*/, const CallbackState& state) {
  epochs_ = state.values.as_list();
  if (!begun_) return;
  try {
    const std::string file = folder_ / kHistoryFile;
    const Config history = storage::parse_own_json(storage::read_file(file, SIZE_MAX), file);
    finished_at_ = history.at("steps").as_int();
    finished_epochs_ = history.at("epochs").as_list();
    was_finished_before_ = true;
    test_ = section(history, "test");
    if (const Config* exports = given(history, "exports")) exports_ = exports->as_list();
  } catch (const InputError&) {
    finished_at_.reset();  // The run was stopped before it recorded its result.
  }
}

void Recorder::record_finish(int64_t steps) {
  finished_at_ = steps;
  save_history();
}

bool Recorder::has_exported(const std::string& format, const std::string& to) const {
  return std::ranges::any_of(exports_, [&](const Config& done) {
    return section(done, "format") == format && section(done, "to") == noted_target(to, folder_);
  });
}

void Recorder::record_export(const std::string& format, const std::string& to,
                             const std::string& place) {
  const Config event = export_event(format, place);
  exports_.push_back(without_name(event));
  exports_.back()["to"] = noted_target(to, folder_);
  save_history();
  if (options_.verbose) train::print_message(fmt::format("Exported {}", place));
  emit(options_, event);
}

void Recorder::record_test(const Config& event) {
  test_ = without_name(event);
  save_history();
}

Config Recorder::history() const {
  Config history = Config::Map{{"version", kHistoryVersion},
                               {"epochs", was_finished_before_ ? finished_epochs_ : epochs_}};
  if (finished_at_) history["steps"] = *finished_at_;
  if (!test_.is_null()) history["test"] = test_;
  if (!exports_.empty()) history["exports"] = exports_;
  return history;
}

void Recorder::save_history() {
  if (!begun_) return;
  try {
    storage::write_file(folder_ / kHistoryFile, storage::to_json(history(), {.indent = 1}) + "\n");
    history_fails_ = false;
  } catch (const Error& error) {
    if (!std::exchange(history_fails_, true)) train::print_warning(error.what());
  }
  since_saving_ = {};
}

void Recorder::save_report(ReportContent content) const {
  if (!begun_) return;
  const trace::LongSpan span("write the report");
  content.history = history();
  content.settings = resolved_;
  content.replicas = replicas_;
  content.processes = process_count();
  try {
    storage::write_file(folder_ / kReportFile, report_page(content));
  } catch (const Error& error) {
    train::print_warning(error.what());
  }
}

}  // namespace tahr::recipe
