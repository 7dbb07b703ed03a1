#include <gmock/gmock.h>
#include <tahr/nn/layers.h>
#include <tahr/nn/model.h>
#include <tahr/nn/optimizers.h>

#include <algorithm>
#include <cmath>

#include "nn/model/model_impl.h"
#include "nn/model/recipe_model.h"
#include "nn/model/summary.h"
#include "storage/text/json.h"
#include "support/errors.h"
#include "support/tensors.h"

namespace tahr {
namespace {

using test::same_bits;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Model from_recipe(const std::string& json) {
  return nn::model_from_recipe(storage::parse_json(json, "recipe"));
}

Model from_layers(const std::string& input, const std::string& layers) {
  return from_recipe(R"({"input": )" + input + R"(, "layers": [)" + layers + "]}");
}

TEST(Model, CountsTheReferenceModelsParameters) {
  const Model digits = sequential(
      Input({28, 28, 1}), Rescaling({.scale = 1.0 / 255}),
      Conv2D({.filters = 32, .kernel_size = 3, .activation = "relu"}),
      Conv2D({.filters = 64, .kernel_size = {3, 3}, .activation = "relu"}), MaxPooling2D(),
      Dropout({.rate = 0.25}), Flatten(), Dense({.units = 128}), Dense({.units = 10}));
  EXPECT_EQ(digits.count_params(), 1'199'882);
  EXPECT_THAT(digits.summary(), AllOf(HasSubstr("conv2d_1 (Conv2D)"), HasSubstr("(None, 9216)"),
                                      HasSubstr("Total params: 1,199,882")));
  EXPECT_TRUE(nn::has_layer(digits, "Rescaling"));
  EXPECT_FALSE(nn::has_layer(digits, "LSTM"));

  const Model reviews =
      sequential(Input({500}, DType::Int32), Embedding({.input_dim = 10000, .output_dim = 128}),
                 LSTM({.units = 32}), Dense({.units = 1}));
  EXPECT_EQ(reviews.count_params(), 1'300'641);
}

TEST(Model, CppAndRecipesGiveTheSameOptions) {
  const Layer dense = Dense(
      {.units = 3, .kernel_regularizer = L2(0.5), .kernel_constraint = MaxNorm({.max_value = 3})});
  const Layer read(storage::parse_json(R"({"Dense": {"units": 3,
      "kernel_regularizer": {"l2": {"l2": 0.5}}, "kernel_constraint": {"MaxNorm": {"max_value": 3}}}})",
                                       ""));
  EXPECT_EQ(dense.impl()->options(), read.impl()->options());

  const Layer both = Bidirectional({.layer = LSTM({.units = 2}), .merge_mode = "sum"});
  const Layer written(storage::parse_json(
      R"({"Bidirectional": {"layer": {"LSTM": {"units": 2}}, "merge_mode": "sum"}})", ""));
  EXPECT_EQ(both.impl()->options(), written.impl()->options());
}

TEST(Model, SharesLayersAndNestsModels) {
  const Model tower = sequential(Input({kUnknown, 3}), LSTM({.units = 2}));
  const Symbol a = Input({5, 3});
  const Symbol b = Input({kUnknown, 3});
  const Symbol joined = Concatenate()({tower.as_layer()(a), tower.as_layer()(b)});
  const Model model = functional({a, b}, {joined});
  EXPECT_EQ(model.count_params(), tower.count_params());
  EXPECT_THAT(model.output_shapes(), ElementsAre(Shape{kUnknown, 4}));
  EXPECT_TRUE(same_bits(model.get_weights()[0], tower.get_weights()[0]));

  EXPECT_REJECTED(functional({a}, {joined}), "not among the model's inputs");
  EXPECT_REJECTED(functional({joined}, {joined}), "must be Inputs");
  EXPECT_REJECTED(tower.as_layer()(Input({5, 4})), "expected an input of shape (None, None, 3)");
}

