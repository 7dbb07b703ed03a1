#include "recipe/live_run_files.h"

#include "collective/world.h"
#include "core/fail.h"
#include "recipe/settings/settings.h"
#include "recipe/yaml/yaml.h"
#include "storage/files/file.h"
#include "storage/text/json.h"
#include "train/callbacks/tensor_board.h"
#include "train/checkpoints/checkpoint_files.h"

namespace tahr::recipe {
namespace {

namespace fs = std::filesystem;

bool has_model(const fs::path& folder) {
  return fs::exists(folder / kModelFile) || fs::exists(folder / kWeightsFile);
}

}  // namespace

LiveRunFiles::LiveRunFiles(std::string name, RunOptions options, bool is_backed_up)
    : name_(std::move(name)),
      options_(std::move(options)),
      has_checkpoints_(options_.resume || options_.checkpoint_every || !is_backed_up),
      profiler_(options_.profile) {
  if (!collective::world().leads()) return;
  const fs::path folder = claim_.emplace(options_.run_dir, name_, /*resume=*/true).path();
  const std::string file = folder / kHistoryFile;
  const Config history = fs::exists(file)
                             ? storage::parse_own_json(storage::read_file(file, SIZE_MAX), file)
                             : Config();
  const bool has_begun = fs::exists(folder / kResolvedRecipeFile);
  if (!has_begun && history.is_null() && !has_model(folder) && !fs::exists(folder / kReportFile))
    return;

  const bool is_unfinished = has_begun && given(history, "steps") == nullptr;
  if (!has_checkpoints_ && is_unfinished) {
    if (const Config* epochs = given(history, "epochs")) earlier_epochs_ = epochs->as_list();
  } else if (!options_.resume) {
    reject("{}: the folder already holds a run; choose another, or go on with resume=True",
           folder.string());
  } else if (!is_unfinished && !train::has_checkpoints(folder / kCheckpointFolder)) {
    reject("{}: the folder already holds a run, and no checkpoint to go on from; choose another",
           folder.string());
  }
}

void LiveRunFiles::attach(FitOptions& options, const Config& settings) {
  const fs::path folder = options_.run_dir;
  distribute_ = options.distribute;
  if (has_checkpoints_) {
    options.checkpoints = {.folder = folder / kCheckpointFolder,
                           .every = options_.checkpoint_every,
                           .resume = options_.resume};
  }
  const auto describe = [settings](Training& training) {
    Config shown = settings;
    shown["distribute"]["replicas"] = training.replicas();
    return "# The settings of tahr.fit. The model and the data are the script's.\n" +
           to_yaml(shown);
  };
  recorder_ = std::make_shared<Recorder>(describe, folder, options_, std::nullopt);
  recorder_->set_earlier_epochs(std::move(earlier_epochs_));
  options.callbacks.push_back(train::run_tensor_board(
      folder / kLogFolder, [this](int64_t steps) { return recorder_->had_finished_at(steps); }));
  options.callbacks.push_back(recorder_);
}

void LiveRunFiles::begin_without_training() {
  recorder_ = std::make_shared<Recorder>(nullptr, options_.run_dir, options_, std::nullopt);
  recorder_->begin_without_training();
  recorder_->save_history();
}

bool LiveRunFiles::has_model_of(const History& history) const {
  return recorder_->had_finished_at(history.steps) && has_model(options_.run_dir);
}

void LiveRunFiles::finish(const History& history, const Config& model) {
  history.interrupted ? recorder_->save_history() : recorder_->record_finish(history.steps);
  report(history.interrupted ? "Stopped" : "Finished", model);
  profiler_->finish(options_.run_dir, profile_facts(name_, options_, distribute_, history));
}

void LiveRunFiles::fail(const Config& model) {
  recorder_->save_history();
  report("Failed", model);
}

void LiveRunFiles::close() {
  claim_.reset();
  profiler_.reset();
}

void LiveRunFiles::report(const char* outcome, const Config& model) const {
  recorder_->save_report({.name = name_,
                          .outcome = outcome,
                          .model = model,
                          .accelerator = accelerator_name(options_.device)});
}

}  // namespace tahr::recipe
