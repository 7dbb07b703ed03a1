#include <gmock/gmock.h>
#include <tahr/formats/keras.h>
#include <tahr/train/callbacks.h>
#include <unistd.h>

#include <filesystem>

#include "storage/files/file.h"
#include "storage/text/json.h"
#include "support/errors.h"
#include "train/checkpoints/checkpoint_files.h"
#include "train/engine/stop_request.h"
#include "train/fixtures.h"

namespace tahr::test {
namespace {

namespace fs = std::filesystem;

class Resume : public testing::Test {
 protected:
  struct Outcome {
    std::vector<float> weights;
    std::vector<double> rates;  // Of each step.
    std::vector<double> losses;
    std::string log;
    std::vector<float> best;

    bool operator==(const Outcome&) const = default;
  };

  void TearDown() override {
    fs::remove_all(folder_);
    train::clear_stop_request();  // One that came in a run's last step is still pending.
  }

  FitOptions options(const std::string& strategy, int64_t patience = 9) const {
    return {
        .epochs = 5,
        .batch_size = 16,
        .validation_data = labelled_rows(20, 7),
        .callbacks = {ReduceLROnPlateau({.factor = 0.5, .patience = 1, .min_delta = 10}),
                      EarlyStopping(
                          {.min_delta = 0.05, .patience = patience, .restore_best_weights = true}),
                      ModelCheckpoint({.filepath = folder_ / "best.keras", .save_best_only = true}),
                      CSVLogger({.filename = folder_ / "log.csv"})},
        .distribute = {.strategy = strategy,
                       .replicas = 3,
                       .scale_learning_rate = true,
                       .warmup_epochs = 2},
        .checkpoints = {.folder = folder_ / "checkpoints", .resume = true}};
  }

  Model model() const { return classifier(optimizer_, 0.2); }

  // Starts anew after every `stride` steps, with a new model and new callbacks.
  Outcome run(const std::function<FitOptions()>& make_options, int64_t stride) {
    fs::remove_all(folder_);
    Outcome outcome;
    auto hooks = std::make_shared<Hooks>();
    hooks->batch_end = [&](Training& training) {
      outcome.rates.push_back(training.model().scalar("learning_rate") * training.rate_factor());
      if (training.steps() % stride == 0) request_stop();
    };
    for (History history{.interrupted = true}; history.interrupted;) {
      Model trained = model();
      FitOptions chosen = make_options();
      chosen.callbacks.push_back(hooks);
      history = quiet_fit(trained, data_, chosen);
      outcome.weights = weights_of(trained);
      outcome.losses = history["loss"];
    }
    outcome.log = storage::read_file(folder_ / "log.csv");
    outcome.best = weights_of(load_model(folder_ / "best.keras"));
    return outcome;
  }

