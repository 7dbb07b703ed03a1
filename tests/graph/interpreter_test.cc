// Pins the oracle itself to results that are worked out on paper, or known from NumPy and Keras.

#include "support/interpreter.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "graph/ops.h"
#include "support/tensors.h"

namespace tahr::test {
namespace {

using namespace graph;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Tensor doubles(const Shape& shape, const std::vector<double>& values) {
  return Tensor::of(shape, values);
}

class Interpreter : public testing::Test {
 protected:
  Value fixed(const Shape& shape, const std::vector<double>& values) {
    return graph_.constant(doubles(shape, values).cast(DType::Float32));
  }

  Value batch(Shape shape, const std::vector<double>& values, DType dtype = DType::Float32) {
    inputs_.push_back(doubles(shape, values));
    shape[0] = kBatch;
    return graph_.input({dtype, shape});
  }

  std::string compare(Value value, const Shape& shape, const std::vector<double>& expected) {
    graph_.add_output(value);
    return difference(interpret(graph_, inputs_).outputs.back(), doubles(shape, expected), {1e-12});
  }

  Graph graph_;
  std::vector<Tensor> inputs_;
};

TEST_F(Interpreter, BroadcastsAndReduces) {
  const Value x = batch({2, 1}, {10, 20}) + fixed({3}, {1, 2, 3});
  EXPECT_EQ(compare(x, {2, 3}, {11, 12, 13, 21, 22, 23}), "");
  EXPECT_EQ(compare(mean(x, {0}), {3}, {16, 17, 18}), "");
  EXPECT_EQ(compare(max(x, {1}, Keep::Dims), {2, 1}, {13, 23}), "");
  EXPECT_EQ(compare(moments(x).variance, {3}, {25, 25, 25}), "");
}

TEST_F(Interpreter, MovesElements) {
  const Value x = fixed({1, 2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_EQ(compare(transpose(x, {2, 0, 1}), {3, 1, 2}, {1, 4, 2, 5, 3, 6}), "");
  const Value edge = pad(slice(reverse(x, 2), 2, 0, 1), 2, 1, 0);
  EXPECT_EQ(compare(concat({edge, x}, 2), {1, 2, 5}, {0, 3, 1, 2, 3, 0, 6, 4, 5, 6}), "");
}

TEST_F(Interpreter, TreatsNanAsDocumented) {
  const Value x = batch({1, 3}, {-1, kNan, 2});
  EXPECT_EQ(compare(relu(x), {1, 3}, {0, kNan, 2}), "");
  EXPECT_EQ(compare(minimum(0, x), {1, 3}, {-1, kNan, 0}), "");
  EXPECT_EQ(compare(sign(x), {1, 3}, {-1, kNan, 1}), "");
  EXPECT_EQ(compare(greater(x, 0), {1, 3}, {0, 0, 1}), "");
  EXPECT_EQ(compare(argmax(x), {1}, {1}), "");
  EXPECT_EQ(compare(cast(x * 1e10, DType::Int32), {1, 3}, {-2147483648.0, 0, 2147483647}), "");
}

TEST_F(Interpreter, ClampsLookUpsButNotOneHots) {
  const Value indices = batch({3}, {-1, 1, 5}, DType::Int32);
  EXPECT_EQ(compare(gather(fixed({2, 1}, {7, 8}), indices), {3, 1}, {7, 8, 8}), "");
  EXPECT_EQ(compare(one_hot(indices, 2), {3, 2}, {0, 0, 0, 1, 0, 0}), "");
}

TEST_F(Interpreter, CorrelatesAndPadsMoreAfterThanBefore) {
  const Value x = batch({1, 1, 4, 1}, {1, 2, 3, 4});
  const Value filter = fixed({1, 2, 1, 1}, {10, 1});
  EXPECT_EQ(compare(conv(x, filter, {.padding = Padding::Same}), {1, 1, 4, 1}, {12, 23, 34, 40}),
            "");
  EXPECT_EQ(compare(conv(x, filter, {.dilations = {1, 2}}), {1, 1, 2, 1}, {13, 24}), "");
  const Value pooled = max_pool(-x, {.size = {1, 3}, .strides = {1, 2}, .padding = Padding::Same});
  EXPECT_EQ(compare(pooled, {1, 1, 2, 1}, {-1, -3}), "");
}

TEST_F(Interpreter, OrdersGatesAsKerasDoes) {
  // With linear activations: c = f c + i g and h = o c, where each gate gains its column times h.
  const Value projected = batch({1, 2, 4}, {1, 2, 3, 4, 5, 6, 7, 8});
  const Value kernel = fixed({1, 4}, {0, 0, 1, 0});
  Recurrence linear = {.activation = CellActivation::Linear,
                       .gate_activation = CellActivation::Linear};
  const RecurrentOutputs forward = recurrent(projected, kernel, linear);
  EXPECT_EQ(compare(forward.sequence, {1, 2, 1}, {12, 904}), "");
  EXPECT_EQ(compare(forward.states[1], {1, 1}, {113}), "");
  linear.reverse = true;
  const RecurrentOutputs backward = recurrent(projected, kernel, linear);
  EXPECT_EQ(compare(backward.sequence, {1, 2, 1}, {1412, 280}), "");
  EXPECT_EQ(compare(backward.states[0], {1, 1}, {1412}), "");
}

TEST_F(Interpreter, UpdatesFromOldValuesAndChangesNothing) {
  const auto a = std::make_shared<Variable>("a", Tensor::scalar(1));
  const auto b = std::make_shared<Variable>("b", Tensor::scalar(2));
  graph_.update(a, graph_.variable(b));
  graph_.update(b, graph_.variable(a));
  const Evaluation result = interpret(graph_, {}, {{b.get(), Tensor::scalar(5)}});
  EXPECT_EQ(result.updates[0].values<double>()[0], 5);
  EXPECT_EQ(result.updates[1].values<double>()[0], 1);
  EXPECT_EQ(a->value().values<float>()[0], 1);
}

TEST_F(Interpreter, ReportsCloseCalls) {
  graph_.add_output(relu(batch({1, 3}, {0, -0.001, 10})));
  EXPECT_DOUBLE_EQ(interpret(graph_, inputs_).margin, 1e-4);
}

TEST(Difference, ScalesWithTheMagnitudeAndIsExactAboutTheRest) {
  const auto differs = [](const std::vector<double>& a, const std::vector<double>& b) {
    return !difference(doubles({2}, a), doubles({2}, b), {.relative = 1e-3}).empty();
  };
  EXPECT_FALSE(differs({1000, 0.5}, {1000, 0}));
  EXPECT_TRUE(differs({100, 0.5}, {100, 0}));
  EXPECT_FALSE(differs({kNan, kInfinity}, {kNan, kInfinity}));
  EXPECT_TRUE(differs({kNan, 1}, {1, 1}));
  EXPECT_TRUE(differs({1, 1}, {kNan, 1}));
  EXPECT_TRUE(differs({-kInfinity, 1}, {kInfinity, 1}));
  EXPECT_TRUE(differs({kInfinity, 2}, {kInfinity, 1}));
  EXPECT_NE(difference(doubles({2, 1}, {1, 1}), doubles({1, 2}, {1, 1})), "");
  EXPECT_NE(difference(Tensor::of<int32_t>({1}, {1000001}), doubles({1}, {1000000})), "");
}

}  // namespace
}  // namespace tahr::test
