// Each fast kernel, made sure to be chosen, on every instruction set that this machine can run.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "backend/against_interpreter.h"
#include "backend/backend.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/shortcuts.h"
#include "backend/device.h"
#include "core/switches.h"
#include "graph/fused/fused_ops.h"
#include "graph/gradients/gradient.h"
#include "graph/gradients/row_sparse.h"
#include "support/cases/parts.h"
#include "support/cases/transformers.h"

namespace tahr::test {
namespace {

using namespace graph;
using Forward = std::function<Values(Builder&)>;

class FastPath : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { backend::cpu::use_isa(GetParam()); }
  void TearDown() override { backend::cpu::use_isa(before_); }

  static bool has_vectors() { return GetParam() != "portable"; }

  /// Tries `count` seeds with `others` switched off, alternately for gradients and for updates.
  static void check(const std::string& kernel, std::string_view others, const Forward& forward,
                    uint64_t count, const std::vector<int64_t>& row_counts = {1, 2, 3, 7}) {
    const ScopedDisable disabled(others);
    const Case test_case = {kernel, forward, Gradient::Conventional};
    for (const uint64_t seed : seeds(0, count)) {
      const Trial trial = {.seed = seed,
                           .use = seed % 2 == 0 ? Use::Momentum : Use::Gradients,
                           .rows = row_counts[seed / 2 % row_counts.size()],
                           .kernel = kernel};
      if (!HasFailure()) expect_matches_interpreter(test_case, trial);
      if (!HasFailure() && seed % 4 == 0) expect_same_bits_on_any_threads(test_case, trial);
    }
  }

