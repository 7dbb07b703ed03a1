#include <gmock/gmock.h>

#include <cmath>

#include "core/switches.h"
#include "support/errors.h"
#include "train/fixtures.h"

namespace tahr::test {
namespace {

using testing::FloatNear;
using testing::Pointwise;

Model normalizing(bool synchronized) {
  Model model = sequential(Input({4}), Dense({.units = 5, .use_bias = false}),
                           BatchNormalization({.momentum = 0.5, .synchronized = synchronized}),
                           Dense({.units = 3, .activation = "softmax"}));
  model.compile(
      {.optimizer = SGD({.learning_rate = 0.1}), .loss = "sparse_categorical_crossentropy"});
  return model;
}

std::vector<float> trained(Model model, const Dataset& data, const FitOptions& options) {
  quiet_fit(model, data, options);
  return weights_of(model);
}

TEST(Sync, LearnsFromTheMeanOverTheWholeBatchHoweverUnevenlyItDivides) {
  const Dataset data = labelled_rows(31);
  const auto run = [&](int64_t replicas) {
    Model model = sequential(Input({4}),
                             Dense({.units = 8, .activation = "tanh", .kernel_regularizer = "l2"}),
                             Dropout({.rate = 0.3}), Dense({.units = 3, .activation = "softmax"}));
    model.compile({.optimizer = SGD({.learning_rate = 0.2, .momentum = 0.5}),
                   .loss = "sparse_categorical_crossentropy"});
    const History history = quiet_fit(
        model, data, {.epochs = 2, .batch_size = 7, .distribute = {.replicas = replicas}});
    EXPECT_EQ(history.epochs[1].samples, 31);
    std::vector<float> all = weights_of(model);
    all.push_back(history["loss"][1]);
    return all;
  };
  for (const int64_t replicas : {2, 3, 5, 9})
    EXPECT_THAT(run(replicas), Pointwise(FloatNear(2e-6), run(1)));
}

TEST(Sync, AnEmptyShareLeavesTheStatisticsAlone) {
  const Dataset data = labelled_rows(65);
  const FitOptions options{.batch_size = 64, .shuffle = false, .distribute = {.replicas = 4}};
  Model whole = normalizing(false);
  EXPECT_TRUE(std::isfinite(quiet_fit(whole, data, options)["loss"][0]));

  // The last row alone, on one replica, has the same effect.
  Model parted = normalizing(false);
  quiet_fit(parted, data.slice(0, 64), options);
  EXPECT_THAT(trained(parted, data.slice(64, 65), {}),
              Pointwise(FloatNear(1e-6), weights_of(whole)));
}

TEST(Sync, SynchronizedNormalizationEqualsOneReplica) {
  const Dataset data = labelled_rows(27);  // The last batch leaves a replica without rows.
  const auto run = [&](bool synchronized, int64_t replicas) {
    return trained(normalizing(synchronized), data,
                   {.epochs = 2, .batch_size = 8, .distribute = {.replicas = replicas}});
  };
  EXPECT_THAT(run(true, 4), Pointwise(FloatNear(5e-6), run(false, 1)));
  EXPECT_THAT(run(false, 4), testing::Not(Pointwise(FloatNear(1e-2), run(false, 1))));
}

TEST(Sync, ClipsTheMeanAndNotEachReplica) {
  // At a weight of 0, the two rows' gradients are +10 and -8.
  const Dataset data(Tensor::of<float>({2, 1}, {1, 1}), Tensor::of<float>({2, 1}, {-5, 4}));
  for (const char* option : {"clipvalue", "clipnorm", "global_clipnorm"}) {
    Model model = sequential(Input({1}),
                             Dense({.units = 1, .use_bias = false, .kernel_initializer = "zeros"}));
    const Config settings = Config::Map{{"learning_rate", 1}, {option, 1}};
    model.compile({.optimizer = Config::Map{{"SGD", settings}}, .loss = "mse"});
    EXPECT_EQ(trained(model, data, {.batch_size = 2, .distribute = {.replicas = 2}})[0], -1)
        << option;
  }
}

TEST(Sync, ATablesSparseGradientsAddUpToTheDenseOne) {
  const Dataset data = token_rows(38);  // The last batch leaves replicas without rows.
  const auto settings = [](const char* name, const char* option, double value) -> Config {
    return Config::Map{{name, Config::Map{{"learning_rate", 0.05}, {option, value}}}};
  };
  const std::vector<std::pair<Config, Config>> cases = {
      {settings("Adagrad", "clipnorm", 0.1), {}},
      {settings("SGD", "global_clipnorm", 0.1), {}},
      {settings("SGD", "momentum", 0.9), {}},
      {settings("Adagrad", "weight_decay", 0.1), {}},
      {settings("Adagrad", "clipvalue", 0.1), "l2"}};
  for (const auto& [optimizer, regularizer] : cases) {
    std::optional<ScopedDisable> dense("sparse-rows");
    const std::vector<float> expected =
        trained(with_large_table(optimizer, regularizer), data, {.epochs = 2, .batch_size = 12});
    dense.reset();
    for (const auto& [replicas, batches] : {std::pair{1, 1}, {2, 1}, {7, 1}, {3, 2}}) {
      const FitOptions options{.epochs = 2,
                               .batch_size = 12 / batches,
                               .distribute = {.replicas = replicas, .accumulate = batches}};
      EXPECT_THAT(trained(with_large_table(optimizer, regularizer), data, options),
                  Pointwise(FloatNear(2e-6), expected));
    }
  }
}

TEST(Sync, AccumulatingEqualsALargerBatch) {
  const Dataset data = labelled_rows(53);
  const std::vector<float> large =
      trained(classifier(Adam(), 0.2), data, {.epochs = 2, .batch_size = 24});
  for (const int64_t replicas : {1, 3, 7}) {
    const FitOptions options{
        .epochs = 2, .batch_size = 8, .distribute = {.replicas = replicas, .accumulate = 3}};
    EXPECT_THAT(trained(classifier(Adam(), 0.2), data, options), Pointwise(FloatNear(2e-6), large));
  }
}

TEST(Sync, CompressionOnlyRounds) {
  const auto run = [](const char* compression) {
    return trained(classifier(), labelled_rows(64),
                   {.distribute = {.replicas = 3, .compression = compression}});
  };
  EXPECT_NE(run("float16"), run("none"));
  EXPECT_THAT(run("float16"), Pointwise(FloatNear(1e-4), run("none")));
}

TEST(Strategies, GiveTheSameBitsOnAnyThreadsAndPrefetch) {
  for (const char* name : {"sync", "sma", "adaptive"}) {
    const auto run = [&](int threads, int64_t prefetch) {
      return trained(normalizing(true), labelled_rows(70),
                     {.epochs = 2,
                      .threads = threads,
                      .distribute = {.strategy = name, .replicas = 3},
                      .prefetch = prefetch});
    };
    EXPECT_EQ(run(1, 0), run(3, 5)) << name;
  }
}

TEST(Strategies, AdaptiveIsSmaAndThenSync) {
  const auto run = [](const char* name, int64_t change_step) {
    return trained(classifier(), labelled_rows(128),
                   {.distribute = {.strategy = name, .replicas = 2, .change_step = change_step}});
  };
  EXPECT_EQ(run("adaptive", 0), run("sync", 0));
  EXPECT_EQ(run("adaptive", 4), run("sma", 0));
  EXPECT_NE(run("adaptive", 2), run("sma", 0));
  EXPECT_NE(run("adaptive", 2), run("sync", 0));
}

TEST(Strategies, WeightsThatACallbackSetsReachEveryReplica) {
  Model model = classifier(SGD({.learning_rate = 0}));
  std::vector<Tensor> zeros = model.get_weights();
  for (Tensor& weight : zeros) std::ranges::fill(weight.values<float>(), 0);
  auto hooks = std::make_shared<Hooks>();
  hooks->epoch_begin = [&](Training& training) { training.model().set_weights(zeros); };
  const FitOptions options{.callbacks = {hooks}, .distribute = {.strategy = "sma", .replicas = 3}};
  EXPECT_THAT(trained(model, labelled_rows(40), options), testing::Each(0));
}

TEST(Strategies, RefuseWhatTheyCannotDo) {
  const auto run = [](const DistributeOptions& options) {
    trained(classifier(), labelled_rows(8), {.distribute = options});
  };
  EXPECT_REJECTED(run({.strategy = "smaa"}), "did you mean 'sma'");
  EXPECT_REJECTED(run({.replicas = 0}), "distribute.replicas");
  EXPECT_REJECTED(run({.strategy = "pair", .replicas = 2}), "a process for each replica");
  EXPECT_REJECTED(run({.strategy = "sma", .accumulate = 2}), "needs the strategy sync");
  EXPECT_REJECTED(run({.compression = "float16", .reduction = "native"}), "ordered");
  EXPECT_REJECTED(run({.monitor = {"variance"}}), "--replicas 2");
}

}  // namespace
}  // namespace tahr::test
