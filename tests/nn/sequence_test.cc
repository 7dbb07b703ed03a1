// What the parity tests cannot ask of Keras: refusals, and calls made from C++.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <tahr/nn/math_layers.h>
#include <tahr/nn/model.h>
#include <tahr/nn/sequence_layers.h>

#include "support/errors.h"

namespace tahr::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

TEST(KerasOps, RefuseByNameToMixRows) {
  const Symbol x = Input({3, 4});
  const std::vector<std::pair<std::string, Config::Map>> mixers = {
      {"sum", {}},
      {"mean", {{"axis", Config::List{0, 1}}}},
      {"softmax", {{"axis", -3}}},
      {"reshape", {{"newshape", Config::List{-1, 4}}}},
      {"reshape", {{"newshape", Config::List{1, -1}}}},
      {"transpose", {}},
      {"swapaxes", {{"axis1", 0}, {"axis2", 1}}},
      {"expand_dims", {{"axis", 0}}},
      {"concatenate", {}},
      {"get_item", {{"key", 0}}},
      {"get_item", {{"key", "1:"}}},
      {"take", {{"indices", 1}}},
      {"tile", {{"repeats", Config::List{2, 1, 1}}}},
      {"einsum", {{"subscripts", "bij->ij"}}},
      {"einsum", {{"subscripts", "bij->ibj"}}},
  };
  for (const auto& mixer : mixers) {
    EXPECT_THAT(rejection_of([&] { KerasOp(mixer.first, mixer.second)(x); }),
                AllOf(HasSubstr("ops." + mixer.first), HasSubstr("mix the rows")));
  }
  EXPECT_THAT(rejection_of([&] { KerasOp("einsum", {{"subscripts", "aij,bij->ab"}})({x, x}); }),
              HasSubstr("mix the rows"));
}

TEST(KerasOps, NameWhatIsWrong) {
  const Symbol x = Input({3, 4});
  EXPECT_THAT(rejection_of([] { KerasOp("meen"); }), HasSubstr("mean"));
  EXPECT_THAT(rejection_of([] { KerasOp("mean", {{"axes", 1}}); }), HasSubstr("axis"));
  EXPECT_THAT(rejection_of([&] { KerasOp("add")(x); }), HasSubstr("x2: it is required"));
  EXPECT_THAT(rejection_of([&] { KerasOp("exp")({x, x}); }), HasSubstr("takes 1 inputs, got 2"));
  EXPECT_THAT(rejection_of([&] { KerasOp("matmul")({x, x}); }), HasSubstr("lengths 4 and 3"));
  EXPECT_THAT(rejection_of([&] { KerasOp("get_item", {{"key", Config::List{":", 3}}})(x); }),
              HasSubstr("no index 3"));
  const Config twice = Config::List{1, 1};
  const Config both = Config::List{1, 2};
  EXPECT_REJECTED(KerasOp("moveaxis", {{"source", twice}, {"destination", both}})(x), "twice");
  EXPECT_REJECTED(KerasOp("moveaxis", {{"source", both}, {"destination", twice}})(x), "twice");
}

TEST(Calls, TakeOnlyTheArgumentsOfTheirLayer) {
  const Symbol x = Input({kUnknown, 4});
  const std::vector<Symbol> encoded = LSTM({.units = 3, .return_state = true}).apply({x});
  const CallOptions states = {.initial_state = {encoded[1], encoded[2]}};
  EXPECT_EQ(LSTM({.units = 3}).apply({x}, states)[0].shape(), (Shape{kUnknown, 3}));
  EXPECT_EQ(Bidirectional({.layer = GRU({.units = 3})}).apply({x}, states)[0].shape(),
            (Shape{kUnknown, 6}));
  EXPECT_THAT(rejection_of([&] { GRU({.units = 3}).apply({x}, states); }),
              HasSubstr("must have 1 tensors, got 2"));
  EXPECT_THAT(rejection_of([&] { LSTM({.units = 5}).apply({x}, states); }),
              HasSubstr("initial states"));
  EXPECT_THAT(rejection_of([&] { Dense({.units = 3}).apply({x}, states); }),
              HasSubstr("'initial_state' is not supported"));

  const Layer attention = MultiHeadAttention({.num_heads = 2, .key_dim = 5});
  const std::vector<Symbol> results =
      attention.apply({x, x}, {.use_causal_mask = true, .return_attention_scores = true});
  EXPECT_EQ(results.at(1).shape(), (Shape{kUnknown, 2, kUnknown, kUnknown}));
  EXPECT_EQ(functional({x}, results).count_params(), 3 * (4 * 10 + 10) + 10 * 4 + 4);
}

TEST(MultiHeadAttention, StartsWithTheSpreadOfMatrices) {
  const auto variance = [](const char* initializer, size_t weight) {
    const Symbol x = Input({3, 96});
    const Layer layer =
        MultiHeadAttention({.num_heads = 4, .key_dim = 16, .kernel_initializer = initializer});
    const Tensor kernel = functional({x}, {layer({x, x})}).get_weights()[weight];
    double squares = 0;
    for (const float value : kernel.values<float>()) squares += value * value;
    return squares / kernel.size();
  };
  constexpr size_t kQuery = 0;
  constexpr size_t kOutput = 6;
  EXPECT_NEAR(variance("glorot_uniform", kQuery) * (96 + 64), 2, 0.15);
  EXPECT_NEAR(variance("glorot_uniform", kOutput) * (64 + 96), 2, 0.15);
  EXPECT_NEAR(variance("he_normal", kQuery) * 96, 2, 0.15);
  EXPECT_NEAR(variance("he_normal", kOutput) * 64, 2, 0.15);
  EXPECT_NEAR(variance("random_normal", kQuery) / (0.05 * 0.05), 1, 0.08);
}

TEST(TimeDistributed, TakesAModelAndLimitsItsCalls) {
  const Model frame = sequential(Input({2, 3}), Flatten(), Dense({.units = 4}));
  const Layer each = TimeDistributed({.layer = frame.as_layer()});
  EXPECT_EQ(each(Input({kUnknown, 2, 3})).shape(), (Shape{kUnknown, kUnknown, 4}));
  EXPECT_THAT(rejection_of([&] { each(Input({5000, 2, 3})); }), HasSubstr("each of 5000 steps"));
}

}  // namespace
}  // namespace tahr::test
