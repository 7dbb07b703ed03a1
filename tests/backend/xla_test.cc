// The accelerator back end, on $TAHR_TEST_DEVICE or else on XLA's CPU plug-in.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <set>

#include "backend/against_interpreter.h"
#include "backend/device.h"
#include "backend/xla/setup/installed.h"
#include "collective/sums/sum.h"
#include "graph/all_reduce.h"
#include "graph/fused/fused_ops.h"
#include "graph/gradients/gradient.h"
#include "support/cases/parts.h"

namespace tahr::test {
namespace {

using namespace graph;

std::string test_device() {
  setenv("TAHR_PROGRAM_CACHE", "off", 1);
  if (const char* named = std::getenv("TAHR_TEST_DEVICE")) return named;
  setenv("VIRTUAL_ENV", TAHR_TEST_ENVIRONMENT, 1);
  const auto found = backend::xla::find_installed(backend::xla::kCpuPlugin);
  return found.empty() ? "" : "pjrt:" + found[0].string();
}

class Xla : public testing::Test {
 protected:
  void SetUp() override {
    if (device_.empty()) GTEST_SKIP() << "needs xla-cpu-pjrt, which ./dev test installs";
  }

  std::unique_ptr<backend::Backend> open(const std::string& precision = "float32",
                                         std::optional<int64_t> devices = {}) const {
    return backend::make_xla_backend({device_, precision, devices}, collective::alone());
  }

  Trial on_device(Trial trial) const {
    trial.device = device_;
    return trial;
  }