 private:
  std::string before_{backend::cpu::current_isa().name};
};

int64_t channels(Builder& b) { return b.choose<int64_t>({1, 2, 3, 7, 8, 16, 19, 33}); }

Value images(Builder& b, int64_t least_side, const Distribution& distribution = normal()) {
  return b.input({kBatch, b.pick(least_side, 14), b.pick(least_side, 14), channels(b)},
                 distribution);
}

Window three_by_three(Builder& b) {
  return {.size = {3, 3}, .padding = b.coin() ? Padding::Same : Padding::Valid};
}

Value any_conv(Builder& b, Value x, int64_t filters) {
  return conv_layer(b, x, filters, b.window(x.shape(), /*dilated=*/b.coin()));
}

Values conv_of_any_window(Builder& b) { return {any_conv(b, images(b, 1), channels(b))}; }

Distribution mostly_zero(double alive) {
  return [=](RandomStream& random) { return random.uniform() < alive ? random.normal() : 0; };
}

TEST_P(FastPath, EveryCase) {
  for (const Case& test_case : all_cases()) {
    if (!HasFailure()) expect_matches_interpreter(test_case, trial_for(test_case, 1));
  }
}

TEST_P(FastPath, DirectConvolution) {
  check(has_vectors() ? ": direct" : ": oneDNN", "winograd", conv_of_any_window, 24);
}

TEST_P(FastPath, OneDnnConvolution) { check(": oneDNN", "winograd,direct", conv_of_any_window, 4); }

TEST_P(FastPath, Winograd) {
  const Forward forward = [](Builder& b) -> Values {
    const Value y = conv_layer(b, images(b, 3), channels(b), three_by_three(b));
    return {b.coin() ? relu(y) : y};
  };
  check(": Winograd", "direct,sparse", forward, 24);
}

TEST_P(FastPath, WinogradInPieces) {
  const Forward forward = [](Builder& b) -> Values {
    Window window = {.strides = {b.pick(1, 3), b.pick(1, 3)},
                     .padding = b.coin() ? Padding::Same : Padding::Valid};
    window.size = {b.pick(1, 7), window.strides[1] + b.pick(1, 4)};
    const Value y = conv_layer(b, images(b, 7), b.coin() ? channels(b) : 50, window);
    return {b.coin() ? relu(y) : y};
  };
  check(": Winograd", "direct,sparse", forward, 12);
}

TEST_P(FastPath, ThinConvolution) {
  const Forward forward = [](Builder& b) -> Values {
    const int64_t few = b.pick(1, 3);
    const int64_t many = b.choose<int64_t>({48, 51});
    const bool narrows = b.coin();
    // The variable makes every use need the input's gradient, which alone is thin if x is.
    const Value x =
        b.input({kBatch, b.pick(1, 9), b.pick(2, 9), narrows ? many : few}) + b.variable({1});
    Window window = {.size = {b.pick(2, 4), 4}, .padding = Padding::Same};
    (b.coin() ? window.strides : window.dilations) = {b.pick(1, 2), b.pick(1, 2)};
    const Value y = conv_layer(b, x, narrows ? few : many, window);
    return {b.coin() ? relu(y) : y};
  };
  check(has_vectors() ? ", thin" : "", "winograd,sparse", forward, 10);
}

TEST_P(FastPath, WinogradOnOneGradientOrTinyImages) {
  const Forward forward = [](Builder& b) -> Values {
    const Window same = {.padding = Padding::Same};
    const Shape shape = {kBatch, b.pick(1, 5), b.pick(1, 41), channels(b)};
    const Shape filter = {3, 3, shape[3], 70};
    return {conv(b.data(shape), b.weights(filter), same),
            conv(b.input(shape), b.state(filter), same)};
  };
  check(": Winograd", "direct", forward, 4);
}

TEST_P(FastPath, WinogradAlongSequences) {
  const Forward forward = [](Builder& b) -> Values {
    Window window = {.padding = b.coin() ? Padding::Same : Padding::Valid};
    (b.coin() ? window.strides : window.dilations)[0] = b.pick(1, 3);
    window.size[0] = window.strides[0] + b.pick(1, 12);
    window.before[0] = window.padding == Padding::Valid ? b.pick(0, window.reach(0) - 1) : 0;
    const Value x = b.input({kBatch, window.reach(0) + b.pick(0, b.coin() ? 9 : 90), channels(b)});
    const int64_t filters = channels(b);
    const Value y = conv(x, b.weights({window.size[0], x.shape()[2], filters}), window);
    return {b.coin() ? relu(y + b.variable({filters})) : y};
  };
  check(": Winograd", "direct,sparse", forward, 16);
}

TEST_P(FastPath, ConvolutionByTaps) {
  const Forward forward = [](Builder& b) -> Values {
    if (b.coin()) return {relu(conv_of_any_window(b)[0])};
    const Value x = b.input({kBatch, 2, b.pick(1, 2), b.pick(250, 270)});
    return {conv_layer(b, x, b.pick(250, 270), {.size = {2, 1}, .padding = Padding::Same})};
  };
  check(": by taps", "tiled-convolution,filter-gradient-in-lanes,sparse", forward, 6);
}

TEST_P(FastPath, DepthwiseConvolution) {
  const Forward forward = [](Builder& b) -> Values {
    const Value x = b.input({kBatch, b.pick(1, 14), b.pick(1, 14), 1 + channels(b)});
    const Window window = b.window(x.shape(), /*dilated=*/b.coin());
    const int64_t filters = x.shape()[3] * (b.coin() ? 1 : 3);
    return {conv(x, b.weights({window.size[0], window.size[1], 1, filters}), window)};
  };
  check(": depthwise", "", forward, 12);
}

TEST_P(FastPath, WindowsThatTileARow) {
  const Forward forward = [](Builder& b) -> Values {
    const int64_t taps = b.pick(2, 4);
    const Value x = b.input({kBatch, b.pick(3, 9), taps * b.pick(1, 5), channels(b)});
    return {conv_layer(b, x, channels(b), {.size = {2, taps}, .strides = {b.pick(1, 2), taps}})};
  };
  check("", "winograd", forward, 4);
}

TEST_P(FastPath, CompiledChains) {
  using Block = Value (*)(Builder&, Value);
  const std::vector<Block> blocks = {
      [](Builder& b, Value x) { return batch_norm(b, x) + b.input(x.shape()); },
      [](Builder& b, Value x) { return relu(batch_norm(b, x)); },
      [](Builder& b, Value x) { return relu6(batch_norm(b, x)); },
      [](Builder& b, Value x) { return relu(batch_norm(b, x) + b.input(x.shape())); },
      [](Builder& b, Value x) {
        return relu(batch_norm(b, x) + batch_norm(b, b.input(x.shape())));
      },
      [](Builder& b, Value x) { return batch_norm(b, relu(x + b.variable({x.shape()[2]}))); },
      [](Builder& b, Value x) {
        const Value y = batch_norm(b, x);
        return y * sigmoid(y);
      },
      [](Builder& b, Value x) {
        const Value y = batch_norm(b, x);
        return select(greater_equal(y, 0), y, y * 0.2);
      },
  };
  for (const Block block : blocks) {
    const Forward forward = [=](Builder& b) -> Values {
      const int64_t width = b.choose<int64_t>({1, 3, 16, 24, 72, 80});
      const Value x = b.input({kBatch, b.pick(650, 900) / width, width});
      // The product keeps the loss out of the chains.
      return {matmul(block(b, x), b.weights({width, 2}))};
    };
    check(", compiled", "", forward, 4, {2, 3});
  }
}

// Any of the layers that take bands. None has a kink, which so many pixels would come too near.
Value layer_in_bands(Builder& b, Value x) {
  const int64_t width = x.shape()[3];
  const Window window = b.window(x.shape(), /*dilated=*/b.pick(0, 3) == 0);
  const Window same = {.size = {3, 3}, .padding = Padding::Same};
  switch (b.pick(0, 5)) {
    case 0: return conv_layer(b, x, b.pick(1, 9), window);
    case 1: return conv(x, b.weights({window.size[0], window.size[1], 1, width}), window);
    case 2: return concat({tanh(conv_layer(b, x, 9, same)), x}, 3);
    case 3: return x + conv_layer(b, batch_norm(b, x), width, same);
    case 4: return softmax(x) * x;
    default: return tanh(batch_norm(b, x));
  }
}

TEST_P(FastPath, ImagesInBands) {
  const Forward forward = [](Builder& b) -> Values {
    const Value image = b.input({kBatch, b.pick(25, 45), b.pick(22, 30), b.pick(2, 5)});
    Value x = max_pool(image, {.size = {b.pick(1, 3), 2},
                               .strides = {b.pick(1, 2), b.pick(1, 2)},
                               .padding = b.coin() ? Padding::Same : Padding::Valid});
    for (int layer = 0; layer < 3; ++layer) x = layer_in_bands(b, x);
    return {x};
  };
  check(" bands", "whole-images,winograd", forward, 6, {1, 3, 2});
  check(" bands", "whole-images,direct", forward, 6, {2, 1, 1});
}

TEST_P(FastPath, FilterGradientSplitByChannels) {
  const Forward forward = [](Builder& b) -> Values {
    const Value x = b.input({kBatch, 4, b.pick(3, 6), b.pick(60, 140)});
    const int64_t filters = b.pick(65, 140);
    return {b.coin() ? conv_layer(b, x, filters, three_by_three(b))
                     : conv_layer(b, x, filters, {.size = {1, 2}, .strides = {2, 1}})};
  };
  check("tasks", "filter-gradient-in-lanes", forward, 4, {2, 5});
}

TEST_P(FastPath, SparseGradientsBehindAnyPool) {
  const Forward forward = [](Builder& b) -> Values {
    const Value y = relu(any_conv(b, images(b, 1), b.coin() ? channels(b) : 70));
    const Value pooled = max_pool(y, b.window(y.shape(), /*dilated=*/false));
    return {b.coin() ? dropout(pooled, b.keys(), 0.4, 0) : pooled};
  };
  check(": sparse", "dense-gradient,winograd", forward, 24);
}

TEST_P(FastPath, SparseGradientsInSeveralBands) {
  const Forward forward = [](Builder& b) -> Values {
    const Value x = b.input({kBatch, b.pick(40, 50), b.pick(40, 50), b.choose<int64_t>({3, 16})});
    const Value y = any_conv(b, x, 3);
    return {b.coin() ? relu(y) : max_pool(y, b.window(y.shape(), /*dilated=*/false))};
  };
  check(": sparse", "dense-gradient,winograd", forward, 6, {1, 2});
}

TEST_P(FastPath, SparseGradientsOfTiesAndOfNothing) {
  const Forward forward = [](Builder& b) -> Values {
    const Value x = images(b, 4, integers(0, 1));
    const Value y = conv(x, b.variable({2, 2, x.shape()[3], channels(b)}, integers(-1, 1)), {});
    const Value pooled = max_pool(y, {.size = {2, 2}, .strides = {b.pick(1, 2), 2}});
    return {b.coin() ? pooled : relu(pooled - 1000)};
  };
  const ScopedDisable disabled("dense-gradient");
  for (const uint64_t seed : seeds(0, 8)) {  // No updates: they would break the ties.
    expect_matches_interpreter({"ties", forward}, {.seed = seed, .rows = 3, .kernel = ": sparse"});
  }
}

TEST_P(FastPath, SparseGradientsTurnDense) {
  // A row's shift leaves nearly all of it alive, or nearly none, so tiles go both ways.
  const Forward forward = [](Builder& b) -> Values {
    const Value y = conv_layer(b, b.input({kBatch, 14, 14, 32}), 64, {.size = {2, 2}});
    const Value shifted = y + b.data({kBatch, 1, 1, 1}, one_of({-2.5, 6, 6}));
    return {dropout(relu(shifted), b.keys(), 0.01, 0)};
  };
  backend::cpu::sparse_conv_tile.was_taken();
  backend::cpu::dense_conv_tile.was_taken();
  check(has_vectors() ? "when dense" : "", "relu-last,winograd", forward, 2, {6});
  if (!has_vectors()) return;
  EXPECT_TRUE(backend::cpu::sparse_conv_tile.was_taken());
  EXPECT_TRUE(backend::cpu::dense_conv_tile.was_taken());
}

TEST_P(FastPath, LargeProducts) {
  const Forward forward = [](Builder& b) -> Values {
    const bool is_deep = b.coin();
    const Value x = b.input({kBatch, is_deep ? b.pick(1500, 2000) : b.pick(130, 450)},
                            mostly_zero(b.choose<double>({0, 0.2, 1})));
    const Value y = dense(b, x, is_deep ? b.pick(17, 140) : b.pick(130, 300));
    return {b.coin() ? relu(y - 0.5) : relu(y)};
  };
  check("MatMulWeightGrad", "", forward, 10, {5, 1, 37, 150, 9});
}

TEST_P(FastPath, UpdateInsideTheWeightGradient) {
  const Forward forward = [](Builder& b) -> Values {
    return {dense(b, b.data({kBatch, b.pick(400, 500)}, mostly_zero(b.coin() ? 0.3 : 1)),
                  b.pick(100, 200))};
  };
  for (const uint64_t seed : seeds(0, 3)) {
    expect_matches_interpreter(
        {"update", forward}, {.seed = seed, .use = Use::Momentum, .rows = 21, .kernel = ", then"});
  }
}

TEST_P(FastPath, AttentionInSeveralBlocks) {
  const Forward forward = [](Builder& b) {
    const int64_t steps = b.pick(65, 110);
    return any_attention(b, steps, b.coin() ? steps : b.pick(97, 200));
  };
  check("AttentionGrad", "", forward, 4, {1, 2});
}

TEST_P(FastPath, CrossEntropyInSeveralChunksAndBlocks) {
  const Forward forward = [](Builder& b) {
    return b.coin() ? any_cross_entropy(b, 330, 70) : any_cross_entropy(b, 9, b.pick(600, 1100));
  };
  check("SoftmaxCrossEntropyGrad", "", forward, 4, {2});
}

TEST_P(FastPath, LargeProductsOfTokens) {
  const Forward forward = [](Builder& b) -> Values {
    const Value x = b.input({kBatch, 14, 1, b.pick(470, 480)}) * b.variable({1});
    const Value w = b.state({x.shape()[3], b.pick(560, 600)}, normal(0.05));
    const Value y = reshape(attention(x, x, x, {.scale = 0.01F}), {kBatch, 14, kUnknown});
    return {(dense(b, y, w.shape()[1]) + matmul(y, w)) *
            b.data({kBatch, 14, 1}, one_of({0, 1, 1}))};
  };
  check("MatMulInputGrad", "", forward, 1, {3});
}

TEST_P(FastPath, GeluComputedAgainForAWeightGradient) {
  const Forward forward = [](Builder& b) -> Values {
    const Value x = b.input({kBatch, 9, 1, b.pick(100, 130)}) * b.variable({1});
    const Value y = reshape(attention(x, x, x, {.scale = 0.01F}), {kBatch, 9, kUnknown});
    const Value hidden = gelu(dense(b, y, b.pick(200, 260)), b.coin());
    const Value z = reshape(dense(b, hidden, 100), {kBatch, 9, 1, 100});
    return {attention(z, z, z, {.scale = 0.01F})};
  };
  check("], again", "", forward, 2, {4});
}

TEST_P(FastPath, SharedPrefix) {
  const Forward forward = [](Builder& b) -> Values {
    Recurrence recurrence = random_recurrence(b);
    recurrence.cell =
        b.choose<Cell>({Cell::Lstm, Cell::Lstm, Cell::Gru, Cell::GruResetFirst, Cell::Simple});
    const Value padded = b.padded_tokens(b.pick(2, 40), 9);
    const Value tokens = recurrence.reverse && b.coin() ? reverse(padded, 1) : padded;
    const RecurrentOutputs y =
        run_cell(b, dense(b, gather(b.variable({9, 5}), tokens), recurrence.gates() * channels(b)),
                 recurrence);
    return b.choose<Values>(
        {{y.states[0]}, {y.sequence}, {y.states.back()}, {y.sequence, y.states.back()}});
  };
  check("after the shared prefix", "", forward, 18, {8, 13, 53});
}

// As Keras's optimizers on TensorFlow ask for it, behind a folded Embedding.
TEST_P(FastPath, RecurrentGradientOfEachLookUp) {
  const Forward forward = [](Builder& b) -> Values {
    Recurrence recurrence = random_recurrence(b);
    recurrence.cell = b.choose<Cell>({Cell::Lstm, Cell::Gru, Cell::GruResetFirst, Cell::Simple});
    const Value tokens = b.padded_tokens(b.pick(2, 40), 9);
    const Value table = b.variable({9, channels(b)});
    const Value kernel = b.weights({table.shape()[1], recurrence.gates() * channels(b)});
    const RecurrentOutputs y = run_cell(b, gather(matmul(table, kernel), tokens), recurrence);
    const Value sums = gradients(sum(square(b.coin() ? y.sequence : y.states[0])), {table})[0];
    const Value each = look_up_gradients(sums).at(tokens);
    return b.coin() ? Values{each} : Values{sums, square(each)};
  };
  const Case test_case = {"each look-up", forward, Gradient::None};
  for (const uint64_t seed : seeds(0, 16)) {
    const Trial trial = {.seed = seed,
                         .use = Use::Forward,
                         .rows = seed % 2 == 0 ? 3 : 37,
                         .rewrite = false,
                         .kernel = "back to each look-up"};
    if (!HasFailure()) expect_matches_interpreter(test_case, trial);
  }
}

TEST_P(FastPath, RecurrentGradientThatVanishes) {
  const Forward forward = [](Builder& b) -> Values {
    const int64_t units = channels(b);
    const Value forgetful = b.input({kBatch, 90, 4 * units}, normal(0.5, -3));
    const Value kernel = b.variable({units, 4 * units}, normal(0.01));
    const Value mask = b.coin() ? b.data({kBatch, 90}, one_of({0, 1, 1, 1})) : Value();
    return {recurrent(forgetful, kernel, {.reverse = b.coin()}, {.mask = mask}).states[0]};
  };
  backend::cpu::vanished_recurrent_gradient.was_taken();
  check("RecurrentGrad", "", forward, 6);
  EXPECT_TRUE(backend::cpu::vanished_recurrent_gradient.was_taken());
}

TEST_P(FastPath, WideRecurrence) {
  const Forward forward = [](Builder& b) -> Values {
    return {lstm(b, b.input({kBatch, 4, 3}), b.pick(100, 140)).sequence};
  };
  check("RecurrentGrad", "", forward, 2, {15});
}

// A weight that is not finite spoils the result even where all that it meets is zero.
TEST_P(FastPath, SkipsNoNanOrInfinity) {
  const std::vector<Forward> models = {
      [](Builder& b) { return Values{dense(b, b.data({kBatch, 300}, mostly_zero(0)), 300)}; },
      [](Builder& b) {
        const Value y =
            conv_layer(b, b.data({kBatch, 12, 12, 32}, mostly_zero(0)), 32, {.size = {3, 3}});
        return Values{max_pool(relu(y), {.size = {2, 2}, .strides = {2, 2}})};
      },
      [](Builder& b) {
        const Value table = b.variable({1, 4});
        return Values{lstm(b, gather(table, b.padded_tokens(9, 2)), 5).states[0]};
      },
  };
  for (const Forward& model : models) {
    for (const float poison : {NAN, INFINITY}) {
      Builder b(0);
      build(b, {"poisoned", model}, Use::Sgd, 16);
      const auto program = backend::make_cpu_backend()->compile(b.graph(), 16);
      const std::span<float> weights = b.variables()[0]->edit();
      weights[weights.size() / 2] = poison;
      weights[weights.size() / 2 + 1] = -poison;
      weights[weights.size() / 2 - 1] = poison;
      weights[weights.size() / 2 - 2] = poison;
      const float loss = program->run(b.draw_inputs(16))[0].values<float>()[0];
      EXPECT_FALSE(std::isfinite(loss)) << program->describe();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Isa, FastPath, testing::ValuesIn(backend::cpu::supported_isas()),
                         [](const auto& entry) { return entry.param; });

TEST(CpuPlan, TrainsOnFewPixelsWithoutWinogradGoingForward) {
  const auto has_winograd = [](Use use, int64_t rows) {
    Builder b(0);
    const Forward forward = [](Builder& builder) -> Values {
      return {relu(conv_layer(builder, builder.data({kBatch, 10, 10, 64}), 32, {.size = {3, 3}}))};
    };
    build(b, {"convolution", forward}, use, rows);
    const std::string plan = backend::make_cpu_backend()->compile(b.graph(), rows)->describe();
    return plan.find("+ bias + ReLU: Winograd") != std::string::npos;
  };
  if (!has_winograd(Use::Forward, 8)) GTEST_SKIP() << "Winograd does not pay on this processor";
  EXPECT_FALSE(has_winograd(Use::Momentum, 8));
  EXPECT_TRUE(has_winograd(Use::Momentum, 16));
}

// The results would be the same if they were read, so the padding's values are a poison.
TEST(CpuPlan, NeverReadsTokensThatCannotReachTheLoss) {
  const auto loss_with_poison = [] {
    Builder b(0);
    const Forward forward = [](Builder& builder) -> Values {
      const Value real = builder.data({kBatch, 40, 1, 1}, one_of({0, 1, 1}));
      const Value x = dense(builder, select(real, builder.data({kBatch, 40, 2, 4}), NAN), 4);
      const Value y = attention(x, x, x, {}, {.mask = reshape(real, {kBatch, 1, 1, 40})});
      return {mean(dense(builder, y, 3) * real, {1})};
    };
    build(b, {"padded", forward}, Use::Sgd, 3);
    const auto program = backend::make_cpu_backend()->compile(b.graph(), 3);
    program->run(b.draw_inputs(3));
    return program->run(b.draw_inputs(3))[0].values<float>()[0];
  };
  EXPECT_TRUE(std::isfinite(loss_with_poison()));
  const ScopedDisable disabled("skip-tokens");
  EXPECT_TRUE(std::isnan(loss_with_poison()));
}

Values head_on_frozen_trunk(Builder& b) {
  const Value x = b.data({kBatch, 20}, mostly_zero(0.5));
  const Value wide = relu(matmul(x, b.state({20, 1100}, normal(0.2))));
  const Value deep = relu(matmul(wide, b.state({1100, 1000}, normal(0.04))));
  const Value features = matmul(deep, b.state({1000, 9}, normal(0.04)));
  return {dense(b, dropout(features, b.keys(), 0.25, 0), 3)};
}

TEST(CpuTrunkCache, MatchesTheInterpreter) {
  expect_matches_interpreter({"trunk", head_on_frozen_trunk},
                             {.use = Use::Momentum, .rows = 3, .kernel = "frozen trunk"});
}

// A resumed run starts with nothing kept, and must still give the same bits.
TEST(CpuTrunkCache, GivesTheBitsOfAFreshProgramUntilTheTrunkChanges) {
  Builder b(0);
  build(b, {"trunk", head_on_frozen_trunk}, Use::Momentum, 9);
  const auto program = backend::make_cpu_backend()->compile(b.graph(), 9);
  std::vector<Tensor> inputs = b.draw_inputs(9);
  program->run(inputs);
  for (Tensor& input : inputs) input = input.rows(3, 8);
  for (const bool changes_trunk : {false, true}) {
    if (changes_trunk) b.variables()[0]->edit()[0] += 1;
    std::vector<Tensor> before;
    for (const auto& variable : b.variables()) before.push_back(variable->value().clone());
    backend::cpu::reused_trunk.was_taken();
    const Tensor got = program->run(inputs)[0].clone();
    EXPECT_EQ(backend::cpu::reused_trunk.was_taken(), !changes_trunk);
    for (size_t i = 3; i < before.size(); ++i) b.variables()[i]->assign(before[i]);
    EXPECT_TRUE(same_bits(got, backend::make_cpu_backend()->compile(b.graph(), 9)->run(inputs)[0]));
  }
}

// The oracle gets factors that are rounded already, and the kernel must round the others to those.
TEST(CpuBfloat16, RoundsTheFactorsOfLargeProducts) {
  const auto mixed = backend::make_cpu_backend({.precision = "mixed_bfloat16"}, 2);
  if (mixed->describe().find("bfloat16") == std::string::npos) GTEST_SKIP() << "no AVX512-BF16";
  for (const uint64_t seed : seeds(0, 4)) {
    Builder b(seed);
    const Distribution exact = integers(-100, 100);
    const int64_t depth = b.pick(130, seed % 2 == 0 ? 200 : 600);
    const int64_t rows = seed % 2 == 0 ? b.pick(97, 120) : b.pick(1, 12);
    const Value x = b.input({kBatch, depth}, exact);
    const Value y = matmul(x, b.variable({depth, b.pick(130, 200)}, exact));
    b.graph().add_output(y);
    for (const Value slope : gradients(sum(y * b.data(y.shape(), exact)), b.sources())) {
      b.graph().add_output(slope);
    }
    const Sample sample = b.sample(rows);
    for (Tensor input : sample.inputs) {
      for (float& value : input.values<float>()) value *= 1.001F;
    }
    const auto program = mixed->compile(b.graph(), rows);
    const std::vector<Tensor>& outputs = program->run(sample.inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_EQ(difference(outputs[i], sample.expected.outputs[i], {.relative = 1e-6}), "") << seed;
    }
  }
}

TEST(CpuPlan, FoldsNormalizationAtInference) {
  Builder b(0);
  const Case model = {
      "inference", [](Builder& builder) -> Values {
        const Value y = conv_layer(builder, builder.data({kBatch, 9, 9, 4}), 8, {.size = {2, 2}});
        const Value scale = builder.variable({8}) / sqrt(builder.state({8}, uniform(1, 2)));
        return {relu((y - builder.state({8})) * scale + builder.variable({8}))};
      }};
  build(b, model, Use::Forward, 4);
  const std::string plan = backend::make_cpu_backend()->compile(b.graph(), 4)->describe();
  const std::string each_run = plan.substr(plan.find("tiles of"));
  EXPECT_THAT(each_run, testing::HasSubstr("+ bias + ReLU"));
  EXPECT_THAT(each_run, testing::Not(testing::HasSubstr("elementwise")));
}

}  // namespace
}  // namespace tahr::test
