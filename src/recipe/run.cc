#include <tahr/recipe/profile.h>
#include <tahr/recipe/run.h>
#include <tahr/train/fit.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/device.h"
#include "backend/sharded_state.h"
#include "collective/world.h"
#include "core/config_check.h"
#include "core/fail.h"
#include "core/trace.h"
#include "data/purpose.h"
#include "nn/model/summary.h"
#include "recipe/events.h"
#include "recipe/exports/run_exports.h"
#include "recipe/input_files.h"
#include "recipe/load_data.h"
#include "recipe/profile/profiler.h"
#include "recipe/recorder.h"
#include "recipe/run_folder.h"
#include "recipe/settings/callbacks.h"
#include "recipe/settings/distribute.h"
#include "recipe/settings/settings.h"
#include "recipe/tables/chosen_model.h"
#include "recipe/tables/labels.h"
#include "storage/s3/url.h"
#include "train/callbacks/tensor_board.h"
#include "train/checkpoints/checkpoint_files.h"
#include "train/engine/bound_dataset.h"
#include "train/model_kind.h"
#include "train/model_output.h"
#include "train/placement.h"

namespace tahr {
namespace recipe {
namespace {

constexpr const char* kDefaultsKey = "defaults";

// The defaults that a resumed run began with, or else today's.
Defaults defaults_of_run(const RunOptions& options) {
  train::set_timeout(options.timeout);  // The broadcast below is the run's first wait for others.
  std::string number = std::to_string(static_cast<int>(Defaults::Current));
  if (options.resume && !options.run_dir.empty() && collective::world().leads()) {
    const collective::Group::BusyScope reading(collective::world());
    const auto newest = train::read_newest_checkpoint(
        std::filesystem::path(options.run_dir) / kCheckpointFolder, /*warns=*/false);
    if (newest) {
      const Config* saved = given(section(newest->header.at("identity"), "recipe"), kDefaultsKey);
      number = std::to_string(saved != nullptr ? saved->as_int() : 1);
    }
  }
  collective::world().broadcast(number);
  return static_cast<Defaults>(
      std::clamp<int64_t>(std::stoll(number), 1, static_cast<int>(Defaults::Current)));
}

// The settings that shape the result and that fit() cannot see for itself.
Config settings_behind_result(const Config& settings) {
  Config kept = Config::Map{};
  for (const char* key : {"augment", "class_weight", "callbacks", "data"}) {
    if (const Config* value = given(settings, key)) kept[key] = *value;
  }
  // The rows themselves are compared, wherever they lie and however they are fetched.
  for (const char* key : {"source", "validation", "prefetch", "cache_mb"}) {
    if (kept.find("data") != nullptr) kept["data"].erase(key);
  }
  return kept;
}

Model trainable_model(const Config& settings, Defaults defaults) {
  Model model = build_model(settings, defaults);
  check_compiled(settings, model, nn::Mode::Train);
  return model;
}

// An output in a bucket is one more export, of a model that is first saved in the run folder.
const Config* local_output(const Config& settings) {
  const Config* named = given(settings, "output");
  return named != nullptr && !storage::s3::is_url(named->as_string()) ? named : nullptr;
}

std::string output_path(const Config& settings, const std::filesystem::path& run_dir) {
  const Config* named = local_output(settings);
  return path_under(named != nullptr ? named->as_string() : kModelFile, run_dir);
}

void check_output(const Config& settings, const std::filesystem::path& run_dir, bool resume) {
  const std::string path = output_path(settings, run_dir);
  train::check_model_output(path);
  if (local_output(settings) != nullptr || !std::filesystem::exists(path)) return;
  if (resume && train::has_checkpoints(run_dir / kCheckpointFolder)) return;
  reject("{}: the run folder already holds a model{}; choose another folder, or name an output",
         path, resume ? ", and no checkpoint to go on from" : "");
}

// A run writes resolved.yaml first, so without that or a checkpoint these files are someone else's.
void check_no_foreign_files(const std::filesystem::path& run_dir) {
  if (std::filesystem::exists(run_dir / kResolvedRecipeFile) ||
      train::has_checkpoints(run_dir / kCheckpointFolder))
    return;
  for (const char* file : {kHistoryFile, kReportFile}) {
    if (!std::filesystem::exists(run_dir / file)) continue;
    reject("{}: the run would replace this file; move it, or choose another folder",
           (run_dir / file).string());
  }
}

// Only the leader has the folder.
std::unique_ptr<RunFolder> claim_folder(const Recipe& recipe, const RunOptions& options) {
  backend::check_installed(options.device);
  if (options.resume && options.run_dir.empty()) reject("--resume needs the run's --run-dir");
  if (!collective::world().leads()) return nullptr;
  auto folder = std::make_unique<RunFolder>(options.run_dir, recipe.name(), options.resume);
  check_output(recipe.settings(), folder->path(), options.resume);
  check_no_foreign_files(folder->path());
  return folder;
}

std::filesystem::path share_path(const RunFolder* folder) {
  std::string path = folder != nullptr ? folder->path().string() : "";
  collective::world().broadcast(path);
  return path;
}

// A test part that does not fit must not be found only after training.
class TestCheck : public Callback {
 public:
  explicit TestCheck(Dataset test) : test_(std::move(test)) {}

