#include <gmock/gmock.h>
#include <tahr/nn/losses.h>
#include <tahr/train/predictions.h>

#include <cmath>

#include "nn/model/compile.h"
#include "support/errors.h"
#include "train/fixtures.h"
#include "train/reporting/csv.h"
#include "train/reporting/progress.h"

namespace tahr::test {
namespace {

using testing::ElementsAre;

std::vector<int64_t> samples(const History& history) {
  std::vector<int64_t> counts;
  counts.reserve(history.epochs.size());
  for (const Epoch& epoch : history.epochs) counts.push_back(epoch.samples);
  return counts;
}

std::vector<float> trained(const FitOptions& options, double dropout = 0) {
  Model model = classifier(Adam(), dropout);
  quiet_fit(model, labelled_rows(50), options);
  return weights_of(model);
}

TEST(Fit, Learns) {
  Model model = classifier(Adam({.learning_rate = 0.05}));
  const History history = quiet_fit(model, labelled_rows(300), {.epochs = 10});
  EXPECT_LT(history["loss"].back(), history["loss"].front() / 2);
  EXPECT_GT(evaluate(model, labelled_rows(200, 2)).at("accuracy"), 0.9);
}

TEST(Fit, AShortLastBatchWeighsWhatItHolds) {
  Model model = classifier(SGD({.learning_rate = 0}));
  const Dataset data = labelled_rows(33);
  const History history = quiet_fit(model, data, {.batch_size = 16});
  EXPECT_THAT(samples(history), ElementsAre(33));
  EXPECT_EQ(nn::iterations(model), 3);
  EXPECT_NEAR(history["loss"][0], evaluate(model, data, {.batch_size = 33}).at("loss"), 1e-6);
}

TEST(Fit, ABatchLargerThanTheDataCostsNothing) {
  EXPECT_EQ(trained({.batch_size = INT64_MAX}), trained({.batch_size = 50}));
}

TEST(Fit, CountsEpochsAndSteps) {
  const auto run = [](const FitOptions& options) {
    Model model = classifier();
    return quiet_fit(model, labelled_rows(50), options);
  };
  EXPECT_THAT(samples(run({.batch_size = 20, .max_steps = 7})), ElementsAre(50, 50, 20));
  EXPECT_THAT(samples(run({.epochs = 1, .batch_size = 20, .max_steps = 7})), ElementsAre(50));
  EXPECT_THAT(samples(run({.epochs = 9, .batch_size = 20, .max_steps = 3})), ElementsAre(50));
  EXPECT_THAT(samples(run({.epochs = 3, .batch_size = 20, .steps_per_epoch = 2})),
              ElementsAre(40, 30, 30));
  EXPECT_THAT(samples(run({.epochs = 0})), ElementsAre());
  EXPECT_THAT(samples(run({.max_steps = 0})), ElementsAre());
  const History late = run({.epochs = 4, .initial_epoch = 3});
  ASSERT_EQ(late.epochs.size(), 1);
  EXPECT_EQ(late.epochs[0].index, 3);
}

TEST(Fit, NeverTrainsOnValidationRows) {
  const Dataset data = labelled_rows(50);
  Model split = classifier();
  Model head = classifier();
  const History history = quiet_fit(split, data, {.epochs = 2, .validation_split = 0.2});
  quiet_fit(head, data.slice(0, 40), {.epochs = 2});
  EXPECT_EQ(weights_of(split), weights_of(head));
  EXPECT_EQ(history["val_loss"].back(), evaluate(head, data.slice(40, 50)).at("loss"));
}

TEST(Fit, TwoCallsEqualOneOfTheirLength) {
  Model model = classifier(Adam(), 0.5);
  for (int call = 0; call < 2; ++call)
    quiet_fit(model, labelled_rows(50), {.epochs = 2, .batch_size = 8});
  EXPECT_EQ(weights_of(model), trained({.epochs = 4, .batch_size = 8}, 0.5));
}

TEST(Fit, EachCallDrawsNewMasks) {
  Model model = classifier(SGD({.learning_rate = 0}), 0.5);
  const auto loss = [&] { return quiet_fit(model, labelled_rows(50), {.shuffle = false})["loss"]; };
  EXPECT_NE(loss(), loss());
}

TEST(Fit, TheSeedDecidesTheOrder) {
  EXPECT_EQ(trained({.seed = 3}), trained({.seed = 3}));
  EXPECT_NE(trained({.seed = 3}), trained({.seed = 4}));
  EXPECT_EQ(trained({.shuffle = false, .seed = 3}), trained({.shuffle = false, .seed = 4}));
}

TEST(Fit, ACallbackStopsInMidEpoch) {
  const auto hooks = std::make_shared<Hooks>();
  hooks->batch_end = [](Training& training) {
    if (training.steps() == 7) training.stop();
  };
  Model model = classifier();
  const History history =
      quiet_fit(model, labelled_rows(50), {.epochs = 9, .batch_size = 10, .callbacks = {hooks}});
  EXPECT_THAT(samples(history), ElementsAre(50, 20));
}

TEST(Fit, ACallbackSetsScalarsBetweenSteps) {
  const auto hooks = std::make_shared<Hooks>();
  std::vector<float> after_one_step;
  hooks->batch_end = [&](Training& training) {
    if (training.steps() > 1) return;
    after_one_step = weights_of(training.model());
    training.model().set_scalar("learning_rate", 0);
    training.model().set_scalar("momentum", 0);
  };
  Model model = classifier(SGD({.momentum = 0.9}));
  const std::vector<float> start = weights_of(model);
  quiet_fit(model, labelled_rows(50), {.batch_size = 10, .callbacks = {hooks}});
  EXPECT_NE(after_one_step, start);
  EXPECT_EQ(weights_of(model), after_one_step);
}

TEST(Fit, ACallbacksExceptionComesBackAsItself) {
  const auto hooks = std::make_shared<Hooks>();
  hooks->epoch_end = [](Training&) { throw std::logic_error("mine"); };
  EXPECT_THROW(trained({.callbacks = {hooks}}), std::logic_error);
}

TEST(Fit, ALossThatIsNotFiniteFailsTheRun) {
  Model model = sequential(Input({4}), Dense({.units = 1}));
  model.compile({.optimizer = SGD({.learning_rate = 1e6}), .loss = "mse"});
  try {
    const std::string rejection =
        rejection_of([&] { quiet_fit(model, labelled_rows(50), {.epochs = 50}); });
    FAIL() << rejection;
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), testing::HasSubstr("the loss became"));
  }
}

