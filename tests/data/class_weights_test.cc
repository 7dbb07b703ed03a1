#include "data/preprocessing/class_weights.h"

#include <gmock/gmock.h>

#include "data/sources/sources.h"
#include "support/errors.h"

namespace tahr::data {
namespace {

using ::testing::ElementsAre;

Dataset labelled(const Tensor& y, std::vector<std::string> class_names = {}) {
  const Tensor x(DType::Float32, {y.shape()[0], 1});
  return Dataset(array_source({"pets", {"x", "y"}, std::move(class_names)}, {x, y}, 1));
}

std::vector<float> weights(const Dataset& rows, const Config& class_weight, const Shape& output) {
  const Tensor all = weigh_by_class(rows, class_weight, {output}).sample_weight();
  return {all.values<float>().begin(), all.values<float>().end()};
}

TEST(ClassWeights, BalanceTheClassesThatOccur) {
  const Dataset rows = labelled(Tensor::of<int32_t>({6, 1}, {0, 2, 2, 2, 2, 1}));
  EXPECT_THAT(weights(rows, "balanced", {kUnknown, 3}), ElementsAre(2, 0.5, 0.5, 0.5, 0.5, 2));
  EXPECT_THAT(weights(rows.slice(0, 3), "balanced", {kUnknown, 3}), ElementsAre(1.5, 0.75, 0.75));
}

TEST(ClassWeights, GoByNameOrNumber) {
  const Tensor y = Tensor::of<float>({2}, {0, 1});
  const Shape output = {kUnknown, 1};
  const Dataset pets = labelled(y, {"cat", "dog"});
  EXPECT_THAT(weights(pets, Config::Map{{"dog", 5}}, output), ElementsAre(1, 5));
  EXPECT_THAT(weights(pets, Config::Map{{"dog", 5}, {"0", 2}}, output), ElementsAre(2, 5));
  EXPECT_REJECTED(weights(pets, Config::Map{{"dogs", 5}}, output), "did you mean 'dog'?");
  EXPECT_REJECTED(weights(pets, Config::Map{{"dog", 5}, {"1", 2}}, output), "given twice");

  const Dataset grades = labelled(y, {"1", "2"});
  EXPECT_THAT(weights(grades, Config::Map{{"1", 3}, {"2", 4}}, output), ElementsAre(3, 4));
  EXPECT_THAT(weights(grades, Config::Map{{"0", 3}, {"1", 4}}, output), ElementsAre(3, 4));
}

TEST(ClassWeights, TheOutputTellsOneHotRowsFromSteps) {
  const Dataset rows = labelled(Tensor::of<uint8_t>({2, 2}, {0, 1, 1, 0}));
  const Config map = Config::Map{{"1", 7}};
  EXPECT_THAT(weights(rows, map, {kUnknown, 2}), ElementsAre(7, 1));
  EXPECT_THAT(weights(rows, map, {kUnknown, kUnknown, 2}), ElementsAre(1, 7, 7, 1));
  EXPECT_THAT(weights(rows, map, {kUnknown, 2, 1}), ElementsAre(1, 7, 7, 1));
  EXPECT_REJECTED(weigh_by_class(rows, map, {{kUnknown, 2}, {kUnknown, 2}}), "one output");
}

}  // namespace
}  // namespace tahr::data
