// What cannot be compared with Keras: random draws, refusals, and the C++ names.

#include <gmock/gmock.h>
#include <tahr/nn/math_layers.h>
#include <tahr/nn/model.h>
#include <tahr/nn/preprocessing_layers.h>
#include <tahr/nn/spatial_layers.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "nn/layers/spatial/sliding.h"
#include "support/builder.h"
#include "support/errors.h"

namespace tahr::nn {
namespace {

using Doubles = std::vector<double>;

/// What `layer` makes in training of so many copies of `row`, one after another.
Doubles in_training(const Layer& layer, const Tensor& row, int64_t rows) {
  test::Builder b(0);
  Shape shape = row.shape();
  shape.insert(shape.begin(), kBatch);
  ForwardContext context(b.graph(), ForwardContext::Kind::Training, b.keys());
  b.graph().add_output(layer.impl()->call(context, {broadcast(b.graph().constant(row), shape)})[0]);
  const Tensor y = test::interpret(b.graph(), b.draw_inputs(rows)).outputs[0];
  return {y.values<double>().begin(), y.values<double>().end()};
}

Tensor counting(const Shape& shape) {
  std::vector<float> values(element_count(shape));
  std::iota(values.begin(), values.end(), 0.F);
  return Tensor::of(shape, values);
}

TEST(GaussianLayers, DrawFromANormalDistribution) {
  constexpr int64_t kRows = 40000;
  const Tensor two = Tensor::of<float>({1}, {2});
  for (const Layer& layer : {GaussianNoise({.stddev = 1}), GaussianDropout({.rate = 0.2})}) {
    Doubles draws = in_training(layer, two, kRows);
    std::ranges::sort(draws);
    double farthest = 0;  // Kolmogorov and Smirnov's distance.
    for (int64_t i = 0; i < kRows; ++i) {
      const double expected = std::erfc((2 - draws[i]) / std::sqrt(2.0)) / 2;
      farthest = std::max(farthest, std::abs(expected - (i + 0.5) / kRows));
    }
    EXPECT_LT(farthest, 2 / std::sqrt(kRows)) << layer.impl()->class_name();
  }
}

TEST(SpatialDropout, DropsWholeChannels) {
  const Layer layer = SpatialDropout2D({.rate = 0.25, .data_format = "channels_first"});
  const Doubles y = in_training(layer, Tensor::of<float>({2, 1, 2}, {3, 6, 3, 6}), 2000);
  double dropped = 0;
  double both = 0;
  for (size_t i = 0; i < y.size(); i += 2) {
    EXPECT_NEAR(y[i + 1], y[i] == 0 ? 0 : 8, 1e-6);
    dropped += y[i] == 0 ? 1 : 0;
    both += i % 4 == 0 && y[i] + y[i + 2] == 0 ? 1 : 0;
  }
  EXPECT_NEAR(dropped / 4000, 0.25, 0.03);
  EXPECT_NEAR(both / 2000, 0.0625, 0.025);
}

TEST(RandomFlip, FlipsEachAxisOfHalfTheImages) {
  const std::map<std::string, Doubles> first_pixels = {
      {"horizontal", {0, 1}}, {"vertical", {0, 2}}, {"horizontal_and_vertical", {0, 1, 2, 3}}};
  for (const auto& [mode, possible] : first_pixels) {
    const Doubles y = in_training(RandomFlip({.mode = mode}), counting({2, 2, 1}), 2000);
    std::map<double, double> shares;
    for (size_t i = 0; i < y.size(); i += 4) shares[y[i]] += 1.0 / 2000;
    EXPECT_EQ(shares.size(), possible.size()) << mode;
    for (const double pixel : possible) EXPECT_NEAR(shares[pixel], 1.0 / possible.size(), 0.045);
  }
}

TEST(RandomFlip, TwoLayersWithOneSeedDrawAlikeWhateverTheirNames) {
  const Symbol x = Input({2, 2, 1});
  const auto count_differences = [&](const Layer& first, const Layer& second) {
    const Layer difference = functional({x}, {Subtract()({first(x), second(x)})}).as_layer();
    return std::ranges::count_if(in_training(difference, counting({2, 2, 1}), 50),
                                 [](double value) { return value != 0; });
  };
  const auto nested = [](const Layer& layer) {
    return sequential(Input({2, 2, 1}), layer).as_layer();
  };
  const auto named = [] { return RandomFlip({.seed = 1, .name = "flip"}); };
  EXPECT_EQ(count_differences(RandomFlip({.seed = 1}), RandomFlip({.seed = 1})), 0);
  EXPECT_EQ(count_differences(nested(named()), nested(named())), 0);
  const Layer shared = named();  // Its second call draws anew.
  EXPECT_GT(count_differences(nested(shared), nested(shared)), 0);
}

TEST(RandomImageLayers, SpreadOverTheirFactors) {
  struct Spread {
    Layer layer;
    double low, high;  // Of the pixel right of the middle, which is 13 in a ramp that rises by 5.
  };
  const std::vector<Spread> spreads = {
      {RandomTranslation({.height_factor = 0.2, .width_factor = 0}), 8, 18},
      {RandomZoom({.height_factor = Config::List{-0.5, 0.25}}), 12.5, 13.25},
      {RandomRotation({.factor = Config::List{0.25, 0.5}}), 11, 17},
      {RandomContrast({.factor = 0.5}), 12.5, 13.5},
  };
  for (const auto& [layer, low, high] : spreads) {
    const Doubles y = in_training(layer, counting({5, 5, 1}), 500);
    Doubles pixels;
    for (size_t i = 13; i < y.size(); i += 25) pixels.push_back(y[i]);
    EXPECT_NEAR(std::ranges::min(pixels), low, 0.02 * (high - low)) << layer.impl()->class_name();
    EXPECT_NEAR(std::ranges::max(pixels), high, 0.02 * (high - low)) << layer.impl()->class_name();
  }
}

TEST(RandomRotation, TakesManyTurnsFromAKerasFile) {
  const Layer layer(keras_spec("keras.layers", "RandomRotation", Config::Map{{"factor", 20}}));
  EXPECT_EQ(layer.impl()->options().at("factor"), Config(Config::List{-20.0, 20.0}));
}

TEST(Patches, HoldEachWindowInOrder) {
  const auto patches = [](const Slide& slide) {
    test::Builder b(0);
    b.keys();
    const Value x = broadcast(b.graph().constant(counting({3, 2, 2})), {kBatch, 3, 2, 2});
    b.graph().add_output(extract_patches(x, slide));
    const Tensor y = test::interpret(b.graph(), b.draw_inputs(1)).outputs[0];
    return Doubles(y.values<double>().begin(), y.values<double>().end());
  };
  EXPECT_EQ(patches({.size = {2, 1}, .strides = {2, 1}, .dilations = {1, 1}, .padding = "same"}),
            (Doubles{0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 0, 0, 10, 11, 0, 0}));
  EXPECT_EQ(patches({.size = {2, 1}, .strides = {1, 2}, .dilations = {1, 1}}),
            (Doubles{0, 1, 4, 5, 4, 5, 8, 9}));
}

TEST(SpatialLayers, GiveKerasShapes) {
  const auto shape = [](const Layer& layer, const Shape& row) {
    const Shape batch = layer(Input(row)).shape();
    return Shape(batch.begin() + 1, batch.end());
  };
  EXPECT_EQ(shape(Conv2D({.filters = 4, .kernel_size = {3, 1}, .groups = 2}), {5, 5, 6}),
            (Shape{3, 5, 4}));
  EXPECT_EQ(
      shape(Conv2DTranspose({.filters = 2, .kernel_size = 3, .strides = {2, 4}}), {kUnknown, 5, 1}),
      (Shape{kUnknown, 20, 2}));
  EXPECT_EQ(shape(ZeroPadding2D({.padding = {0, 1, 2, 3}}), {5, 5, 1}), (Shape{6, 10, 1}));
  EXPECT_EQ(shape(ZeroPadding2D({.padding = {0, 1}}), {5, 5, 1}), (Shape{5, 7, 1}));
  EXPECT_EQ(shape(Cropping1D({.cropping = {0, 1}}), {5, 1}), (Shape{4, 1}));
  EXPECT_EQ(shape(AveragePooling3D(), {4, 5, 6, 1}), (Shape{2, 2, 3, 1}));
  EXPECT_EQ(shape(CenterCrop({.height = 2, .width = 3}), {kUnknown, kUnknown, 1}),
            (Shape{2, 3, 1}));
}

TEST(SpatialLayers, NameWhatDoesNotFit) {
  EXPECT_REJECTED(Conv1D({.filters = 4, .kernel_size = 6})(Input({5, 1})), "spans 6 steps");
  EXPECT_REJECTED(Conv1D({.filters = 4, .kernel_size = 1})(Input({5})), "(batch, steps, channels)");
  EXPECT_REJECTED(Conv3D({.filters = 4, .kernel_size = {1, 2}}), "[depth, height, width]");
  EXPECT_REJECTED(Conv3D({.filters = 4, .kernel_size = 1, .padding = "causal"}), "'causal'");
  EXPECT_REJECTED(Conv1D({.filters = 4, .kernel_size = 1, .groups = 3}), "divide the 4 filters");
  EXPECT_REJECTED(Conv1D({.filters = 4, .kernel_size = 1, .groups = 2})(Input({5, 3})),
                  "3 channels");
  EXPECT_REJECTED(Conv1DTranspose({.filters = 1, .kernel_size = 1, .output_padding = 1}),
                  "less than the strides");
  EXPECT_REJECTED(Cropping1D()(Input({2, 1})), "leaves nothing");
  EXPECT_REJECTED(UpSampling3D({.interpolation = "bilinear"}), "only UpSampling2D");
  EXPECT_REJECTED(RandomRotation({.factor = 2}), "from -1 to 1");
  EXPECT_REJECTED(Normalization({.mean = 1}), "go together");
}

}  // namespace
}  // namespace tahr::nn
