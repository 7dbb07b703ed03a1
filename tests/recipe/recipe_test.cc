#include <gmock/gmock.h>
#include <tahr/recipe/recipe.h>

#include "recipe/settings/settings.h"
#include "recipe/yaml/yaml.h"
#include "support/errors.h"

namespace tahr::recipe {
namespace {

Config yaml(std::string_view text) { return parse_yaml(text, "r.yaml"); }

Config after_setting(std::string_view text, const std::string& key, std::string_view value) {
  Recipe recipe(yaml(text));
  recipe.set_yaml(key, value, "--set " + key);
  return recipe.settings();
}

void check(std::string_view text) { check_settings(Recipe(yaml(text)).settings()); }

TEST(RecipeSet, FollowsMapsAndLists) {
  EXPECT_EQ(after_setting("seed: 1", "data.maxlen", "7"), yaml("{seed: 1, data: {maxlen: 7}}"));
  EXPECT_EQ(after_setting("data: imdb", "data.maxlen", "7"),
            yaml("data: {source: imdb, maxlen: 7}"));
  for (const char* key :
       {"callbacks.1.EarlyStopping.patience", "callbacks[1].EarlyStopping.patience"}) {
    EXPECT_EQ(after_setting("callbacks: [A, EarlyStopping]", key, "2"),
              yaml("callbacks: [A, {EarlyStopping: {patience: 2}}]"));
  }
  EXPECT_REJECTED(after_setting("metrics: [a]", "metrics.1", "b"),
                  "--set metrics.1: expected an index below 1");
  EXPECT_REJECTED(after_setting("model: m.keras", "model.name", "b"), "not a map");
  EXPECT_REJECTED(after_setting("seed: 1", "data..maxlen", "1"), "dotted path");
}

TEST(RecipeSet, TheLaterOfTwoRivalsWins) {
  EXPECT_EQ(after_setting("batch_size_per_replica: 8", "batch_size", "4"), yaml("batch_size: 4"));
  EXPECT_EQ(after_setting("data: {validation_split: 0.2}", "data.validation", "v.npz"),
            yaml("data: {validation: v.npz}"));
  EXPECT_EQ(after_setting("{optimizer: sgd, learning_rate: 1}", "optimizer.SGD.learning_rate", "2"),
            yaml("optimizer: {SGD: {learning_rate: 2}}"));
  EXPECT_EQ(after_setting("optimizer: sgd", "optimizer.learning_rate", "2"),
            yaml("{optimizer: sgd, learning_rate: 2}"));
}

TEST(RecipeCheck, ListsEveryProblemWithItsLine) {
  const std::string message = test::rejection_of([] {
    check(
        "epoch: 1\ndata: {maxlne: 2}\naugment: {zoom: 1}\ncallbacks:\n  - EarlyStoping\n"
        "  - EarlyStopping: {patiense: 1}\n");
  });
  for (const char* part : {"r.yaml:1: epoch: unknown key 'epoch'; did you mean 'epochs'?",
                           "r.yaml:2: maxlne: unknown key 'maxlne'; did you mean 'maxlen'?",
                           "r.yaml:3: zoom: unknown key 'zoom'",
                           "r.yaml:5: callbacks: unknown callback 'EarlyStoping'; did you mean",
                           "r.yaml:6: patiense: unknown key"}) {
    EXPECT_THAT(message, testing::HasSubstr(part));
  }
}

TEST(RecipeCheck, RefusesBadValues) {
  EXPECT_REJECTED(check("epochs: 1.5"), "r.yaml:1: epochs: expected a whole number");
  EXPECT_REJECTED(check("batch_size: 0"), "expected at least 1");
  EXPECT_REJECTED(check("{batch_size: 1, batch_size_per_replica: 1}"), "not both");
  EXPECT_REJECTED(check("data: {validation_split: 20}"), "expected a fraction");
  EXPECT_REJECTED(check("distribute: {devices: 0}"), "distribute.devices must be from 1");
  EXPECT_REJECTED(check("precision: bfloat16"), "r.yaml:1: precision: unknown");
  EXPECT_REJECTED(check("distribute: {alpha: 2}"), "r.yaml:1: alpha: distribute.alpha must be");
  EXPECT_REJECTED(check("version: 2"), "version 1");
  EXPECT_REJECTED(check("callbacks: [{ReduceLROnPlateau: {factor: 2}}]"),
                  "r.yaml:1: callbacks: ReduceLROnPlateau: factor");
  EXPECT_REJECTED(check("callbacks: [{LearningRateScheduler: {schedule: {a: 1}}}]"),
                  "whole number");
  EXPECT_REJECTED(check("- a"), "expected a Keras file, or a recipe");
  EXPECT_NO_THROW(check("{distribute: {replicas: 1, strategy: sync}, augment: null}"));
}

}  // namespace
}  // namespace tahr::recipe