  std::string device_ = test_device();
};

// Compiling takes longer than running, so each case gets one seed, whose batch can be short.
Trial only_trial(const Case& test_case, uint64_t seed) {
  Trial trial = trial_for(test_case, seed);
  trial.rows += 2;
  return trial;
}

constexpr uint64_t kSeedWithGradients = 1;

class XlaCases : public Xla, public testing::WithParamInterface<Case> {};

TEST_P(XlaCases, MatchTheInterpreter) {
  for (const uint64_t seed : seeds(kSeedWithGradients, 1)) {
    expect_matches_interpreter(GetParam(), on_device(only_trial(GetParam(), seed)));
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, XlaCases, testing::ValuesIn(all_cases()),
                         testing::PrintToStringParamName());

TEST(XlaTrials, ReachEveryOp) {
  std::set<Op> missed;
  for (int op = 0; op < kOpCount; ++op) missed.insert(static_cast<Op>(op));
  for (const Case& test_case : all_cases()) {
    const Trial trial = only_trial(test_case, kSeedWithGradients);
    Builder b(trial.seed, trial.size);
    build(b, test_case, trial.use, trial.rewrite ? trial.rows : 0);
    const std::vector<bool> live = b.graph().live_nodes();
    for (const Node& node : b.graph().nodes()) {
      if (live[node.id]) missed.erase(node.op);
    }
  }
  missed.erase(Op::StandIn);     // It is never compiled.
  missed.erase(Op::ListTokens);  // Only the CPU back end makes these two.
  missed.erase(Op::MoveTokens);
  missed.erase(Op::AllReduce);  // It has its own test below.
  for (const Op op : missed) ADD_FAILURE() << to_string(op);
}

TEST_F(Xla, MatchesTheInterpreterOnRandomGraphs) {
  for (const uint64_t seed : seeds(0, 4)) {
    expect_matches_interpreter(random_case(), on_device(only_trial(random_case(), seed)));
  }
}

Case sequences(Cell cell, int64_t steps) {
  const auto network = [cell, steps](Builder& b) {
    const Recurrence recurrence = {.cell = cell, .reverse = cell == Cell::Gru};
    const int64_t columns = 3 * recurrence.gates();
    const Value tokens = b.padded_tokens(steps, 9);
    const RecurrentExtras extras = {
        .initial_states = Values(recurrence.states(), b.input({kBatch, 3}, normal(0.5))),
        .mask = 1 - equal(cast(tokens, DType::Float32), 0),
        .dropout = b.data({kBatch, columns}, one_of({0, 1.25, 1.25}))};
    const Value first =
        run_cell(b, gather(b.variable({9, columns}), tokens), recurrence, extras).sequence;
    return cell == Cell::Lstm ? lstm(b, first, 2).states : Values{first};
  };
  return {"spans", network};
}

// 35 steps are two spans and three steps more.
TEST_F(Xla, GoesBackThroughLongSequencesInSpans) {
  for (const Cell cell : {Cell::Lstm, Cell::Gru, Cell::GruResetFirst}) {
    expect_matches_interpreter(sequences(cell, cell == Cell::Lstm ? 36 : 35), on_device({}));
  }
}

/// What is only for NVIDIA's GPUs: on $TAHR_TEST_DEVICE, or else on a simulated one.
class XlaCuda : public Xla {
 protected:
  void SetUp() override {
    Xla::SetUp();
    if (IsSkipped()) return;
    if (std::getenv("TAHR_TEST_DEVICE") == nullptr) {
      setenv("TAHR_TEST_CPU_PLUGIN", device_.substr(device_.find(':') + 1).c_str(), 1);
      device_ = "pjrt:" TAHR_TEST_SIMULATED_GPU;
    }
    if (!open()->describe().starts_with("cuda")) GTEST_SKIP() << "needs an NVIDIA GPU";
  }

  void TearDown() override {
    unsetenv("TAHR_GPU_KERNELS");
    unsetenv("TAHR_CUDNN_ATTENTION");
  }
};

TEST_F(XlaCuda, UnrollsTheTurnsOfASpan) {
  for (const Cell cell : {Cell::Lstm, Cell::Gru}) {
    expect_matches_interpreter(sequences(cell, 3), on_device({}));
  }
}

// Some queries see no key, and the last round has heads that cuDNN does not take.
TEST_F(XlaCuda, ComputesAttentionWithCudnnOnlyIfAsked) {
  const std::vector<Shape> masks = {{},           {kBatch, 1, 6, 4}, {kBatch, 1, 1, 4},
                                    {1, 4, 6, 4}, {kBatch, 1, 6, 1}, {}};
  for (size_t round = 0; round < masks.size(); ++round) {
    Builder b(round);
    const int64_t width = round + 1 < masks.size() ? 16 : 12;
    const int64_t groups = round % 3 == 0 ? 4 : 2;
    const Values heads = {b.input({kBatch, 6, 4, width}), b.input({kBatch, 4, groups, width}),
                          b.input({kBatch, 4, groups, width})};
    const Value mask = masks[round].empty() ? Value() : b.data(masks[round], one_of({0, 0, 1}));
    const Value mixed = attention(heads[0], heads[1], heads[2],
                                  {.scale = 0.3F, .zeroes = round % 2 == 0}, {.mask = mask});
    b.graph().add_output(mixed);
    for (const Value slope : gradients(sum(mixed * b.data(mixed.shape())), heads))
      b.graph().add_output(slope);
    const auto calls_cudnn = [](const auto& program) {
      return program->describe().find("SoftmaxBackward") != std::string::npos;
    };
    if (round == 0) {
      EXPECT_FALSE(calls_cudnn(open("mixed_bfloat16")->compile(b.graph(), 5)));
    }
    setenv("TAHR_CUDNN_ATTENTION", "1", 1);
    const auto program = open("mixed_bfloat16")->compile(b.graph(), 5);
    EXPECT_EQ(calls_cudnn(program), width == 16);
    const Sample sample = b.sample(4);
    const std::vector<Tensor>& outputs = program->run(sample.inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_EQ(difference(outputs[i], sample.expected.outputs[i], {.relative = 0.02}), "")
          << round << ", output " << i;
    }
  }
}

TEST_F(XlaCuda, RunsEveryRecurrentCaseAsPtx) {
  setenv("TAHR_GPU_KERNELS", "1", 1);
  int count = 0;
  for (const Case& test_case : all_cases()) {
    Trial trial = only_trial(test_case, kSeedWithGradients + count % 3);
    Builder b(trial.seed, trial.size);
    build(b, test_case, Use::Forward, 0);
    if (std::ranges::count(b.graph().nodes(), Op::Recurrent, &Node::op) == 0) continue;
    trial.kernel = "recurrent_forward";
    expect_matches_interpreter(test_case, on_device(trial));
    ++count;
  }
  EXPECT_GT(count, 20);
}

// Threads come in fours and in warps, and a block holds at most 128 units.
TEST_F(XlaCuda, RunsWideLayersWithEveryExtraAsPtx) {
  setenv("TAHR_GPU_KERNELS", "1", 1);
  const std::vector<std::pair<Cell, int64_t>> layers = {{Cell::Lstm, 128},
                                                        {Cell::Gru, 99},
                                                        {Cell::GruResetFirst, 42},
                                                        {Cell::Simple, 65},
                                                        {Cell::Lstm, 129}};
  for (const auto& layer : layers) {
    const auto network = [&layer](Builder& b) {
      const auto [cell, units] = layer;
      const Recurrence recurrence = {.cell = cell, .reverse = units % 2 == 1};
      const int64_t columns = units * recurrence.gates();
      const Value tokens = b.padded_tokens(8, 9);
      const RecurrentExtras extras = {
          .initial_states = Values(recurrence.states(), b.input({kBatch, units}, normal(0.5))),
          .mask = 1 - equal(cast(tokens, DType::Float32), 0),
          .dropout = b.data({kBatch, columns}, one_of({0, 1.25, 1.25}))};
      const Value projected = gather(b.variable({9, columns}), tokens);
      return Values{run_cell(b, projected, recurrence, extras).sequence};
    };
    const char* kernel = layer.second <= 128 ? "recurrent_backward" : "stablehlo.while";
    expect_matches_interpreter({"wide", network}, on_device({.rows = 7, .kernel = kernel}));
  }
}

TEST_F(Xla, DrawsTheBitsOfTheCpu) {
  Builder b(0);
  b.graph().add_output(random_uniform(b.keys(), {kBatch, 3, 331}, 7));
  const std::vector<Tensor> keys = b.draw_inputs(5);
  const auto on_cpu = backend::make_cpu_backend()->compile(b.graph(), 5);
  EXPECT_TRUE(same_bits(open()->compile(b.graph(), 5)->run(keys)[0], on_cpu->run(keys)[0]));
}

// A row of zeros would give an infinity, and an earlier batch NaN.
TEST_F(Xla, KeepsSpareRowsOutOfAShortBatch) {
  Builder b(0);
  const Value y = dense(b, log(b.data({kBatch, 4}, uniform(1, 2))), 3);
  for (const Value slope : gradients(sum(square(y)), b.sources())) b.graph().add_output(slope);
  const auto program = open()->compile(b.graph(), 6);
  std::vector<Tensor> poisoned = b.draw_inputs(5);
  std::ranges::fill(poisoned[0].values<float>(), NAN);
  program->run(poisoned);
  const Sample sample = b.sample(2);
  EXPECT_EQ(difference(program->run(sample.inputs)[0], sample.expected.outputs[0]), "");
}

TEST_F(Xla, SharesVariablesAmongProgramsAndWithTheHost) {
  const auto w = std::make_shared<Variable>("w", Tensor::of<float>({2}, {1, 2}));
  Graph doubling;
  doubling.update(w, doubling.variable(w) * 2);
  Graph reading;
  reading.add_output(sum(reading.variable(w)));
  const std::vector<int64_t> one_row = {1};
  std::vector<backend::Pending> sums;
  {
    const auto device = open();
    const auto twice = device->compile(doubling, 1);
    const auto read = device->compile(reading, 1);
    for (int step = 0; step < 3; ++step) {
      if (step == 2) w->edit()[0] = 100;
      twice->start({}, one_row);
      sums.push_back(read->start({}, one_row));
    }
  }
  EXPECT_EQ(sums[0]()[0].values<float>()[0], 6);
  EXPECT_EQ(sums[1]()[0].values<float>()[0], 12);
  EXPECT_EQ(sums[2]()[0].values<float>()[0], 216);
  EXPECT_EQ(w->value().values<float>()[1], 16);
}

// Five replicas do not divide among devices, and one has no rows. A compressing sum leaves the
// devices, so the program is cut at each.
TEST_F(Xla, SumsOverReplicasAsTheCpuDoes) {
  const std::vector<int64_t> rows = {3, 2, 0, 3, 1};
  const auto outcome = [&](backend::Backend& device, bool leaves_devices) {
    Builder b(0);
    const Value own = b.state({4});
    const Value x = tanh(b.data({kBatch, 4}) + own);
    const Value centred = x - all_reduce(sum(x, {0})) / all_reduce(b.graph().row_count());
    b.graph().add_output(all_reduce(sum(square(centred), {0})));
    b.graph().update(b.variables()[0], all_reduce(own) * 0.1 + sum(centred, {0}));
    const auto reducer =
        collective::make_sum(collective::alone(), {.replicas = 5, .compress = leaves_devices});
    backend::Replicas replicas = {5, reducer.get()};
    std::vector<VariablePtr>& copies = replicas.copies[b.variables()[0].get()];
    while (copies.size() < rows.size()) {
      copies.push_back(std::make_shared<Variable>("own", random_tensor(b.random(), {4})));
    }
    const auto program = device.compile(b.graph(), 3, replicas);
    program->run(b.draw_inputs(9), rows);
    std::vector<Tensor> results = {program->run(b.draw_inputs(9), rows)[0].clone()};
    for (const VariablePtr& copy : copies) results.push_back(copy->value().clone());
    return results;
  };
  const std::vector<Tensor> expected = outcome(*backend::make_cpu_backend(), false);
  const std::optional<int64_t> devices =
      std::getenv("TAHR_TEST_DEVICE") == nullptr ? std::optional(4) : std::nullopt;
  for (const bool leaves_devices : {false, true}) {
    const std::vector<Tensor> actual = outcome(*open("float32", devices), leaves_devices);
    for (size_t i = 0; i < actual.size(); ++i)
      EXPECT_EQ(difference(actual[i], expected[i]), "") << i;
  }
}

TEST_F(Xla, RoundsOnlyTheProductsOfMixedLayersToBfloat16) {
  Builder b(0);
  const Value x = b.data({kBatch, 5, 5, 8});
  const Values weights = {b.weights({8, 6}), b.weights({3, 3, 8, 6}), b.weights({8, 7})};
  const Value exact = matmul(x * 2, weights[2]);
  for (const Value y : {matmul(x, weights[0]), conv(x, weights[1], {}), exact}) {
    b.graph().add_output(y);
  }
  b.graph().add_output(gradients(sum(square(exact)), {weights[2]})[0]);
  setenv("NVIDIA_TF32_OVERRIDE", "0", 1);
  const auto device = backend::make_xla_backend(
      {.device = device_, .is_mixed = true, .unmixed = {b.variables()[2].get()}},
      collective::alone());
  const auto program = device->compile(b.graph(), 4);
  const Sample sample = b.sample(4);
  const std::vector<Tensor>& outputs = program->run(sample.inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    EXPECT_EQ(difference(outputs[i], sample.expected.outputs[i], {.relative = 0.01}), "");
    EXPECT_EQ(difference(outputs[i], sample.expected.outputs[i]).empty(), i >= 2) << i;
  }
}

}  // namespace
}  // namespace tahr::test