  void check(Training& training) override {
    const train::BoundDataset checked(training.model(), nn::Mode::Evaluate, test_, 1);
  }

 private:
  Dataset test_;
};

// One run's model, folder and data. The members are made in order of cost, so that bad input is
// found soon.
class Run {
 public:
  Run(const Recipe& recipe, const RunOptions& options, bool exports)
      : name_(recipe.name()),
        settings_(recipe.settings()),
        options_(options),
        defaults_(defaults_of_run(options)),
        model_(trainable_model(settings_, defaults_)),
        claim_(claim_folder(recipe, options)),
        folder_(share_path(claim_.get())),
        output_(output_path(settings_, folder_)),
        inputs_(protected_inputs(recipe)),
        exports_(exports && claim_
                     ? RunExports(export_targets(settings_, folder_), own_files(), inputs_)
                     : RunExports()),
        data_(load_data(settings_, model_, nn::Mode::Train, options.threads, defaults_)) {
    data_.parts.for_training();
    exports_.check(model_);
    loading_.reset();
    traced_loading_.reset();
  }

  void start_over() { model_ = build_again(settings_, defaults_, model_); }

  History train(std::optional<int64_t> repeat = {}) {
    FitOptions fitting = fit_options(settings_);
    fitting.threads = options_.threads;
    fitting.verbose = options_.verbose;
    fitting.timeout = options_.timeout;
    fitting.device = options_.device;
    fitting.checkpoints.settings = settings_behind_result(settings_);
    if (defaults_ != Defaults::First) {
      fitting.checkpoints.settings[kDefaultsKey] = static_cast<int>(defaults_);
    }
    if (!repeat) {
      fitting.checkpoints.folder = folder_ / kCheckpointFolder;
      fitting.checkpoints.every = options_.checkpoint_every;
      fitting.checkpoints.resume = options_.resume;
    }
    if (const std::optional<double> limit = options_.time_limit) {
      fitting.time_limit = std::max(*limit - clock_.seconds(), std::min(*limit, 0.0));
    }
    if (fitting.validation_split == 0) {
      fitting.validation_data = data_.validation ? data_.validation : data_.parts.val;
    }
    const auto describe = [this](Training& training) {
      return resolved_recipe(settings_, training.model(), training.replicas());
    };
    recorder_ = std::make_shared<Recorder>(describe, folder_, options_, repeat);
    RunFiles files{folder_, own_files(), inputs_};
    for (const ExportTarget& target : export_targets(settings_, folder_))
      files.reserved.emplace_back(target.to);
    fitting.callbacks = make_callbacks(settings_, files);
    std::ranges::copy(options_.callbacks, std::back_inserter(fitting.callbacks));
    if (has_test() && !repeat)
      fitting.callbacks.push_back(std::make_shared<TestCheck>(data_.parts.test));
    fitting.callbacks.push_back(train::run_tensor_board(
        folder_ / kLogFolder, [this](int64_t steps) { return recorder_->had_finished_at(steps); }));
    fitting.callbacks.push_back(recorder_);
    if (repeat.value_or(1) == 1) warn_of_raw_pixels(data_.parts.train, model_);
    try {
      const backend::OnlyLeaderGathers saved_by_leader;
      return fit(model_, data_.parts.train, fitting);
    } catch (...) {
      const std::string kept = recorder_->has_trained() && !repeat ? rescue(kRescuedModelFile) : "";
      if (!kept.empty()) train::print_message("The model as trained so far is in " + kept);
      recorder_->save_history();
      recorder_->save_report(
          {.name = name_, .outcome = "Failed", .model = nn::summary_data(model_)});
      throw;
    }
  }