  Config optimizer_ = SGD({.learning_rate = 0.25, .momentum = 0.5});
  const Dataset data_ = labelled_rows(40);
  const fs::path folder_ = fs::temp_directory_path() / ("tahr-resume-" + std::to_string(getpid()));
};

TEST_F(Resume, AfterEveryStepGivesTheUnbrokenRunsBits) {
  for (const char* strategy : {"sync", "sma", "adaptive"}) {
    for (const int64_t patience : {1, 9}) {
      const auto make = [&] { return options(strategy, patience); };
      const Outcome unbroken = run(make, 1000);
      EXPECT_EQ(unbroken.losses.size() < 5, patience == 1);
      EXPECT_TRUE(run(make, 1) == unbroken) << strategy << " " << patience;
    }
  }
}

TEST_F(Resume, KeepsMovingAveragesAndHalfAccumulatedGradients) {
  const EmaOptions ema{.momentum = 0.8, .overwrite_frequency = 3};
  const Config::List optimizers = {Adafactor({.ema = ema, .gradient_accumulation_steps = 2}),
                                   Muon({.ema = ema, .gradient_accumulation_steps = 4})};
  for (const char* strategy : {"sync", "sma"}) {
    for (const Config& optimizer : optimizers) {
      optimizer_ = optimizer;
      const auto make = [&] { return options(strategy); };
      const Outcome unbroken = run(make, 1000);
      EXPECT_TRUE(run(make, 1) == unbroken) << strategy << " " << to_string(optimizer);
    }
  }
}

TEST_F(Resume, ALongerRunGoesOnFromTheWeightsThatTheAveragesReplaced) {
  optimizer_ = SGD({.learning_rate = 0.25, .ema = EmaOptions{.momentum = 0.8}});
  const auto train = [&](int64_t epochs) {
    Model trained = model();
    FitOptions chosen = options("sync");
    chosen.epochs = epochs;
    chosen.callbacks.clear();
    quiet_fit(trained, data_, chosen);
    return weights_of(trained);
  };
  const std::vector<float> unbroken = train(3);
  fs::remove_all(folder_);
  const std::vector<float> first = train(2);
  EXPECT_EQ(train(2), first);
  EXPECT_EQ(train(3), unbroken);
  optimizer_ = SGD({.learning_rate = 0.25});
  EXPECT_REJECTED(train(4), "use_ema was true");
}

TEST_F(Resume, TheRateIsBaseTimesWarmUpTimesPlateauAndPatienceStartsAfterWarmUp) {
  const std::vector<double> rates = run([&] { return options("sync"); }, 4).rates;
  ASSERT_EQ(rates.size(), 15);
  for (int step = 0; step < 15; ++step) {
    const double warm_up = step < 6 ? (1 + 2 * (step + 1) / 6.0) / 3 : 1;
    const double plateau = step < 9 ? 1 : step < 12 ? 0.5 : 0.25;
    EXPECT_NEAR(rates[step], 0.25 * 3 * warm_up * plateau, 1e-12) << step;
  }
}

TEST_F(Resume, ALongerRunGoesOnWithinTheEpochThatMaxStepsCut) {
  const auto train = [&](int64_t steps) {
    Model trained = model();
    FitOptions chosen = options("sma");
    chosen.max_steps = steps;
    const std::vector<double> losses = quiet_fit(trained, data_, chosen)["loss"];
    return std::tuple(weights_of(trained), losses, storage::read_file(folder_ / "log.csv"));
  };
  const auto unbroken = train(11);
  fs::remove_all(folder_);
  const auto first = train(4);
  EXPECT_EQ(train(4), first);
  EXPECT_EQ(train(11), unbroken);
}

TEST_F(Resume, RefusesChangedMathsByName) {
  run([&] { return options("sync"); }, 1000);
  const auto resume = [&](const std::function<void(FitOptions&)>& change,
                          std::optional<Model> given = {}, const Dataset& data = {}) {
    Model trained = given ? *given : model();
    FitOptions chosen = options("sync");
    change(chosen);
    quiet_fit(trained, data ? data : data_, chosen);
  };
  const auto same = [](FitOptions&) {};
  EXPECT_REJECTED(resume([](FitOptions& o) { o.batch_size = 8; }),
                  "batch_size was 16, and is now 8");
  EXPECT_REJECTED(resume([](FitOptions& o) { o.seed = 1; }), "seed");
  EXPECT_REJECTED(resume([](FitOptions& o) { o.distribute.replicas = 2; }), "distribute.replicas");
  EXPECT_REJECTED(resume([](FitOptions& o) { o.distribute.warmup_epochs = 0; }), "warmup_epochs");
  EXPECT_REJECTED(resume([](FitOptions& o) { o.callbacks.pop_back(); }), "callbacks");
  EXPECT_REJECTED(resume([](FitOptions& o) { o.checkpoints.resume = false; }), "another run's");
  EXPECT_REJECTED(resume(same, classifier(SGD({.learning_rate = 0.5, .momentum = 0.5}), 0.2)),
                  "optimizer.learning_rate");
  EXPECT_REJECTED(resume(same, classifier(SGD({.learning_rate = 0.25, .momentum = 0.5}), 0.3)),
                  "rate was 0.2");
  EXPECT_REJECTED(resume(same, model(), labelled_rows(40, 2)), "data.checksum");
  EXPECT_NO_THROW(resume([](FitOptions& o) {
    o.distribute.replicas.reset();
    o.threads = 1;
    o.epochs = 6;
  }));
}

TEST_F(Resume, PassesOverAnyDamageForTheCheckpointBefore) {
  const auto write = [&](int64_t step) {
    return train::write_checkpoint(folder_, step, {step, {Tensor::of<float>({3}, {1, 2, 3})}}, 2);
  };
  const fs::path oldest = write(1);
  write(2);
  const fs::path newest = write(10);
  EXPECT_FALSE(fs::exists(oldest));
  EXPECT_EQ(train::read_newest_checkpoint(folder_)->header, 10);

  const std::string whole = storage::read_file(newest);
  RandomStream random(3);
  for (int trial = 0; trial < 40; ++trial) {
    std::string bytes = whole;
    const int64_t at = random.below(std::ssize(bytes));
    trial % 2 == 0 ? bytes.resize(at) : void(bytes[at] ^= static_cast<char>(1 << random.below(8)));
    storage::write_file(newest, bytes);
    testing::internal::CaptureStderr();
    EXPECT_EQ(train::read_newest_checkpoint(folder_)->header, 2);
    EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("is damaged"));
  }
}

TEST_F(Resume, ReadsAHistoryBeyondTheLimitsOfOtherJson) {
  const Config header = std::string(storage::kLargestJson, 'x');
  train::write_checkpoint(folder_, 1, {header}, 1);
  EXPECT_TRUE(train::read_newest_checkpoint(folder_)->header == header);
  train::write_checkpoint(folder_, 2, {Config::List(storage::kMostJsonValues, 0)}, 1);
  EXPECT_EQ(train::read_newest_checkpoint(folder_)->header.as_list().size(),
            storage::kMostJsonValues);
}

}  // namespace
}  // namespace tahr::test
