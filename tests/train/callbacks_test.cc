#include <gmock/gmock.h>
#include <tahr/train/callbacks.h>

#include "nn/model/compile.h"
#include "support/errors.h"
#include "train/fixtures.h"

// The files that callbacks write are compared with Keras's in tests/cli.

namespace tahr::test {
namespace {

using testing::ElementsAre;

// Logs the given values as "score", one for each epoch.
class Script : public Callback {
 public:
  explicit Script(std::vector<double> scores) : scores_(std::move(scores)) {}

  std::vector<std::string> added_logs() const override { return {"score"}; }
  void on_epoch_end(Training& /*training*/, Epoch& epoch) override {
    epoch.logs["score"] = scores_.at(epoch.index);
  }

 private:
  std::vector<double> scores_;
};

History run(const std::vector<double>& scores, const CallbackPtr& callback,
            Model model = classifier()) {
  return quiet_fit(
      model, labelled_rows(8),
      {.epochs = scores.size(), .callbacks = {std::make_shared<Script>(scores), callback}});
}

size_t epochs_run(const std::vector<double>& scores, EarlyStoppingOptions options) {
  options.monitor = "score";
  if (options.mode == "auto") options.mode = "min";
  return run(scores, EarlyStopping(options)).epochs.size();
}

TEST(EarlyStopping, WaitsAsKerasDoes) {
  EXPECT_EQ(epochs_run({3, 2, 2, 1}, {}), 3);
  EXPECT_EQ(epochs_run({3, 4, 2, 4, 4, 1}, {.patience = 2}), 5);
  EXPECT_EQ(epochs_run({3, 2.75, 2.5, 1}, {.min_delta = 0.5, .patience = 2}), 3);
  EXPECT_EQ(epochs_run({1, 2, 1, 3}, {.mode = "max"}), 3);
  EXPECT_EQ(epochs_run({1, 5, 4, 3, 3, 2}, {.start_from_epoch = 2}), 5);
  EXPECT_EQ(epochs_run({5, 4, 3, 3, 3, 3}, {.patience = 3, .baseline = 1}), 4);
}

TEST(EarlyStopping, RestoresTheBestEpochEvenWithoutStopping) {
  Model best = classifier();
  quiet_fit(best, labelled_rows(8), {.epochs = 2});
  const Model model = classifier();
  run({3, 1, 2, 2},
      EarlyStopping(
          {.monitor = "score", .patience = 9, .mode = "min", .restore_best_weights = true}),
      model);
  EXPECT_EQ(weights_of(model), weights_of(best));
}

TEST(EarlyStopping, StartsAfreshAtEachFit) {
  const CallbackPtr callback = EarlyStopping({.monitor = "score", .mode = "min"});
  run({1, 2}, callback);
  EXPECT_EQ(run({9, 8, 7}, callback).epochs.size(), 3);
}

TEST(ReduceLROnPlateau, CoolsDownAndKeepsToItsFloor) {
  const History history =
      run(std::vector<double>(9, 1.0), ReduceLROnPlateau({.monitor = "score",
                                                          .factor = 0.5,
                                                          .patience = 1,
                                                          .mode = "min",
                                                          .cooldown = 2,
                                                          .min_lr = 3.0 / 128}));
  EXPECT_THAT(history["learning_rate"], ElementsAre(0.125, 0.125, 0.0625, 0.0625, 0.03125, 0.03125,
                                                    3.0 / 128, 3.0 / 128, 3.0 / 128));
}

TEST(LearningRateScheduler, SetsTheRateBeforeEachEpoch) {
  const auto halve_later = [](int64_t epoch, double rate) { return epoch < 2 ? rate : rate / 2; };
  const History history = run({0, 0, 0, 0}, LearningRateScheduler({halve_later}));
  EXPECT_THAT(history["learning_rate"], ElementsAre(0.125, 0.125, 0.0625, 0.03125));
  EXPECT_EQ(history.epochs[2].learning_rate, 0.0625);
  EXPECT_THROW(run({0}, LearningRateScheduler({[](int64_t, double) { return -1.0; }})), Error);
}

TEST(Callbacks, AreCheckedBeforeTheFirstStep) {
  const Model model = classifier();
  const auto start = [&](const CallbackPtr& callback) { run({0}, callback, model); };
  EXPECT_REJECTED(start(EarlyStopping()), "needs validation data");
  EXPECT_REJECTED(start(EarlyStopping({.monitor = "acuracy"})), "did you mean 'accuracy'?");
  EXPECT_REJECTED(start(ReduceLROnPlateau({.monitor = "score"})), "set mode");
  EXPECT_REJECTED(start(EarlyStopping({.mode = "most"})), "mode must be");
  EXPECT_REJECTED(start(ModelCheckpoint({.filepath = "{epohc}.keras"})), "did you mean 'epoch'?");
  EXPECT_REJECTED(start(ModelCheckpoint({.filepath = "{loss:d}.keras"})), "cannot format");
  EXPECT_REJECTED(start(ModelCheckpoint({.filepath = "{epoch:99999d}.keras"})), "too large");
  EXPECT_REJECTED(start(ModelCheckpoint({.filepath = "{epoch.keras"})), "unmatched");
  EXPECT_REJECTED(start(ModelCheckpoint({.filepath = "m.keras", .save_weights_only = true})),
                  ".weights.h5");
  EXPECT_REJECTED(start(CSVLogger({.filename = "log.csv", .separator = "::"})), "one character");
  EXPECT_EQ(nn::iterations(model), 0);
  EXPECT_NO_THROW(start(EarlyStopping({.monitor = "acc"})));
}

}  // namespace
}  // namespace tahr::test
