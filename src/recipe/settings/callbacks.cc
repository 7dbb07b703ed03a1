#include "recipe/settings/callbacks.h"

#include <tahr/train/callbacks.h>

#include <algorithm>
#include <map>

#include "core/config_check.h"
#include "core/fail.h"
#include "recipe/run_folder.h"
#include "recipe/settings/settings.h"
#include "recipe/yaml/yaml_text.h"
#include "storage/files/file.h"
#include "train/callbacks/model_checkpoint.h"

namespace tahr::recipe {
namespace {

// What the run writes when it ends would replace what a callback has kept.
void check_not_reserved(const std::string& path, const RunFiles& run) {
  for (const std::filesystem::path& reserved : run.reserved) {
    if (storage::is_same_file(path, reserved)) {
      reject(
          "{}: the run itself writes this file, and would replace the callback's; choose another "
          "name",
          path);
    }
  }
}

// Copies a callback's options from its map, and refuses any key that was not asked for.
class CallbackReader {
 public:
  explicit CallbackReader(const Config& options) : options_(options) {}

  template <typename Field>
  CallbackReader& operator()(std::string_view key, Field& field) {
    known_.push_back(key);
    if (const Config* value = given(options_, key)) convert(*value, field);
    return *this;
  }

  template <typename Factory, typename Options>
  CallbackPtr make(const Factory& factory, const Options& options) const {
    check_keys(options_, known_);
    return reported_at(options_, [&] { return factory(options); });
  }

 private:
  static void convert(const Config& value, Config& field) { field = value; }
  static void convert(const Config& value, std::string& field) { field = value.as_string(); }
  static void convert(const Config& value, int64_t& field) { field = value.as_int(); }
  static void convert(const Config& value, double& field) { field = value.as_number(); }
  static void convert(const Config& value, std::optional<double>& field) {
    field = value.as_number();
  }

  // Keras's `verbose` is 0, 1 or 2.
  static void convert(const Config& value, bool& field) {
    field = value.is_int() ? value.as_int() != 0 : value.as_bool();
  }

