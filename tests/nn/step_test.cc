#include "nn/step/step_graph.h"

#include <gmock/gmock.h>
#include <tahr/nn/fine_tuning.h>
#include <tahr/nn/layers.h>
#include <tahr/nn/losses.h>
#include <tahr/nn/optimizers.h>
#include <tahr/nn/weight_rules.h>

#include <algorithm>
#include <cmath>

#include "nn/model/compile.h"
#include "support/errors.h"
#include "support/interpreter.h"
#include "support/tensors.h"

namespace tahr::nn {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pair;

/// One step on the interpreter, with its updates applied.
Logs run(const StepGraph& step, std::vector<Tensor> inputs) {
  const int64_t rows = inputs[0].shape()[0];
  if (inputs.size() < step.graph().inputs().size()) {
    RandomStream random(1);
    inputs.push_back(
        test::random_tensor(random, {rows, 2}, test::integers(0, 1 << 30), DType::Int32));
  }
  step.begin();
  test::Evaluation result = test::interpret(step.graph(), inputs);
  for (size_t i = 0; i < result.updates.size(); ++i) {
    step.graph().updates()[i].variable->assign(result.updates[i]);
  }
  for (Tensor& output : result.outputs) output = output.cast(DType::Float32);
  Tally tally;
  tally.add(result.outputs, rows);
  return step.logs(tally);
}

Model compiled(Model model, const CompileOptions& options) {
  model.compile(options);
  return model;
}

Model classifier(const Config& loss) {
  return compiled(sequential(Input({3}), Activation({.activation = "softmax"})),
                  {.loss = loss, .metrics = {"acc"}});
}

TEST(StepGraph, FrozenLayersCostNoGradient) {
  const auto conv = [](const char* name) {
    return Conv2D({.filters = 2, .kernel_size = 2, .name = name});
  };
  Model model = compiled(sequential(Input({5, 5, 1}), conv("low"), BatchNormalization(),
                                    conv("middle"), conv("high"), Flatten()),
                         {.optimizer = "sgd", .loss = "mse"});
  set_trainable(model, {"middle"});
  const StepGraph step(model, Mode::Train, {{{5, 5, 1}}, {{8}}});
  const std::vector<bool> live = step.graph().live_nodes();
  const auto count = [&](graph::Op op) {
    return std::ranges::count_if(step.graph().nodes(), [&](const graph::Node& node) {
      return live[node.id] && node.op == op;
    });
  };
  EXPECT_EQ(count(graph::Op::ConvFilterGrad), 1);
  EXPECT_EQ(count(graph::Op::ConvInputGrad), 1);  // Through the layer above, and no further.
  EXPECT_EQ(step.graph().updates().size(), 2);    // Not the moving statistics either.
}

TEST(StepGraph, ClassNumbersAndOneHotLabelsGiveTheSameLogs) {
  const Model model = classifier("categorical_crossentropy");
  const Tensor x = Tensor::of<float>({2, 3}, {0, 0, std::log(2.0F), 0, std::log(2.0F), 0});
  const auto expected =
      ElementsAre(Pair("loss", DoubleNear(1.5 * std::log(2), 1e-6)), Pair("accuracy", 0.5));
  EXPECT_THAT(run({model, Mode::Evaluate, {{{3}}, {{3}}}},
                  {x, Tensor::of<float>({2, 3}, {0, 0, 1, 1, 0, 0})}),
              expected);
  EXPECT_THAT(
      run({model, Mode::Evaluate, {{{3}}, {Shape{}}}}, {x, Tensor::of<int32_t>({2}, {2, 0})}),
      expected);
  EXPECT_THAT(
      run({model, Mode::Evaluate, {{{3}}, {{1}}}}, {x, Tensor::of<int32_t>({2, 1}, {2, 0})}),
      expected);
}

TEST(StepGraph, CrossentropyUsesTheLogitsAndIsNotClipped) {
  const Tensor x = Tensor::of<float>({1, 3}, {200, 0, 0});
  const StepGraph softmax(classifier(SparseCategoricalCrossentropy()), Mode::Evaluate,
                          {{{3}}, {Shape{}}});
  EXPECT_FLOAT_EQ(run(softmax, {x, Tensor::of<int32_t>({1}, {1})})[0].second, 200);

  const Model binary = compiled(sequential(Input({3}), Activation({.activation = "sigmoid"})),
                                {.loss = BinaryCrossentropy()});
  const StepGraph sigmoid(binary, Mode::Evaluate, {{{3}}, {{3}}});
  EXPECT_FLOAT_EQ(run(sigmoid, {x, Tensor(DType::Float32, {1, 3})})[0].second,
                  (200 + 2 * std::log(2)) / 3);
}

TEST(StepGraph, SaysWhatTheDataMustSatisfy) {
  const Model model =
      compiled(sequential(Input({2, 3}), Flatten(), Embedding({.input_dim = 11, .output_dim = 2}),
                          Flatten(), Dense({.units = 4})),
               {.loss = CategoricalCrossentropy({.from_logits = true})});
  const StepGraph step(model, Mode::Train, {{{2, 3}}, {Shape{}}});
  ASSERT_EQ(step.bounds().size(), 2);
  ASSERT_TRUE(step.bounds()[0] && step.bounds()[1]);
  EXPECT_EQ(step.bounds()[0]->high, 10);
  EXPECT_TRUE(step.bounds()[0]->whole);
  EXPECT_EQ(step.bounds()[1]->high, 3);
  EXPECT_FALSE(StepGraph(model, Mode::Train, {{{2, 3}}, {{4}}}).bounds()[1]);
}

TEST(StepGraph, BindsUnknownAxesAndSuppliesAChannelAxis) {
  const Model model =
      sequential(Input({1, kUnknown, 5}),
                 Conv2D({.filters = 2, .kernel_size = 3, .data_format = "channels_first"}));
  for (const Shape& row : {Shape{1, 7, 5}, Shape{7, 5}, Shape{7, 5, 1}}) {
    const StepGraph step(model, Mode::Predict, {{row}});
    EXPECT_EQ(step.graph().outputs()[0].shape(), (Shape{graph::kBatch, 2, 5, 3}));
  }
  EXPECT_REJECTED(StepGraph(model, Mode::Predict, {{{5, 7}}}),
                  "(1, None, 5), but the data's have shape (5, 7)");
  EXPECT_REJECTED(StepGraph(model, Mode::Predict, {{{2, 5}}}),
                  "layer 'conv2d' (Conv2D): its window");
}

TEST(StepGraph, RefusesWhatDoesNotFit) {
  const auto evaluate = [](const Model& model, const std::vector<Shape>& y) {
    return StepGraph(model, Mode::Evaluate, {{{3}}, y});
  };
  EXPECT_REJECTED(evaluate(sequential(Input({3}), ReLU()), {{3}}), "no loss");
  EXPECT_REJECTED(evaluate(classifier("mse"), {}), "has 0 arrays of labels");
  EXPECT_REJECTED(evaluate(classifier("mse"), {{1}}), "labels of shape (1,) do not fit");
  EXPECT_REJECTED(evaluate(classifier(SparseCategoricalCrossentropy()), {{3}}),
                  "one-hot labels need");
}

TEST(StepGraph, ScalarsChangeWithoutANewGraph) {
  Model model = compiled(
      sequential(Input({1}), Dense({.units = 1, .use_bias = false, .kernel_initializer = "zeros"})),
      {.optimizer = SGD({.learning_rate = 1, .momentum = 0.5}), .loss = "mae"});
  const StepGraph step(model, Mode::Train, {{{1}}, {{1}}});
  const auto weight_after_a_step = [&] {  // The gradient is always -1.
    run(step, {Tensor::of<float>({1, 1}, {1}), Tensor::of<float>({1, 1}, {100})});
    return model.get_weights()[0].values<float>()[0];
  };
  EXPECT_EQ(weight_after_a_step(), 1);
  model.set_scalar("learning_rate", 2);
  model.set_scalar("momentum", 0.25);
  EXPECT_EQ(weight_after_a_step(), 1 + 0.25 + 2);
  EXPECT_EQ(iterations(model), 2);

  EXPECT_REJECTED(model.set_scalar("momentun", 0), "did you mean 'momentum'?");
  EXPECT_REJECTED(model.set_scalar("learning_rate", NAN), "learning_rate: expected a finite");
  set_optimizer(model, "sgd");
  EXPECT_EQ(iterations(model), 0);
  EXPECT_REJECTED(model.set_scalar("momentum", 0.9), "off or fixed");
}

TEST(StepGraph, Keras2OptimizersKeepTheirRules) {
  const auto weight_after_a_step = [](const char* name, Config::Map options) {
    options.insert(options.end(), {{"variant", "keras2"}, {"learning_rate", 1}, {"epsilon", 0.25}});
    const Model model =
        compiled(sequential(Input({1}),
                            Dense({.units = 1, .use_bias = false, .kernel_initializer = "zero"})),
                 {.optimizer = with_options(name, options), .loss = "mae"});
    run({model, Mode::Train, {{{1}}, {{1}}}},  // The gradient is -1.
        {Tensor::of<float>({1, 1}, {1}), Tensor::of<float>({1, 1}, {100})});
    return model.get_weights()[0].values<float>()[0];
  };
  EXPECT_FLOAT_EQ(weight_after_a_step("RMSprop", {{"rho", 0.75}}), 1 / (0.5 + 0.25));
  EXPECT_FLOAT_EQ(weight_after_a_step("Adagrad", {{"initial_accumulator_value", 3}}), 1 / 2.25);
  const auto momentum = [](int step) { return 0.9 * (1 - std::pow(0.96, 0.004 * step) / 2); };
  EXPECT_NEAR(weight_after_a_step("Nadam", {}),
              (1 + 0.1 * momentum(2) / (1 - momentum(1) * momentum(2))) / 1.25, 1e-5);
}

TEST(StepGraph, TheRateOfAScheduleCanBeReadButNotSet) {
  const Config schedule =
      with_options("PolynomialDecay",
                   {{"initial_learning_rate", 3}, {"decay_steps", 2}, {"end_learning_rate", 1}});
  Model model =
      compiled(sequential(Input({1}), Dense({.units = 1,
                                             .kernel_initializer = "zeros",
                                             .bias_initializer = with_options(
                                                 "Constant", {{"value", Config::List{10}}})})),
               {.optimizer = Lion({.schedule = schedule}), .loss = "mae"});
  const StepGraph step(model, Mode::Train, {{{1}}, {{1}}});
  for (const double rate : {3, 2, 1, 1}) {
    EXPECT_EQ(model.scalar("learning_rate"), rate);
    run(step, {Tensor::of<float>({1, 1}, {0}), Tensor::of<float>({1, 1}, {100})});
  }
  EXPECT_EQ(model.get_weights()[1].values<float>()[0], 10 + 3 + 2 + 1 + 1);
  EXPECT_REJECTED(model.set_scalar("learning_rate", 1), "follows a schedule");
}

TEST(StepGraph, DropoutSharesItsMaskAsAsked) {
  // The Dense takes one step from the other: the loss is 0 if they are kept or dropped together.
  const auto loss = [](const DropoutOptions& options, Mode mode) {
    Model model =
        compiled(sequential(Input({2, 50}), Dropout(options), Reshape({.target_shape = {100}}),
                            Dense({.units = 50, .use_bias = false})),
                 {.loss = "mae"});
    Tensor difference(DType::Float32, {100, 50});
    for (int i = 0; i < 100; ++i) difference.values<float>()[i * 50 + i % 50] = i < 50 ? 1 : -1;
    model.set_weights({difference});
    const Tensor ones = Tensor::of<float>({9, 2, 50}, std::vector<float>(900, 1));
    return run({model, mode, {{{2, 50}}, {{50}}}}, {ones, Tensor(DType::Float32, {9, 50})})[0]
        .second;
  };
  EXPECT_NEAR(loss({.rate = 0.5}, Mode::Train), 1, 0.2);
  EXPECT_EQ(loss({.rate = 0.5}, Mode::Evaluate), 0);
  EXPECT_EQ(loss({.rate = 0.5, .noise_shape = Shape{kUnknown, 1, kUnknown}}, Mode::Train), 0);
  EXPECT_EQ(loss({.rate = 0.5, .noise_shape = Shape{32, 1, kUnknown}}, Mode::Train), 0);
}

}  // namespace
}  // namespace tahr::nn
