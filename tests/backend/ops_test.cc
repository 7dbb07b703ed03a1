#include <gtest/gtest.h>
#include <tahr/core/error.h>

#include <algorithm>
#include <cmath>

#include "backend/against_interpreter.h"
#include "backend/backend.h"
#include "core/switches.h"
#include "graph/gradients/gradient.h"
#include "support/cases/parts.h"

namespace tahr::test {
namespace {

using namespace graph;

Trial with_many_rows(Trial trial) {
  trial.size = Size::Small;
  trial.rows = 130 + 23 * trial.rows;
  return trial;
}

class Cpu : public testing::TestWithParam<Case> {
 protected:
  static void check_seeds(uint64_t first, uint64_t count,
                          void (*check)(const Case&, const Trial&)) {
    for (const uint64_t seed : seeds(first, count)) {
      if (!HasFailure()) check(GetParam(), trial_for(GetParam(), seed));
    }
  }
};

TEST_P(Cpu, MatchesTheInterpreter) { check_seeds(0, 8, expect_matches_interpreter); }

TEST_P(Cpu, MatchesTheInterpreterWithFastPathsOff) {
  const ScopedDisable disabled("all");
  check_seeds(100, 2, expect_matches_interpreter);
}

TEST_P(Cpu, MatchesTheInterpreterOnManyRows) {
  check_seeds(301, 1, [](const Case& test_case, const Trial& trial) {
    expect_matches_interpreter(test_case, with_many_rows(trial));
  });
}

TEST_P(Cpu, MatchesTheInterpreterOnManyChannels) {
  check_seeds(403, 1, [](const Case& test_case, const Trial& trial) {
    Trial wide = trial;
    wide.size = Size::Wide;
    wide.rows = std::min<int64_t>(trial.rows, 3);
    expect_matches_interpreter(test_case, wide);
  });
}

TEST_P(Cpu, GivesTheSameBitsOnAnyThreads) {
  check_seeds(201, 2, [](const Case& test_case, const Trial& trial) {
    Trial several_tiles = trial;
    several_tiles.rows += 30;
    expect_same_bits_on_any_threads(test_case, several_tiles);
  });
}

INSTANTIATE_TEST_SUITE_P(Cases, Cpu, testing::ValuesIn(all_cases()),
                         testing::PrintToStringParamName());

TEST(CpuOnRandomGraphs, MatchesTheInterpreter) {
  for (const uint64_t seed : seeds(0, 400)) {
    if (!HasFailure()) expect_matches_interpreter(random_case(), trial_for(random_case(), seed));
  }
}

TEST(CpuOnRandomGraphs, MatchesTheInterpreterOnManyRows) {
  for (const uint64_t seed : seeds(2000, 60)) {
    Trial trial = with_many_rows(trial_for(random_case(), seed));
    if (!HasFailure()) expect_matches_interpreter(random_case(), trial);
  }
}

TEST(CpuOnRandomGraphs, GivesTheSameBitsOnAnyThreads) {
  for (const uint64_t seed : seeds(1000, 100)) {
    if (!HasFailure())
      expect_same_bits_on_any_threads(random_case(), trial_for(random_case(), seed));
  }
}

/// The cases judge an element by its tensor's magnitude. This judges each by its own, from 1e-20
/// to `largest`, because losses take logarithms of small results.
void expect_accurate(Value (*function)(Value), double largest, bool negative_too) {
  constexpr int64_t kCount = 4001;
  Builder b(0);
  const Value y = function(b.data({kBatch, kCount}, [=](RandomStream& random) {
    const double size = largest * std::pow(1e-20 / largest, std::pow(random.uniform(), 3));
    return negative_too && random.below(2) == 0 ? -size : size;
  }));
  b.graph().add_output(y);
  const Sample sample = b.sample(1);
  const Tensor actual =
      backend::make_cpu_backend()->compile(b.graph(), 1)->run(sample.inputs)[0].clone();
  for (int64_t i = 0; i < kCount; ++i) {
    const double expected = sample.expected.outputs[0].values<double>()[i];
    ASSERT_NEAR(actual.values<float>()[i], expected, 1e-5 * std::abs(expected))
        << to_string(y.op()) << " of " << sample.inputs[0].values<float>()[i];
  }
}

TEST(CpuFunctions, AreAccurateOverTheirWholeRange) {
  expect_accurate(exp, 80, true);
  expect_accurate(sigmoid, 80, true);
  expect_accurate(tanh, 1e3, true);
  expect_accurate(erf, 1e3, true);
  expect_accurate(log, 1e30, false);
  expect_accurate(log1p, 1e30, false);
  expect_accurate(log1p, 0.999, true);
  expect_accurate(sqrt, 1e30, false);
  expect_accurate([](Value x) { return pow(x, 0.75); }, 1e6, false);
}

TEST(CpuFunctions, SaturateOnHugeArguments) {
  const Case huge = {"huge", [](Builder& b) {
                       const Value x =
                           b.input({kBatch, 19}, one_of({-3e38, -1e10, -200, 200, 1e10, 3e38}));
                       return Values{exp(x), tanh(x), sigmoid(x), erf(x)};
                     }};
  expect_matches_interpreter(huge, {.use = Use::Forward});
}

TEST(CpuProgram, OutlivesItsGraphAndItsBackend) {
  std::unique_ptr<backend::Program> program;
  Sample sample;
  {
    Builder b(0);
    const Value x = dense(b, b.input({kBatch, 5}), 7);
    b.graph().add_output(x * b.graph().constant(random_tensor(b.random(), {7})));
    sample = b.sample(3);
    program = backend::make_cpu_backend()->compile(b.graph(), 3);
  }
  EXPECT_EQ(difference(program->run(sample.inputs)[0], sample.expected.outputs[0]), "");
}

TEST(CpuProgram, SeesTheUpdatesOfAnother) {
  Builder b(0);
  const Value features = conv_layer(b, b.data({kBatch, 8, 8, 16}), 16, {.size = {3, 3}});
  const Value y = lstm(b, reshape(features, {kBatch, 6, kUnknown}), 8).states[0];
  b.graph().add_output(y);
  const auto backend = backend::make_cpu_backend();
  const auto predict = backend->compile(b.graph(), 4);
  const Values slopes = gradients(sum(square(y)), b.sources());
  for (size_t i = 0; i < slopes.size(); ++i) {
    b.graph().update(b.variables()[i], b.sources()[i] - 0.1 * slopes[i]);
  }
  const auto train = backend->compile(b.graph(), 4);
  for (int step = 0; step < 3; ++step) {
    const Sample sample = b.sample(4);
    EXPECT_EQ(difference(predict->run(sample.inputs)[0], sample.expected.outputs[0]), "") << step;
    train->run(sample.inputs);
  }
}

TEST(CpuProgram, ForgetsTheRowsOfEarlierBatches) {
  for (const Case& model : model_cases()) {
    if (model.gradient == Gradient::None) continue;
    Builder b(1, Size::Large);
    build(b, model, Use::Gradients, 19);
    const auto program = backend::make_cpu_backend()->compile(b.graph(), 19);
    std::vector<Tensor> poisoned = b.draw_inputs(19);
    for (Tensor& input : poisoned) {
      if (input.dtype() == DType::Float32) std::ranges::fill(input.values<float>(), NAN);
    }
    program->run(poisoned);
    for (const Tensor& output : program->run(b.draw_inputs(6))) {
      const Tensor floats = output.cast(DType::Float32);
      EXPECT_TRUE(std::ranges::all_of(floats.values<float>(), [](float x) {
        return std::isfinite(x);
      })) << model.name;
    }
  }
}

TEST(CpuProgram, RefusesInputsThatDoNotFit) {
  Builder b(0);
  const Value x = b.input({kBatch, 3});
  b.graph().add_output(x + b.input({kBatch, 1}));
  const auto program = backend::make_cpu_backend()->compile(b.graph(), 4);
  const auto floats = [](const Shape& shape) { return Tensor(DType::Float32, shape); };
  const std::vector<std::vector<Tensor>> wrong = {
      {floats({2, 3})},
      {floats({5, 3}), floats({5, 1})},
      {floats({0, 3}), floats({0, 1})},
      {floats({2, 3}), floats({3, 1})},
      {floats({2, 2}), floats({2, 1})},
      {floats({}), floats({2, 1})},
      {Tensor(DType::UInt8, {2, 3}), floats({2, 1})},
  };
  for (const std::vector<Tensor>& inputs : wrong) EXPECT_THROW(program->run(inputs), Error);
}

TEST(CpuBackend, RefusesWhatItCannotPlan) {
  for (const Shape& shape : {Shape{kBatch, kUnknown}, Shape{kBatch, 1 << 20, 1 << 20}}) {
    Graph graph;
    graph.add_output(tanh(graph.input({DType::Float32, shape})));
    EXPECT_THROW(backend::make_cpu_backend()->compile(graph, 1000), InputError);
  }
}

}  // namespace
}  // namespace tahr::test
