// The model of a step on many cores, and the cuts that only a large step gets.

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <string>

#include "backend/against_interpreter.h"
#include "backend/backend.h"
#include "backend/cpu/plan/speed_up.h"
#include "core/switches.h"
#include "graph/fused/fused_ops.h"
#include "support/cases/parts.h"
#include "support/cases/transformers.h"

namespace tahr::test {
namespace {

using namespace graph;
using namespace backend::cpu;

constexpr double kLong = 1e12;  // Cycles beside which barriers do not count.

// Each kernel call in a phase of its own.
Plan plan_of(std::vector<KernelCall> calls) {
  Plan plan = {.max_rows = 32, .calls = std::move(calls)};
  for (CallId id = 0; id < plan.calls.size(); ++id) plan.phases.push_back({.calls = {id}});
  return plan;
}

double speed_up(const Plan& plan, int cores, const Timings& timings = {}) {
  const auto seconds = [&](int count) {
    const std::vector<double> phases = predict_phases(plan, timings, count);
    return std::accumulate(phases.begin(), phases.end(), 0.0);
  };
  return seconds(1) / seconds(cores);
}

TEST(SpeedUp, CountsSerialCallsAndTheLastWaveOfTasks) {
  const Plan amdahl = plan_of({{.tasks = 64, .cycles = 9 * kLong}, {.cycles = kLong}});
  EXPECT_NEAR(speed_up(amdahl, 32), 10 / (9.0 / 32 + 1), 1e-3);
  EXPECT_NEAR(speed_up(plan_of({{.tasks = 33, .cycles = kLong}}), 32), 16.5, 1e-3);
}

TEST(SpeedUp, LetsThreadsTakeEachOthersTasks) {
  Plan plan = plan_of({{.cycles = kLong}, {.tasks = 100, .cycles = kLong}});
  plan.phases = {{.calls = {0, 1}}};
  EXPECT_NEAR(speed_up(plan, 2), 2, 0.011);
}

TEST(SpeedUp, CountsABarrierForEachRound) {
  EXPECT_GT(speed_up(plan_of({{.tasks = 64, .cycles = 1e7}}), 64), 50);
  EXPECT_LT(speed_up(plan_of({{.tasks = 64, .rounds = 1000, .cycles = 1e7}}), 64), 1);
}

TEST(SpeedUp, CountsTheSumsOfLanes) {
  Plan plan = plan_of({{.kind = KernelCall::Kind::Tile, .outputs = {0}, .cycles = 1e9},
                       {.inputs = {0}, .outputs = {1}}});
  plan.buffers = {{.kind = Buffer::Kind::Lanes}, {}};
  plan.phases[0] = {.kind = KernelCall::Kind::Tile, .calls = {0}, .lanes = 16, .tile_rows = 1};
  EXPECT_NEAR(speed_up(plan, 32), 16, 1e-2);
  plan.buffers[0].touched = int64_t{1} << 32;
  EXPECT_LT(speed_up(plan, 32), 4);
}

TEST(SpeedUp, PrefersMeasuredTimes) {
  const Timings timings = {.tasks = {{{0, 0, {0, 0, 0}}, 3.0}, {{0, 0, {0, 0, 1}}, 1.0}}};
  EXPECT_NEAR(speed_up(plan_of({{.tasks = 2, .cycles = kLong}}), 2, timings), 4.0 / 3, 1e-3);
}

double predicted_on_32(const std::function<Values(Builder&)>& forward) {
  Builder b(0);
  build(b, {"large", forward}, Use::Momentum, 32);
  const std::string plan = backend::make_cpu_backend(1)->compile(b.graph(), 32)->describe();
  return std::stod(plan.substr(plan.rfind(" on 8, ") + 7));
}

TEST(ManyCores, ALongStepOfConvolutionsGetsMoreLanes) {
  const auto forward = [](Builder& b) -> Values {
    Value x = b.data({kBatch, 32, 32, 64});
    for (int layer = 0; layer < 40; ++layer) {
      x = relu(batch_norm(b, conv_layer(b, x, 64, {.size = {3, 3}, .padding = Padding::Same})));
    }
    return {mean(x, {1, 2})};
  };
  const double wide = predicted_on_32(forward);
  const ScopedDisable disabled("many-lanes");
  EXPECT_GT(wide, 1.3 * predicted_on_32(forward));
}

TEST(ManyCores, ALossOverManyTokensHasAPartForEachCore) {
  const auto forward = [](Builder& b) -> Values {
    const Value labels = b.indices({kBatch, 256}, 0, 9999);
    const Value x = b.data({kBatch, 256, 64});
    return {softmax_cross_entropy(x, labels, b.variable({64, 10000}), {}, false).losses};
  };
  EXPECT_GT(predicted_on_32(forward), 20);
}

TEST(ManyCores, ALossInWideBlocksMatchesTheInterpreter) {
  const Case wide = {"wide",
                     [](Builder& b) { return any_cross_entropy(b, 5, b.pick(4100, 4350)); }};
  for (const uint64_t seed : seeds(0, 2)) {
    const Trial trial = {.seed = seed, .rows = 2, .kernel = "in 4 tasks"};
    expect_matches_interpreter(wide, trial);
    expect_same_bits_on_any_threads(wide, trial);
  }
}

TEST(ManyCores, APaddedBatchIsCutFurtherWithTheSameBits) {
  constexpr int64_t kRows = 256;
  // One product is dense, one sparse, and one so near the limit that its parts could differ.
  const auto forward = [](Builder& b) -> Values {
    const Value x = b.data({kBatch, 12, 1, 470});
    const Value y = reshape(attention(x, x, x, {.scale = 0.01F}), {kBatch, 12, kUnknown});
    const auto keep = [&](const auto& draw) { return y * b.data({kBatch, 12, 470}, draw); };
    const Value sum = dense(b, y, 570) + dense(b, keep(one_of({0, 0, 0, 1})), 570) +
                      dense(b, keep(one_of({0, 0, 0, 0, 1, 1, 1, 1, 1})), 570);
    return {sum * b.data({kBatch, 12, 1}, one_of({0, 0, 0, 1, 1}))};
  };
  Builder b(0);
  build(b, {"padded", forward}, Use::Forward, kRows);
  const std::vector<Tensor> inputs = b.draw_inputs(kRows);
  const auto run_on = [&](int threads) {
    return backend::make_cpu_backend(threads)->compile(b.graph(), kRows)->run(inputs)[0].clone();
  };
  const Tensor expected = run_on(1);
  for (const int threads : {5, 32}) {
    const Tensor found = run_on(threads);
    EXPECT_TRUE(std::ranges::equal(found.values<float>(), expected.values<float>())) << threads;
  }
}

}  // namespace
}  // namespace tahr::test
