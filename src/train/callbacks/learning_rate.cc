#include <tahr/train/callbacks.h>

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "train/callbacks/monitor.h"
#include "train/reporting/progress.h"

namespace tahr {
namespace {

constexpr const char* kRate = "learning_rate";
constexpr const char* kPlateau = "ReduceLROnPlateau";

void set_rate(Training& training, double rate, bool verbose) {
  training.model().set_scalar(kRate, rate);
  if (verbose) {
    train::print_message(fmt::format("Epoch {}: setting the learning rate to {:g}",
                                     training.epoch() + 1, rate * training.rate_factor()));
  }
}

void check_rate_can_be_set(Training& training, std::string_view owner) {
  try {
    training.model().set_scalar(kRate, training.model().scalar(kRate));
  } catch (const InputError& error) {
    reject("{}: {}", owner, error.what());
  }
}

class PlateauReducer : public Callback {
 public:
  explicit PlateauReducer(const ReduceLROnPlateauOptions& options)
      : options_(options), monitor_(kPlateau, options.monitor, options.mode, options.min_delta) {}

  void check(Training& training) override {
    check_rate_can_be_set(training, kPlateau);
    monitor_.bind(training.epoch_log_names());
  }

  std::vector<std::string> added_logs() const override { return {kRate}; }

  void on_train_begin(Training& /*training*/) override { state_ = {}; }

  void on_epoch_end(Training& training, Epoch& epoch) override {
    const double rate = training.model().scalar(kRate);
    epoch.logs[kRate] = rate * training.rate_factor();
    const double value = monitor_.read(epoch.logs);
    if (state_.cooldown > 0) {
      --state_.cooldown;
      state_.wait = 0;
    }
    if (monitor_.beats(value, state_.best)) {
      state_.best = value;
      state_.wait = 0;
      return;
    }
    if (training.is_warming_up() || state_.cooldown > 0 || ++state_.wait < options_.patience)
      return;
    const double least = options_.min_lr / training.rate_factor();
    // The rate is a float32, so one that was set to min_lr may be a little above it.
    if (static_cast<float>(rate) <= static_cast<float>(least)) return;
    set_rate(training, std::max(rate * options_.factor, least), options_.verbose);
    state_.cooldown = options_.cooldown;
    state_.wait = 0;
  }

  CallbackState save_state() const override {
    return {Config::Map{{"best", train::save_best(state_.best)},
                        {"wait", state_.wait},
                        {"cooldown", state_.cooldown}}};
  }

  void load_state(Training& /*training*/, const CallbackState& saved) override {
    state_ = {train::load_best(saved.values.at("best")), saved.values.at("wait").as_int(),
              saved.values.at("cooldown").as_int()};
  }

 private:
  struct State {
    std::optional<double> best;
    int64_t wait = 0;
    int64_t cooldown = 0;
  };

  ReduceLROnPlateauOptions options_;
  train::Monitor monitor_;
  State state_;
};

class Scheduler : public Callback {
 public:
  explicit Scheduler(LearningRateSchedulerOptions options) : options_(std::move(options)) {}

  void check(Training& training) override {
    check_rate_can_be_set(training, "LearningRateScheduler");
  }
  std::vector<std::string> added_logs() const override { return {kRate}; }

  void on_epoch_begin(Training& training) override {
    const double rate = options_.schedule(training.epoch(), training.model().scalar(kRate));
    if (!std::isfinite(rate) || rate < 0) {
      fail("LearningRateScheduler: the rate for epoch {} must be finite and at least 0, got {}",
           training.epoch() + 1, rate);
    }
    set_rate(training, rate, options_.verbose);
  }

  void on_epoch_end(Training& training, Epoch& epoch) override {
    epoch.logs[kRate] = training.model().scalar(kRate) * training.rate_factor();
  }

 private:
  LearningRateSchedulerOptions options_;
};

}  // namespace

CallbackPtr ReduceLROnPlateau(const ReduceLROnPlateauOptions& options) {
  if (!(options.factor >= 0 && options.factor < 1)) {
    reject("{}: factor must be at least 0 and below 1, got {}", kPlateau, options.factor);
  }
  train::check_not_negative(kPlateau, "patience", options.patience);
  train::check_not_negative(kPlateau, "cooldown", options.cooldown);
  train::check_not_negative(kPlateau, "min_lr", options.min_lr);
  return std::make_shared<PlateauReducer>(options);
}

CallbackPtr LearningRateScheduler(const LearningRateSchedulerOptions& options) {
  if (!options.schedule) reject("LearningRateScheduler: the schedule is missing");
  return std::make_shared<Scheduler>(options);
}

}  // namespace tahr