  void save(const History& history) {
    if (!collective::world().leads()) return;
    const collective::Group::BusyScope saving(collective::world());
    const trace::LongSpan span("save");
    if (history.interrupted) {
      recorder_->save_history();
      say(fmt::format("Stopped. To go on, run it again with --run-dir {} --resume", folder()));
      return;
    }
    if (recorder_->had_finished_at(history.steps) && std::filesystem::exists(output_)) {
      return say("The run had already finished; its model is " + output_);
    }
    try {
      train::save_model_output(model_, output_);
    } catch (const std::exception& error) {
      const bool is_taken =
          folder_ / kModelFile == output_ || std::filesystem::exists(folder_ / kModelFile);
      const std::string kept = rescue(is_taken ? kRescuedModelFile : kModelFile);
      recorder_->save_history();
      fail("{}{}", error.what(), kept.empty() ? "" : "; the model is in " + kept);
    }
    recorder_->record_finish(history.steps);
    say("Saved " + output_);
  }

  // Returns any failure, which must not cost the run its test and its report.
  std::exception_ptr export_model() {
    const collective::Group::BusyScope exporting(collective::world());
    try {
      exports_.write(model_, *recorder_, [&] { return whole_model(); });
    } catch (const Error&) {
      return std::current_exception();
    }
    return nullptr;
  }

  std::optional<Logs> test() {
    const Dataset rows = scored_rows();
    const bool has_baseline = section(settings_, "baseline") == true;
    if (!rows || !(has_test() || has_baseline)) return std::nullopt;
    const trace::LongSpan span("test");
    Logs logs = evaluate(model_, rows, inference_options(settings_, options_));
    if (has_baseline) {
      add_baseline(model_, data::training_rows(data_.parts.train, data_.parts.options), rows, logs);
    }
    tested_rows_ = add_misses(rows, logs);
    recorder_->record_test(test_event(logs));
    return logs;
  }

  Config test_event(const Logs& logs) const { return evaluate_event(tested_rows_, logs); }

  void report(const char* outcome, bool scores_classes) {
    ReportContent content{.name = name_, .outcome = outcome, .model = nn::summary_data(model_)};
    content.accelerator = accelerator_name(options_.device);
    content.scored_rows = has_test() ? "test" : "validation";
    if (scores_classes) content.classes = score_classes(scored_rows());
    recorder_->save_report(std::move(content));
  }

  void finish_profile(Profiler& profiler, const History& history) const {
    const Config facts = profile_facts(name_, options_, distribute_options(settings_), history);
    if (profiler.finish(folder_, facts)) emit(options_, read_profile(folder_));
  }

  const Model& model() const { return model_; }
  std::string folder() const { return folder_.string(); }

 private:
  void say(const std::string& text) const {
    if (options_.verbose) train::print_message(text);
  }

  std::vector<std::filesystem::path> own_files() const {
    return {output_, folder_ / kHistoryFile, folder_ / kResolvedRecipeFile, folder_ / kReportFile};
  }

  // resolved.yaml may be the recipe of a run that is resumed.
  InputFiles protected_inputs(const Recipe& recipe) const {
    InputFiles inputs(recipe);
    inputs.train_in_place(output_);
    if (const Config* named = given(settings_, "output"); named != local_output(settings_)) {
      inputs.train_in_place(named->as_string());
    }
    for (const std::filesystem::path& file : own_files()) {
      if (claim_ && file != folder_ / kResolvedRecipeFile) inputs.check_not_replaced_by(file);
    }
    return inputs;
  }

  // A file that `tahr export` can take the trained model from.
  std::string whole_model() const {
    if (!output_.ends_with(train::kWeightsSuffix) && std::filesystem::is_regular_file(output_)) {
      return output_;
    }
    std::string spare = folder_ / "unexported.keras";
    train::save_model_output(model_, spare);
    return spare;
  }

  // The test part, or else the rows that are held out, if any.
  Dataset scored_rows() const {
    if (has_test()) return data_.parts.test;
    const double split = fit_options(settings_).validation_split;
    if (split > 0) return data_.parts.train.split(split).second;
    return data_.validation ? data_.validation : data_.parts.val;
  }

  std::optional<ClassReport> score_classes(const Dataset& rows) const {
    // All the rows' scores are held at once, and a report must not be why a run lacks memory.
    constexpr int64_t kMostScores = int64_t{64} << 20;
    const std::optional<train::Classifier> classifier = train::as_classifier(model_);
    if (!rows || !classifier || rows.size() > kMostScores / classifier->scores) return std::nullopt;
    const trace::LongSpan span("score the classes");
    try {
      InferenceOptions quietly = inference_options(settings_, options_);
      quietly.verbose = false;
      return class_report(model_, rows, quietly);
    } catch (const InputError&) {
      return std::nullopt;  // The labels are not classes.
    }
  }

