#include <fmt/core.h>
#include <tahr/train/callbacks.h>

#include "train/callbacks/monitor.h"
#include "train/reporting/progress.h"

namespace tahr {
namespace {

constexpr const char* kName = "EarlyStopping";

class Stopper : public Callback {
 public:
  explicit Stopper(const EarlyStoppingOptions& options)
      : options_(options), monitor_(kName, options.monitor, options.mode, options.min_delta) {}

  void check(Training& training) override { monitor_.bind(training.epoch_log_names()); }

  void on_train_begin(Training& /*training*/) override { state_ = {}; }

  void on_epoch_end(Training& training, Epoch& epoch) override {
    if (epoch.index < options_.start_from_epoch) return;
    const double value = monitor_.read(epoch.logs);
    ++state_.wait;
    if (monitor_.beats(value, state_.best)) {
      state_.best = value;
      state_.best_epoch = epoch.index;
      if (options_.restore_best_weights) state_.best_weights = training.model().get_weights();
      if (monitor_.beats(value, options_.baseline)) state_.wait = 0;
    } else if (state_.wait >= options_.patience) {
      state_.stopped_epoch = epoch.index;
      training.stop();
    }
  }

  void on_train_end(Training& training) override {
    if (state_.stopped_epoch && options_.verbose) {
      train::print_message(fmt::format("Epoch {}: early stopping", *state_.stopped_epoch + 1));
    }
    if (!state_.best_weights.empty()) {
      if (options_.verbose) {
        train::print_message(
            fmt::format("Restoring the weights of epoch {}", state_.best_epoch + 1));
      }
      training.model().set_weights(state_.best_weights);
    }
    state_ = {};
  }

  CallbackState save_state() const override {
    return {Config::Map{{"wait", state_.wait},
                        {"best", train::save_best(state_.best)},
                        {"best_epoch", state_.best_epoch},
                        {"stopped_epoch", state_.stopped_epoch.value_or(-1)}},
            state_.best_weights};
  }

  void load_state(Training& /*training*/, const CallbackState& saved) override {
    const int64_t stopped_epoch = saved.values.at("stopped_epoch").as_int();
    state_ = {.wait = saved.values.at("wait").as_int(),
              .best = train::load_best(saved.values.at("best")),
              .best_epoch = saved.values.at("best_epoch").as_int(),
              .best_weights = saved.tensors};
    if (stopped_epoch >= 0) state_.stopped_epoch = stopped_epoch;
  }

 private:
  struct State {
    int64_t wait = 0;
    std::optional<double> best;
    int64_t best_epoch = 0;
    std::vector<Tensor> best_weights;
    std::optional<int64_t> stopped_epoch;
  };

  EarlyStoppingOptions options_;
  train::Monitor monitor_;
  State state_;
};

}  // namespace

CallbackPtr EarlyStopping(const EarlyStoppingOptions& options) {
  train::check_not_negative(kName, "patience", options.patience);
  train::check_not_negative(kName, "start_from_epoch", options.start_from_epoch);
  return std::make_shared<Stopper>(options);
}

}  // namespace tahr
