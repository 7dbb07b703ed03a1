#include "graph/gradients/gradient.h"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <tahr/core/error.h>

#include <cmath>
#include <set>

#include "support/cases.h"

namespace tahr::test {
namespace {

using namespace graph;

constexpr double kStep = 1e-6;

/// The graph's last output, with `source` moved by `step` times `direction`.
double loss_at(Builder& builder, std::vector<Tensor> inputs, Value source, const Tensor& direction,
               double step) {
  VariableValues variables;
  Tensor* moved = nullptr;
  if (source.op() == Op::Input) {
    moved = &inputs[source.node().get<int64_t>()];
  } else {
    const auto& variable = source.node().get<VariablePtr>();
    moved = &(variables[variable.get()] = variable->value());
  }
  *moved = moved->cast(DType::Float64);
  for (int64_t i = 0; i < moved->size(); ++i) {
    moved->values<double>()[i] += step * direction.values<double>()[i];
  }
  return interpret(builder.graph(), inputs, variables).outputs.back().values<double>()[0];
}

/// One random direction for each source: an error in any element shows in the slope along it.
void check_finite_differences(const Case& test_case, uint64_t seed) {
  Builder builder(seed);
  const Built built = build(builder, test_case, Use::Gradients);
  builder.graph().add_output(built.loss);
  const int64_t rows = builder.pick(1, 4);
  const Sample sample = builder.sample(rows, 100 * kStep);
  const double loss = sample.expected.outputs.back().values<double>()[0];
  ASSERT_TRUE(std::isfinite(loss)) << "seed " << seed;

  size_t next_output = built.results.size();
  for (size_t i = 0; i < built.gradients.size(); ++i) {
    const Value source = builder.sources()[i];
    const Tensor direction =
        random_tensor(builder.random(), source.type().with_rows(rows), normal(), DType::Float64);
    double slope = 0;
    double terms = 0;
    if (built.gradients[i]) {
      ASSERT_EQ(built.gradients[i].type(), source.type()) << "seed " << seed;
      const Tensor& gradient = sample.expected.outputs[next_output++];
      for (int64_t k = 0; k < gradient.size(); ++k) {
        const double term = gradient.values<double>()[k] * direction.values<double>()[k];
        slope += term;
        terms += std::abs(term);
      }
    }
    const double measured = (loss_at(builder, sample.inputs, source, direction, kStep) -
                             loss_at(builder, sample.inputs, source, direction, -kStep)) /
                            (2 * kStep);
    // The rules' constants are float32, and the difference loses six of the loss's digits.
    ASSERT_NEAR(slope, measured, 1e-6 * terms + 1e-8 * (1 + loss))
        << fmt::format("seed {}, source %{}, {} rows, margin {}\n{}", seed, source.node().id, rows,
                       sample.expected.margin, to_string(builder.graph()));
  }
}

std::vector<Case> differentiable_cases() {
  std::vector<Case> cases = all_cases();
  std::erase_if(cases, [](const Case& c) { return c.gradient != Gradient::True; });
  return cases;
}

class FiniteDifferences : public testing::TestWithParam<Case> {};

TEST_P(FiniteDifferences, Agree) {
  for (const uint64_t seed : seeds(0, 16)) {
    if (!HasFailure()) check_finite_differences(GetParam(), seed);
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, FiniteDifferences, testing::ValuesIn(differentiable_cases()),
                         testing::PrintToStringParamName());

TEST(Gradients, OfRandomGraphsAgreeWithFiniteDifferences) {
  for (const uint64_t seed : seeds(0, 500)) {
    if (!HasFailure()) check_finite_differences(random_case(), seed);
  }
}

TEST(Cases, ReachEveryOp) {
  std::set<Op> reached;
  for (const Case& test_case : all_cases()) {
    for (uint64_t seed = 0; seed < 4; ++seed) {
      Builder builder(seed);
      build(builder, test_case,
            test_case.gradient == Gradient::None ? Use::Forward : Use::Gradients);
      const std::vector<bool> live = builder.graph().live_nodes();
      for (const Node& node : builder.graph().nodes()) {
        if (live[node.id]) reached.insert(node.op);
      }
    }
  }
  reached.insert({Op::ListTokens, Op::MoveTokens});  // The CPU back end makes them itself.
  for (int op = 0; op < kOpCount; ++op) {
    if (static_cast<Op>(op) == Op::StandIn) continue;  // No graph that is run has one.
    EXPECT_TRUE(reached.contains(static_cast<Op>(op))) << to_string(static_cast<Op>(op));
  }
}

/// The gradient of sum(function(x)) at one row of values.
std::vector<double> slopes(Value (*function)(Value), const std::vector<float>& row) {
  Graph graph;
  const Value x = graph.input({DType::Float32, {kBatch, std::ssize(row)}});
  graph.add_output(gradients(sum(function(x)), {x})[0]);
  const std::vector<Tensor> inputs = {Tensor::of({1, std::ssize(row)}, row)};
  const Tensor gradient = interpret(graph, inputs).outputs[0];
  return {gradient.values<double>().begin(), gradient.values<double>().end()};
}

using Doubles = std::vector<double>;

TEST(Gradients, FollowTheirConventionsAtTies) {
  EXPECT_EQ(slopes(relu, {-1, 0, 1}), (Doubles{0, 0, 1}));
  EXPECT_EQ(slopes([](Value x) { return maximum(x, 2); }, {1, 2, 3}), (Doubles{0, 0.5, 1}));
  EXPECT_EQ(slopes([](Value x) { return minimum(2, x); }, {1, 2, 3}), (Doubles{1, 0.5, 0}));
  EXPECT_EQ(slopes(relu6, {0, 5, 6, 7}), (Doubles{0, 1, 0, 0}));
  EXPECT_EQ(slopes([](Value x) { return minimum(relu(x), 6); }, {5, 6, 7}), (Doubles{1, 0.5, 0}));
  EXPECT_EQ(slopes([](Value x) { return max(x, {1}); }, {3, 1, 3}), (Doubles{0.5, 0, 0.5}));
  const auto pool = [](Value x) {
    return max_pool(reshape(x, {kBatch, 2, 2, 1}), {.size = {2, 2}});
  };
  EXPECT_EQ(slopes(pool, {1, 3, 3, 3}), (Doubles{0, 1, 0, 0}));
}

TEST(Gradients, OfPowersAreFiniteAtZero) {
  EXPECT_EQ(slopes([](Value x) { return pow(x, 2); }, {0, -3}), (Doubles{0, -6}));
  EXPECT_EQ(slopes([](Value x) { return pow(0, x); }, {2}), (Doubles{0}));
}

TEST(Gradients, StopWhereToldTo) {
  EXPECT_EQ(slopes([](Value x) { return x * stop_gradient(x); }, {2, 3}), (Doubles{2, 3}));
}

TEST(Gradients, AreEmptyForSourcesThatDoNotMatter) {
  Builder b(0);
  const Value used = b.input({kBatch, 3});
  const Value compared = b.variable({3});
  const Value unused = b.variable({3});
  const Value loss = sum(used * greater(compared, 0));
  const Values found = gradients(loss, {used, compared, unused, b.variable({2})});
  EXPECT_TRUE(found[0]);
  EXPECT_FALSE(found[1] || found[2] || found[3]);
}

TEST(Gradients, AreBuiltOnlyForWhatIsAsked) {
  Builder b(0);
  const Value w = b.variable({3, 2});
  gradients(sum(matmul(b.input({kBatch, 3}), w)), {w});
  for (const Node& node : b.graph().nodes()) EXPECT_NE(node.op, Op::MatMulInputGrad);
}

TEST(Gradients, NeedAScalarLoss) {
  Builder b(0);
  const Value x = b.input({kBatch, 3});
  EXPECT_THROW(gradients(x, {x}), InputError);
}

}  // namespace
}  // namespace tahr::test