  const Config& options_;
  std::vector<std::string_view> known_;
};

CallbackPtr early_stopping(CallbackReader& read, const RunFiles& /*run*/) {
  EarlyStoppingOptions options;
  read("monitor", options.monitor)("min_delta", options.min_delta)("patience", options.patience);
  read("verbose", options.verbose)("mode", options.mode)("baseline", options.baseline);
  read("restore_best_weights", options.restore_best_weights);
  read("start_from_epoch", options.start_from_epoch);
  return read.make(EarlyStopping, options);
}

CallbackPtr reduce_on_plateau(CallbackReader& read, const RunFiles& /*run*/) {
  ReduceLROnPlateauOptions options;
  read("monitor", options.monitor)("factor", options.factor)("patience", options.patience);
  read("verbose", options.verbose)("mode", options.mode)("min_delta", options.min_delta);
  read("cooldown", options.cooldown)("min_lr", options.min_lr);
  return read.make(ReduceLROnPlateau, options);
}

CallbackPtr model_checkpoint(CallbackReader& read, const RunFiles& run) {
  ModelCheckpointOptions options;
  Config save_freq = "epoch";
  read("filepath", options.filepath)("monitor", options.monitor)("verbose", options.verbose);
  read("save_best_only", options.save_best_only)("save_weights_only", options.save_weights_only);
  read("mode", options.mode)("save_freq", save_freq);
  read("initial_value_threshold", options.initial_value_threshold);
  if (save_freq != "epoch") options.save_freq = as_count(save_freq, 1);

  // A brace in the folder's name is no placeholder.
  std::string folder;
  for (const char c : run.folder.string()) folder.append(c == '{' || c == '}' ? 2 : 1, c);
  if (options.save_best_only) check_not_reserved(path_under(options.filepath, run.folder), run);
  if (!options.filepath.empty()) options.filepath = path_under(options.filepath, folder);
  const auto make = [&](const ModelCheckpointOptions& given) {
    return train::checked_model_checkpoint(given, [inputs = run.inputs](const std::string& path) {
      inputs.check_not_replaced_by(path);
    });
  };
  return read.make(make, options);
}

CallbackPtr csv_logger(CallbackReader& read, const RunFiles& run) {
  CSVLoggerOptions options;
  read("filename", options.filename)("separator", options.separator)("append", options.append);
  if (!options.filename.empty()) options.filename = path_under(options.filename, run.folder);
  check_not_reserved(options.filename, run);
  run.inputs.check_not_replaced_by(options.filename);
  return read.make(CSVLogger, options);
}

// Every run writes events, so its own folder needs no second writer.
CallbackPtr tensor_board(CallbackReader& read, const RunFiles& run) {
  TensorBoardOptions options;
  read("log_dir", options.log_dir);
  if (!options.log_dir.empty()) options.log_dir = path_under(options.log_dir, run.folder);
  const CallbackPtr made = read.make(TensorBoard, options);
  const std::filesystem::path folder = std::filesystem::path(options.log_dir) / "";
  const bool is_own =
      folder.lexically_normal() == (run.folder / kLogFolder / "").lexically_normal();
  return is_own ? std::make_shared<Callback>() : made;
}

// A list has a rate for each epoch; a map has them by the index of the epoch where they start.
std::map<int64_t, double> rates_by_epoch(const Config& schedule) {
  std::map<int64_t, double> rates;
  if (schedule.is_list()) {
    for (const Config& rate : schedule.as_list()) rates.emplace(rates.size(), as_rate(rate));
    return rates;
  }
  if (!schedule.is_map()) {
    reject_at(schedule,
              "expected a list of rates, or a map from epoch to rate: {0: 0.1, 10: 0.01}");
  }
  for (const auto& [epoch, rate] : schedule.as_map()) {
    rates[as_count(with_origin(plain_scalar(epoch), rate.origin()), 0)] = as_rate(rate);
  }
  return rates;
}

CallbackPtr scheduler(CallbackReader& read, const RunFiles& /*run*/) {
  LearningRateSchedulerOptions options;
  Config schedule;
  Config factor;
  Config every;
  read("schedule", schedule)("factor", factor)("every", every)("verbose", options.verbose);
  if (!schedule.is_null()) {
    if (!factor.is_null() || !every.is_null()) {
      reject_at(schedule, "give 'schedule', or 'factor' and 'every', not both");
    }
    options.schedule = [rates = rates_by_epoch(schedule)](int64_t epoch, double rate) {
      const auto found = rates.find(epoch);
      return found != rates.end() ? found->second : rate;
    };
  } else if (!factor.is_null()) {
    const int64_t period = every.is_null() ? 1 : as_count(every, 1);
    options.schedule = [period, by = as_rate(factor)](int64_t epoch, double rate) {
      return epoch > 0 && epoch % period == 0 ? rate * by : rate;
    };
  }
  return read.make(LearningRateScheduler, options);
}

CallbackPtr make_callback(const Config& spec, const RunFiles& run) {
  using Maker = CallbackPtr (*)(CallbackReader&, const RunFiles&);
  static const std::map<std::string_view, Maker> makers = {{"CSVLogger", csv_logger},
                                                           {"EarlyStopping", early_stopping},
                                                           {"LearningRateScheduler", scheduler},
                                                           {"ModelCheckpoint", model_checkpoint},
                                                           {"ReduceLROnPlateau", reduce_on_plateau},
                                                           {"TensorBoard", tensor_board}};

  if (!spec.is_string() && !(spec.is_map() && spec.as_map().size() == 1)) {
    reject_at(spec,
              fmt::format("expected a callback, such as 'EarlyStopping: {{patience: 3}}', got {}",
                          to_string(spec)));
  }
  const std::string& name = spec.is_string() ? spec.as_string() : spec.as_map()[0].first;
  const auto maker = makers.find(name);
  if (maker == makers.end()) {
    std::vector<std::string_view> names;
    names.reserve(makers.size());
    for (const auto& entry : makers) names.push_back(entry.first);
    reject_at(spec, fmt::format("unknown callback '{}'{}", name, suggest(name, names)));
  }
  const Config options =
      with_origin(spec.is_string() ? Config() : spec.as_map()[0].second, spec.origin());
  CallbackReader read(options);
  return maker->second(read, run);
}

}  // namespace

std::vector<CallbackPtr> make_callbacks(const Config& settings, const RunFiles& run) {
  std::vector<CallbackPtr> callbacks;
  if (const Config* specs = given(settings, "callbacks")) {
    Checks checks;
    for (const Config& spec : specs->as_list()) {
      checks.run([&] { callbacks.push_back(make_callback(spec, run)); });
    }
    checks.throw_if_failed();
  }
  return callbacks;
}

}  // namespace tahr::recipe