TEST(Model, WeightsAreAFunctionOfTheSeed) {
  const auto make = [] { return sequential(Input({5}), Dense({.units = 5}), Dense({.units = 5})); };
  Model model = make();
  const std::vector<Tensor> first = model.get_weights();
  EXPECT_TRUE(same_bits(first[0], make().get_weights()[0]));
  EXPECT_FALSE(same_bits(first[0], first[2]));

  Model undrawn = make();
  undrawn.initialize(7);
  model.initialize(7);
  EXPECT_FALSE(same_bits(first[0], model.get_weights()[0]));
  EXPECT_TRUE(same_bits(undrawn.get_weights()[0], model.get_weights()[0]));

  const Model twins = sequential(Input({5}), make().as_layer(), make().as_layer());
  EXPECT_FALSE(same_bits(twins.get_weights()[0], twins.get_weights()[4]));
}

TEST(Model, InitializersHaveKerassSpread) {
  struct Expected {
    const char* name;
    double variance;
    double reach;  // In standard deviations.
  };
  constexpr double kIn = 3 * 3 * 31;
  constexpr double kOut = 3 * 3 * 97;
  constexpr double kUniform = 1.7321;
  constexpr double kTruncated = 2.2737;
  for (const auto& [name, variance, reach] :
       std::vector<Expected>{{"glorot_uniform", 2 / (kIn + kOut), kUniform},
                             {"glorot_normal", 2 / (kIn + kOut), kTruncated},
                             {"he_uniform", 2 / kIn, kUniform},
                             {"HeNormal", 2 / kIn, kTruncated},
                             {"lecun_uniform", 1 / kIn, kUniform},
                             {"lecun_normal", 1 / kIn, kTruncated},
                             {"variance_scaling", 1 / kIn, kTruncated},
                             {"uniform", 0.01 / 12, kUniform},
                             {"random_normal", 0.0025, 6},
                             {"truncated_normal", 0.0025 * 0.7737, kTruncated}}) {
    const Tensor kernel =
        sequential(Input({3, 3, 31}),
                   Conv2D({.filters = 97, .kernel_size = 3, .kernel_initializer = name}))
            .get_weights()[0];
    double total = 0;
    double squares = 0;
    for (const float value : kernel.values<float>()) {
      total += value;
      squares += value * value;
    }
    EXPECT_NEAR(total / std::sqrt(variance * kernel.size()), 0, 4) << name;
    EXPECT_NEAR(squares / kernel.size() / variance, 1, 0.04) << name;
    EXPECT_LE(test::magnitude(kernel), reach * std::sqrt(variance)) << name;
  }
}

TEST(Model, AnLstmStartsOrthogonalAndRemembering) {
  const std::vector<Tensor> weights = sequential(Input({4, 2}), LSTM({.units = 3})).get_weights();
  const auto kernel = weights[1].values<float>();
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) {
      double dot = 0;
      for (int k = 0; k < 12; ++k) dot += kernel[i * 12 + k] * kernel[j * 12 + k];
      EXPECT_NEAR(dot, i == j ? 1 : 0, 1e-6);
    }
  }
  EXPECT_TRUE(same_bits(weights[2], Tensor::of<float>({12}, {0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0})));
}

TEST(Model, SetWeightsIsAllOrNothing) {
  Model model = sequential(Input({2}), Dense({.units = 1}));
  const std::vector<Tensor> before = model.get_weights();
  const Tensor kernel = Tensor::of<float>({2, 1}, {1, 2});
  EXPECT_REJECTED(model.set_weights({kernel, kernel}), "has shape (1,), got (2, 1)");
  EXPECT_TRUE(same_bits(model.get_weights()[0], before[0]));
  model.set_weights({kernel, before[1]});
  EXPECT_TRUE(same_bits(model.get_weights()[0], kernel));
}

TEST(Model, CompileListsEveryProblemAndChangesNothing) {
  Model model = sequential(Input({2}), Dense({.units = 1}));
  model.compile({.optimizer = SGD({.learning_rate = 0.5}), .loss = "mse"});
  const std::string message = test::rejection_of([&] {
    model.compile({.optimizer = Adam({.beta_1 = 1}), .loss = "msee", .metrics = {"aucc", "acc"}});
  });
  EXPECT_THAT(message, AllOf(HasSubstr("3 problems"), HasSubstr("beta_1"), HasSubstr("'msee'"),
                             HasSubstr("'aucc'")));
  EXPECT_EQ(model.scalar("learning_rate"), 0.5);
}