  // Saves the model in the run folder, or beside the output if only that disk has room. Returns
  // where, or nothing.
  std::string rescue(const char* name) const {
    namespace fs = std::filesystem;
    if (!claim_) return {};
    std::vector<fs::path> places = {folder_ / name};
    if (std::error_code ignored; !fs::is_other(output_, ignored)) {
      places.push_back(fs::path(output_).replace_extension(kRescuedModelFile));
    }
    for (const fs::path& place : places) {
      try {
        train::check_weights_finite(model_);
        inputs_.check_not_replaced_by(place);
        train::save_model_output(model_, place);
        return place;
      } catch (const std::exception&) {
        continue;  // The failure to report is the one that led here.
      }
    }
    return {};
  }

  bool has_test() const { return data_.parts.test && !data_.parts.test.target_shapes().empty(); }

  train::Stopwatch clock_;
  std::optional<collective::Group::BusyScope> loading_{collective::world()};
  std::optional<trace::LongSpan> traced_loading_{"load"};
  std::string name_;
  const Config& settings_;
  const RunOptions& options_;
  Defaults defaults_;
  Model model_;
  std::unique_ptr<RunFolder> claim_;
  std::filesystem::path folder_;
  std::string output_;
  InputFiles inputs_;
  RunExports exports_;
  Data data_;
  std::shared_ptr<Recorder> recorder_;
  int64_t tested_rows_ = 0;
};

Config bench_event(const std::vector<double>& seconds, int64_t samples) {
  const auto count = static_cast<double>(seconds.size());
  const double total = std::accumulate(seconds.begin(), seconds.end(), 0.0);
  double squares = 0;
  for (const double time : seconds) squares += std::pow(time - total / count, 2);
  return Config::Map{{"event", "bench"},
                     {"repeats", seconds.size()},
                     {"mean_seconds", total / count},
                     {"stdev_seconds", std::sqrt(squares / std::max(count - 1, 1.0))},
                     {"samples_per_second", samples / total}};
}

RunResult train_once(const Recipe& recipe, const RunOptions& options) {
  Profiler profiler(options.profile);
  Run job(recipe, options, /*exports=*/true);
  const History history = job.train();
  job.save(history);
  const bool is_done = !history.interrupted;
  const std::exception_ptr failure = is_done ? job.export_model() : nullptr;
  const std::optional<Logs> test = is_done ? job.test() : std::nullopt;
  job.report(is_done ? "Finished" : "Stopped, with a checkpoint", is_done);
  job.finish_profile(profiler, history);
  if (test) emit(options, job.test_event(*test));
  if (failure) std::rethrow_exception(failure);
  return {job.model(), history, test, job.folder()};
}

std::vector<double> time_repeats(const Recipe& recipe, int64_t repeats, const RunOptions& options) {
  if (options.resume || options.checkpoint_every || options.time_limit) {
    reject(
        "bench keeps no checkpoints, so --resume, --checkpoint-every and --time-limit are for "
        "train");
  }
  if (repeats < 1) reject("repeats must be at least 1, got {}", repeats);
  const FitOptions fitting = fit_options(recipe.settings());
  if (fitting.max_steps == 0 || fitting.epochs.value_or(INT64_MAX) <= fitting.initial_epoch) {
    reject("the run takes no step, so there is nothing to time");
  }
  if (const Config* output = given(recipe.settings(), "output");
      output != local_output(recipe.settings())) {
    reject_at(*output, "bench exports nothing, so its output must be local");
  }
  Profiler profiler(options.profile);
  Run job(recipe, options, /*exports=*/false);
  std::vector<double> times;
  int64_t all_samples = 0;
  History history;
  for (int64_t repeat = 1; repeat <= repeats; ++repeat) {
    if (repeat > 1) job.start_over();
    int64_t samples = 0;
    double seconds = 0;
    history = job.train(repeat);
    if (history.interrupted) fail("the timing was stopped during repeat {}", repeat);
    for (const Epoch& epoch : history.epochs) {
      samples += epoch.samples;
      seconds += epoch.seconds;
    }
    times.push_back(seconds);
    all_samples += samples;
    emit(options, Config::Map{{"event", "repeat"},
                              {"repeat", repeat},
                              {"samples", samples},
                              {"seconds", seconds},
                              {"samples_per_second", samples / seconds}});
  }
  job.save(history);
  job.report("The last repeat of a benchmark", false);
  job.finish_profile(profiler, history);
  emit(options, bench_event(times, all_samples));
  return times;
}

}  // namespace
}  // namespace recipe

RunResult run(const Recipe& recipe, const RunOptions& options) {
  return collective::together(collective::world(), [&] {
    return recipe::train_once(recipe::with_chosen_model(recipe), options);
  });
}

std::vector<double> bench(const Recipe& recipe, int64_t repeats, const RunOptions& options) {
  return collective::together(collective::world(), [&] {
    return recipe::time_repeats(recipe::with_chosen_model(recipe), repeats, options);
  });
}

}  // namespace tahr
