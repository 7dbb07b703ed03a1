#include "graph/rewrites/rewrite.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "core/switches.h"
#include "graph/rewrites/rewrite_rules.h"
#include "support/cases.h"
#include "support/cases/parts.h"
#include "support/cases/transformers.h"

namespace tahr::test {
namespace {

using namespace graph;

constexpr int64_t kRows = 64;

/// Builds the case with and without rewrites, and compares outputs, gradients and updates.
void check_rewrite_keeps_meaning(const Case& test_case, uint64_t seed) {
  const Use use = test_case.gradient == Gradient::None ? Use::Forward : Use::Gradients;
  Builder plain(seed);
  Builder rewritten(seed);
  build(plain, test_case, use);
  build(rewritten, test_case, use, kRows);
  const Sample sample = plain.sample(plain.pick(1, 4));
  const Evaluation actual = interpret(rewritten.graph(), sample.inputs);
  const auto compare = [&](const std::vector<Tensor>& got, const std::vector<Tensor>& wanted) {
    ASSERT_EQ(got.size(), wanted.size()) << "seed " << seed;
    for (size_t i = 0; i < got.size(); ++i) {
      ASSERT_EQ(difference(got[i], wanted[i], {.relative = 1e-10, .absolute = 1e-10}), "")
          << fmt::format("seed {}, result {}\n{}\nrewritten:\n{}", seed, i,
                         to_string(plain.graph()), to_string(rewritten.graph()));
    }
  };
  compare(actual.outputs, sample.expected.outputs);
  compare(actual.updates, sample.expected.updates);
}

/// The live nodes of the rewritten forward pass, by op.
struct Rewritten {
  Rewritten(const Case& test_case, uint64_t seed, int64_t rows = kRows) : builder(seed) {
    results = build(builder, test_case, Use::Forward, rows).results;
    const std::vector<bool> live = builder.graph().live_nodes();
    for (const Node& node : builder.graph().nodes()) {
      if (live[node.id]) nodes[node.op].push_back(node.output());
    }
  }

  size_t count(Op op) { return nodes[op].size(); }