TEST(Recipe, ListsEveryProblemByLayerAndOption) {
  const std::string message = test::rejection_of([] {
    from_layers("[4]", R"({"Dens": {"units": 1}}, {"Dense": {"unit": 1, "activation": "rel"}},
        {"Bidirectional": {"layer": {"LSTM": {"units": 2, "stateful": true}}}})");
  });
  EXPECT_THAT(message, AllOf(HasSubstr("5 problems"), HasSubstr("did you mean 'Dense'?"),
                             HasSubstr("layers[1].Dense.unit: layer 'dense' (Dense): unit: "),
                             HasSubstr("did you mean 'relu'?"), HasSubstr("stateful: true")));
}

TEST(Recipe, RefusesWhatCannotBeBuilt) {
  struct Bad {
    const char* input;
    const char* layers;
    const char* cause;
  };
  for (const Bad& bad : std::vector<Bad>{
           {"[4]", "", "needs a layer"},
           {"[0]", R"("Flatten")", "lengths must be"},
           {R"({"shape": [4], "dtype": "string"})", R"("Flatten")", "'string' is not supported"},
           {"[2000000000, 2000000000]", R"("Flatten")", "too large"},
           {"[100000]", R"({"Dense": {"units": 10000000}})", "the weights need 4.0 TB"},
           {"[4]", R"({"Dense": {"units": -1}})", "from 1 to"},
           {"[4]", R"({"Dense": 3})", "as a map"},
           {"[null]", R"({"Dense": {"units": 1}})", "known length"},
           {"[4]", R"("Dropout")", "rate: it is required"},
           {"[4]", R"({"Dropout": {"rate": 1}})", "from 0 to below 1"},
           {"[4]", R"({"Dropout": {"rate": 0.5, "noise_shape": [1, 4]}})", "share a mask"},
           {"[4]", R"({"Reshape": {"target_shape": [3, -1]}})", "as many elements"},
           {"[4]", R"({"LSTM": {"units": 1}})", "(batch, steps, features), got (None, 4)"},
           {"[4]", R"({"Bidirectional": {"layer": "Flatten"}})", "a recurrent layer"},
           {"[4]", R"({"TimeDistributed": {"trainable": false, "layer": "Bidirectional"}})",
            "it is required"},
           {"[4]", R"({"TimeDistributed": {"trainable": false, "layer": "TimeDistributed"}})",
            "it is required"},
           {"[4]", R"({"BatchNormalization": {"axis": 0}})", "no axis 0"},
           {"[4, 4, 1]", R"({"Conv2D": {"filters": 1, "kernel_size": 5}})", "spans 5 pixels"},
           {"[4]", R"({"Dense": {"units": 1, "bias_constraint": {"MaxNorm": {"axis": 1}}}})",
            "axis [1]"},
           {"[4]", R"({"ReLU": {"name": "a"}}, {"ReLU": {"name": "a"}})", "named 'a'"},
           {"[4]", R"({"Add": {"inputs": ["input", "inptu"]}})", "did you mean 'input'?"},
           {"[4]", R"({"ReLU": {"inputs": ["input", "input"]}})", "one input, got 2"},
           {"[4]", R"("ReLU", {"Flatten": null, "inputs": ["input"]})", "leads to no output"}}) {
    EXPECT_REJECTED(from_layers(bad.input, bad.layers), bad.cause) << bad.layers;
  }
}

TEST(Recipe, WiresSeveralInputsAndOutputs) {
  const Model model = from_recipe(R"({"inputs": [[3], {"shape": [5], "name": "side"}],
      "layers": [{"Dense": {"units": 2, "inputs": "input"}},
                 {"Concatenate": {"inputs": ["dense", "side"]}}],
      "outputs": ["concatenate", "dense"]})");
  EXPECT_THAT(model.output_shapes(), ElementsAre(Shape{kUnknown, 7}, Shape{kUnknown, 2}));
  EXPECT_THAT(model.summary(), HasSubstr("dense, side"));
}

}  // namespace
}  // namespace tahr