TEST(Fit, AFailedRunGivesATableBackTheRowsThatItChanged) {
  // Without a callback's assignment, no copy of the whole table is made.
  for (const int64_t assigned_at : {0, 7}) {
    Model model = with_large_table(SGD({.learning_rate = 0.05}));
    std::vector<std::vector<float>> after = {weights_of(model)};
    const auto hooks = std::make_shared<Hooks>();
    hooks->batch_end = [&](Training&) {
      after.push_back(weights_of(model));
      if (std::ssize(after) == assigned_at) model.set_weights(model.get_weights());
      if (after.size() == 7) model.set_scalar("learning_rate", 1e30);
    };
    try {
      quiet_fit(model, token_rows(200), {.batch_size = 4, .callbacks = {hooks}});
      FAIL();
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("keeps its weights from after step 5 "));
    }
    EXPECT_EQ(weights_of(model), after.at(5));
  }
}

TEST(Fit, RefusesBadInputBeforeAnyStep) {
  Model model = classifier();
  const Dataset data = labelled_rows(4);
  const Dataset bad_label(data.x(), Tensor::of<int32_t>({4}, {0, 1, 3, 2}));
  EXPECT_REJECTED(fit(model, bad_label), "row 2");
  EXPECT_REJECTED(fit(model, data, {.validation_data = bad_label}), "row 2");
  EXPECT_REJECTED(fit(model, Dataset(data.x())), "no labels");
  EXPECT_REJECTED(fit(model, Dataset()), "empty");
  EXPECT_REJECTED(fit(model, data, {.batch_size = 0}), "batch_size");
  EXPECT_REJECTED(fit(model, data, {.validation_split = 0.5, .validation_data = data}), "not both");
  EXPECT_REJECTED(fit(model, data, {.threads = -1}), "threads");
  EXPECT_EQ(nn::iterations(model), 0);
}

TEST(Predict, KeepsTheRowsInOrderAtAnyBatchSize) {
  const Model model = classifier(SGD(), 0.5);
  const Dataset data = labelled_rows(23);
  const Tensor whole = predict(model, Dataset(data.x()), {.batch_size = 23})[0];
  const Tensor parts = predict(model, data, {.batch_size = 5})[0];
  ASSERT_EQ(parts.shape(), (Shape{23, 3}));
  double loss = 0;
  for (int64_t row = 0; row < 23; ++row) {
    const int64_t at = row * 3 + data.y().values<int32_t>()[row];
    EXPECT_NEAR(parts.values<float>()[at], whole.values<float>()[at], 1e-6);
    loss -= std::log(parts.values<float>()[at]) / 23;
  }
  EXPECT_NEAR(evaluate(model, data).at("loss"), loss, 1e-5);
}

TEST(Predictions, ClassNamesStayText) {
  Model model = classifier();
  model.set_preprocessing(Config::Map{{"class_names", Config::List{"=1+1", "a,\"b\"", "c"}}});
  std::string text;
  write_predictions(model, {Tensor::of<float>({2, 3}, {1, 0, 0, 0.25, 0.75, 0})},
                    [&](std::string_view piece) { text += piece; });
  EXPECT_EQ(text, "row,class,y_0,y_1,y_2\n0,'=1+1,1,0,0\n1,\"a,\"\"b\"\"\",0.25,0.75,0\n");
  EXPECT_EQ(train::csv_text(" @x"), "' @x");
}

TEST(Predictions, OnlyAClassifierHasClasses) {
  const std::vector<Tensor> scores = {Tensor::of<float>({3, 1}, {-1, 0.25, 0.75})};
  Model linear = sequential(Input({4}), Dense({.units = 1}));
  EXPECT_THAT(predicted_classes(linear, scores), ElementsAre());
  linear.compile({.loss = BinaryCrossentropy({.from_logits = true})});
  EXPECT_THAT(predicted_classes(linear, scores), ElementsAre("0", "1", "1"));
  const Model sigmoid = sequential(Input({4}), Dense({.units = 1, .activation = "sigmoid"}));
  EXPECT_THAT(predicted_classes(sigmoid, scores), ElementsAre("0", "0", "1"));
}

TEST(Progress, ChoosesTheUnitThatFits) {
  for (const auto& [seconds, text] :
       std::vector<std::pair<double, std::string>>{{85e-6, "85us"},
                                                   {999.7e-6, "1.0ms"},
                                                   {0.0123, "12ms"},
                                                   {0.9999, "1.0s"},
                                                   {42.4, "42s"},
                                                   {59.7, "1m00s"},
                                                   {187, "3m07s"},
                                                   {7500, "2h05m"}}) {
    EXPECT_EQ(train::format_duration(seconds), text);
  }
}

}  // namespace
}  // namespace tahr::test