  Builder builder;
  Values results;
  std::map<Op, Values> nodes;
};

Value channels_last(Value x) { return transpose(x, {0, 2, 3, 1}); }
Value channels_first(Value x) { return transpose(x, {0, 3, 1, 2}); }
Value picture(Builder& b) { return b.input({kBatch, b.pick(4, 6), b.pick(4, 6), 1 + b.width()}); }
Window three_by_three() { return {.size = {3, 3}, .padding = Padding::Same}; }
Value pool(Value x) { return max_pool(x, {.size = {2, 2}, .strides = {2, 2}}); }

Value embedded(Builder& b, int64_t vocabulary) {
  return gather(b.variable({vocabulary, b.width()}), b.padded_tokens(5, vocabulary));
}

Value normalized(Builder& b, Value x) {
  const Shape channels = {x.shape().back()};
  const Value scale = b.variable(channels) / sqrt(b.state(channels, uniform(0.5, 2)) + 0.001);
  return (x - b.state(channels)) * scale + b.variable(channels);
}

/// A structure that a rule is for, and how to tell that the rule has done its work on it.
struct Target {
  std::string rule;
  Case structure;
  bool (*improved)(Rewritten&);
};

void PrintTo(const Target& target, std::ostream* out) { *out << target.structure.name; }

std::vector<Target> targets() {
  const auto no_transposes = [](Rewritten& r) { return r.count(Op::Transpose) == 0; };
  const auto one_bias = [](Rewritten& r) {
    const Value y = r.results[0];
    return y.op() == Op::Add && (y.input(0).op() == Op::Conv || y.input(0).op() == Op::MatMul);
  };
  const Case decoder = {"decoder", [](Builder& b) { return language_model(b, 3, 8); }};
  const auto named = [](Case structure, const char* name) {
    structure.name = name;
    return structure;
  };
  return {
      {"attention",
       {"handwritten_attention", handwritten_attention},
       [](Rewritten& r) { return r.count(Op::BatchMatMul) == 0; }},
      {"attention", named(decoder, "grouped_queries"),
       [](Rewritten& r) { return r.count(Op::Broadcast) == 0 && r.count(Op::Transpose) == 0; }},
      {"normalize",
       {"encoder", [](Builder& b) { return text_classifier(b, 3, 4); }},
       [](Rewritten& r) { return r.count(Op::Sqrt) == 0; }},
      {"gelu", named(decoder, "feed_forward"), [](Rewritten& r) { return r.count(Op::Tanh) == 0; }},
      {"cross-entropy", named(decoder, "loss_and_accuracy"),
       [](Rewritten& r) { return r.count(Op::OneHot) + r.count(Op::ArgMax) == 0; }},
      {"low-rank", named(decoder, "lora"),
       [](Rewritten& r) { return std::ranges::all_of(r.nodes[Op::MatMul], &Value::batched); }},
      {"merge-transposes",
       {"transposes_around_a_reshape",
        [](Builder& b) {
          const Value heads = transpose(b.input({kBatch, 3, 4, 5}), {0, 2, 1, 3});
          return Values{transpose(reshape(heads, {kBatch, 2, 2, 3, 5}), {0, 3, 1, 2, 4})};
        }},
       no_transposes},
      {"merge-transposes",
       {"inverse_transposes",
        [](Builder& b) { return Values{channels_last(channels_first(picture(b)))}; }},
       no_transposes},
      {"merge-transposes",
       {"two_transposes",
        [](Builder& b) { return Values{transpose(channels_first(picture(b)), {0, 2, 1, 3})}; }},
       [](Rewritten& r) { return r.count(Op::Transpose) == 1; }},
      {"sink-transposes",
       {"channels_first_block",
        [](Builder& b) {
          const Value x = channels_first(conv_layer(b, picture(b), 3, three_by_three()));
          const Value y = relu(x) * 0.5 + x;
          return Values{pool(channels_last(concat({y, tanh(x)}, b.pick(1, 3))))};
        }},
       no_transposes},
      {"sink-transposes",
       {"channels_first_bias",
        [](Builder& b) {
          const Value x = channels_first(picture(b));
          return Values{channels_last(x + b.variable({x.shape()[1], 1, 1}))};
        }},
       [](Rewritten& r) { return std::ranges::none_of(r.nodes[Op::Transpose], &Value::batched); }},
      {"fold-padding",
       {"padded_conv",
        [](Builder& b) {
          const Value x = pad(pad(picture(b), 1, 0, 1), 2, b.pick(1, 2), b.pick(0, 2));
          return Values{conv_layer(b, x, b.width(), {.size = {3, 3}, .strides = {2, 1}})};
        }},
       [](Rewritten& r) { return r.count(Op::Pad) == 0; }},
      {"pointwise-as-product",
       {"large_pointwise_conv",
        [](Builder& b) { return Values{conv_layer(b, b.input({kBatch, 1, 2, 256}), 256, {})}; }},
       [](Rewritten& r) { return r.count(Op::Conv) == 0; }},
      {"maximum-as-pool",
       {"global_maximum",
        [](Builder& b) {
          return Values{max(relu(conv_layer(b, picture(b), b.width(), three_by_three())), {1, 2})};
        }},
       [](Rewritten& r) { return r.count(Op::Max) == 0; }},
      {"pool-first",
       {"bias_relu_pool",
        [](Builder& b) {
          const Value x = relu(conv_layer(b, picture(b), b.width(), three_by_three()));
          return Values{max_pool(x, b.window(x.shape(), false))};
        }},
       [](Rewritten& r) { return r.nodes[Op::MaxPool][0].input(0).op() == Op::Conv; }},
      {"relu-last",
       {"relu_dropout",
        [](Builder& b) { return Values{dropout(relu(picture(b)), b.keys(), 0.25, 0)}; }},
       [](Rewritten& r) { return r.results[0].op() == Op::Relu; }},
      {"fold-embedding",
       {"embedding_lstm",
        [](Builder& b) { return Values{lstm(b, embedded(b, 7), b.width()).states[0]}; }},
       [](Rewritten& r) { return r.nodes[Op::Recurrent][0].input(0).op() == Op::Gather; }},
      {"fold-embedding",
       {"embedding_with_two_readers",
        [](Builder& b) {
          const Value x = embedded(b, 7);
          return Values{dense(b, x, b.width()), dense(b, x, b.width())};
        }},
       [](Rewritten& r) { return std::ranges::none_of(r.nodes[Op::MatMul], &Value::batched); }},
      {"fold-normalization",
       {"conv_normalization",
        [](Builder& b) {
          return Values{normalized(b, conv_layer(b, picture(b), b.width(), three_by_three()))};
        }},
       one_bias},
      {"fold-normalization",
       {"product_normalization",
        [](Builder& b) {
          return Values{normalized(b, matmul(b.input({kBatch, 5}), b.weights({5, b.width()})))};
        }},
       one_bias},
  };
}

class Rule : public testing::TestWithParam<Target> {};

TEST_P(Rule, FiresUnlessSwitchedOff) {
  const auto& [rule, structure, improved] = GetParam();
  for (uint64_t seed = 0; seed < 10; ++seed) {
    Rewritten on(structure, seed);
    EXPECT_TRUE(improved(on)) << to_string(on.builder.graph());
    const ScopedDisable disabled(rule);
    Rewritten off(structure, seed);
    EXPECT_FALSE(improved(off)) << to_string(off.builder.graph());
  }
}

TEST_P(Rule, KeepsValuesAndGradients) {
  for (const uint64_t seed : seeds(0, 20)) {
    if (!HasFailure()) check_rewrite_keeps_meaning(GetParam().structure, seed);
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, Rule, testing::ValuesIn(targets()),
                         testing::PrintToStringParamName());

TEST(Rewrite, EveryRuleHasATarget) {
  const std::vector<Target> all = targets();
  for (const RewriteRule& rule : rewrite_rules()) {
    EXPECT_GT(std::ranges::count(all, rule.name, &Target::rule), 0) << rule.name;
  }
}

TEST(Rewrite, KeepsTheMeaningOfEveryCase) {
  for (const Case& test_case : all_cases()) {
    SCOPED_TRACE(test_case.name);
    for (const uint64_t seed : seeds(0, 8)) {
      if (!HasFailure()) check_rewrite_keeps_meaning(test_case, seed);
    }
  }
}

TEST(Rewrite, KeepsTheMeaningOfRandomGraphs) {
  for (const uint64_t seed : seeds(0, 1500)) {
    if (!HasFailure()) check_rewrite_keeps_meaning(random_case(), seed);
  }
}

TEST(Rewrite, KeepsTheMeaningWithAnyOneRuleOff) {
  for (const RewriteRule& rule : rewrite_rules()) {
    SCOPED_TRACE(rule.name);
    const ScopedDisable disabled(rule.name);
    for (const Target& target : targets()) check_rewrite_keeps_meaning(target.structure, 0);
    for (const Case& model : model_cases()) check_rewrite_keeps_meaning(model, 0);
  }
}

TEST(Rewrite, ChangesNothingWhenAllIsOff) {
  const ScopedDisable disabled("all");
  for (const Target& target : targets()) {
    Builder builder(0);
    const Values results = target.structure.forward(builder);
    EXPECT_EQ(rewrite(results, kRows), results) << target.structure.name;
  }
}

/// Each looks like a rule's target, but the rule would change the result.
TEST(Rewrite, IsNotFooledByLookalikes) {
  const std::vector<Case> lookalikes = {
      {"a bias that varies within the window",
       [](Builder& b) {
         const Value x = picture(b);
         return Values{pool(x + b.variable({x.shape()[2], b.coin() ? 1 : x.shape()[3]}))};
       }},
      {"operands in different layouts",
       [](Builder& b) {
         const Value x = b.input({kBatch, 3, 3, 3});
         return Values{channels_first(x) + x, concat({channels_first(x), channels_last(x)}, 1)};
       }},
      {"a pool whose argmax is read",
       [](Builder& b) {
         const Value y = pool(relu(picture(b)));
         return Values{y, y.node().output(1)};
       }},
      {"a mask with a negative scale",
       [](Builder& b) {
         const Value x = picture(b);
         return Values{select(b.data(x.shape(), integers(0, 1)), relu(x) * -2, 0)};
       }},
      {"a mask that fills with a negative number",
       [](Builder& b) {
         const Value x = picture(b);
         return Values{select(b.data(x.shape(), integers(0, 1)), relu(x) * 2, -1)};
       }},
      {"a bias for each step",
       [](Builder& b) { return Values{embedded(b, 5) + b.variable({5, 1})}; }},
      {"a bias for each row",
       [](Builder& b) { return Values{embedded(b, 5) + b.input({kBatch, 1, 1})}; }},
      {"a scale for each pixel",
       [](Builder& b) {
         const Value x = conv_layer(b, picture(b), 3, three_by_three());
         return Values{x * b.variable({x.shape()[2], 3})};
       }},
      {"a shift minus the product",
       [](Builder& b) { return Values{b.variable({3}) - dense(b, picture(b), 3)}; }},
  };
  for (const Case& lookalike : lookalikes) {
    SCOPED_TRACE(lookalike.name);
    for (const uint64_t seed : seeds(0, 8)) {
      if (!HasFailure()) check_rewrite_keeps_meaning(lookalike, seed);
    }
  }
}

TEST(Rewrite, FoldsAnEmbeddingOnlyIfThatSavesWork) {
  const Case projected = {"", [](Builder& b) { return Values{dense(b, embedded(b, 100), 3)}; }};
  EXPECT_TRUE(Rewritten(projected, 0, 2).nodes[Op::MatMul][0].batched());
  EXPECT_FALSE(Rewritten(projected, 0, 200).nodes[Op::MatMul][0].batched());
}

TEST(Rewrite, DoesNotRepeatWorkThatHasOtherReaders) {
  const Case branched = {"", [](Builder& b) {
                           const Value x = conv_layer(b, picture(b), 3, three_by_three());
                           const Value y = relu(x);
                           return Values{normalized(b, x), pool(y), y};
                         }};
  Rewritten rewritten(branched, 0);
  EXPECT_EQ(rewritten.count(Op::Conv), 1);
  EXPECT_EQ(rewritten.count(Op::Relu), 1);
}

}  // namespace
}  // namespace tahr::test
