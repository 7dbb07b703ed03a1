#include "train/callbacks/model_checkpoint.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "collective/world.h"
#include "core/fail.h"
#include "train/callbacks/monitor.h"
#include "train/model_output.h"
#include "train/reporting/progress.h"

namespace tahr {
namespace {

constexpr const char* kName = "ModelCheckpoint";

// `field` is "name" or "name:spec". fmt's specs are Python's.
std::string format_field(const std::string& field, const Logs& values) {
  const size_t colon = std::min(field.find(':'), field.size());
  const std::string spec = field.substr(colon);
  std::vector<std::string> names;
  for (const auto& [name, value] : values) names.push_back(name);
  const std::string name =
      train::logged_name(field.substr(0, colon), names, "ModelCheckpoint's filepath");

  int digits = 0;
  for (const char c : spec) {
    digits = c >= '0' && c <= '9' ? digits + 1 : 0;
    if (digits > 3) reject("{}: the width in {{{}}} is too large for a file's name", kName, field);
  }
  const std::string format = "{" + spec + "}";
  const double value = values.at(name);
  try {
    if ((name == "epoch" || name == "batch") && spec.find_first_of("efg") == std::string::npos) {
      return fmt::format(fmt::runtime(format), std::llround(value));
    }
    return fmt::format(fmt::runtime(format), value);
  } catch (const fmt::format_error& error) {
    reject("{}: cannot format {{{}}} in the filepath: {}", kName, field, error.what());
  }
}

// Fills in the pattern's fields, as Python's str.format does.
std::string fill_in(const std::string& pattern, const Logs& values) {
  std::string path;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const char c = pattern[at];
    if (c != '{' && c != '}') {
      path += c;
    } else if (pattern[at + 1] == c) {
      path += pattern[++at];
    } else {
      const size_t end = pattern.find('}', at);
      if (c == '}' || end == std::string::npos) {
        reject("{}: the filepath '{}' has an unmatched '{}'", kName, pattern, c);
      }
      path += format_field(pattern.substr(at + 1, end - at - 1), values);
      at = end;
    }
  }
  return path;
}

class Checkpointer : public Callback {
 public:
  Checkpointer(const ModelCheckpointOptions& options, train::PathCheck check_path)
      : options_(options),
        check_path_(std::move(check_path)),
        monitor_(kName, options.monitor, options.mode),
        best_(options.initial_value_threshold) {}

  void check(Training& training) override {
    const std::vector<std::string>& names =
        options_.save_freq ? training.batch_log_names() : training.epoch_log_names();
    if (options_.save_best_only) monitor_.bind(names);
    Logs sample;
    for (const std::string& name : names) sample[name] = 0;
    const std::string file = path(training, sample);
    if (!collective::world().leads()) return;
    check_path_(file);
    train::check_model_output(file);
  }

  void on_train_batch_end(Training& training, const Logs& logs) override {
    if (!options_.save_freq || ++steps_since_saving_ < *options_.save_freq) return;
    steps_since_saving_ = 0;
    consider(training, logs);
  }

  bool needs_batch_logs() const override { return options_.save_freq.has_value(); }

  void on_epoch_end(Training& training, Epoch& epoch) override {
    if (!options_.save_freq) consider(training, epoch.logs);
  }

  CallbackState save_state() const override {
    return {Config::Map{{"best", train::save_best(best_)}, {"steps", steps_since_saving_}}};
  }

  void load_state(Training& /*training*/, const CallbackState& saved) override {
    best_ = train::load_best(saved.values.at("best"));
    steps_since_saving_ = saved.values.at("steps").as_int();
  }

 private:
  std::string path(const Training& training, Logs values) const {
    values["epoch"] = training.epoch() + 1;
    if (options_.save_freq) values["batch"] = training.batch() + 1;
    return fill_in(options_.filepath, values);
  }

  void consider(Training& training, const Logs& logs) {
    if (options_.save_best_only) {
      const double value = monitor_.read(logs);
      if (!monitor_.beats(value, best_)) {
        say(training, fmt::format("{} did not improve from {:.5f}", monitor_.name(), *best_));
        return;
      }
      best_ = value;
      // Without a checkpoint now, a resumed run could overwrite this file with an earlier best
      // model.
      training.request_checkpoint();
    }
    training.average_weights();
    if (!collective::world().leads()) return;
    const collective::Group::BusyScope saving(collective::world());
    const std::string file = path(training, logs);
    train::check_weights_finite(training.model());
    try {
      check_path_(file);
      train::save_model_output(training.model(), file);
      say(training, "saved " + file);
    } catch (const Error& error) {
      // To end the run here would lose more than this one file.
      train::print_warning(fmt::format("{} saved nothing in epoch {}: {}", kName,
                                       training.epoch() + 1, error.what()));
    }
  }

  void say(const Training& training, const std::string& text) const {
    if (options_.verbose)
      train::print_message(fmt::format("Epoch {}: {}", training.epoch() + 1, text));
  }

  ModelCheckpointOptions options_;
  train::PathCheck check_path_;
  train::Monitor monitor_;

  // As in Keras, the best value and the count of steps carry over to a later fit().
  std::optional<double> best_;
  int64_t steps_since_saving_ = 0;
};

}  // namespace

CallbackPtr ModelCheckpoint(const ModelCheckpointOptions& options) {
  return train::checked_model_checkpoint(options, [](const std::string& /*path*/) {});
}

CallbackPtr train::checked_model_checkpoint(const ModelCheckpointOptions& options,
                                            PathCheck check_path) {
  if (options.filepath.empty()) reject("{}: the filepath is missing", kName);
  if (options.save_weights_only != options.filepath.ends_with(train::kWeightsSuffix)) {
    reject(
        "{}: the filepath must end in {} with save_weights_only, and in .keras without it; got "
        "'{}'",
        kName, train::kWeightsSuffix, options.filepath);
  }
  if (options.save_freq && *options.save_freq < 1) {
    reject("{}: save_freq must be at least 1, got {}", kName, *options.save_freq);
  }
  return std::make_shared<Checkpointer>(options, std::move(check_path));
}

}  // namespace tahr
