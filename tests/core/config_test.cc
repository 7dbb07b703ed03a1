#include <gmock/gmock.h>
#include <tahr/core/config.h>

#include <cmath>

#include "core/config_check.h"
#include "core/switches.h"
#include "support/errors.h"

namespace tahr {
namespace {

TEST(Config, KeepsTheOrderOfKeys) {
  Config config;
  config["z"] = 1;
  config["a"]["inner"] = "text";
  config["m"] = true;
  config["z"] = 2.5;
  EXPECT_EQ(to_string(config), "{z: 2.5, a: {inner: 'text'}, m: true}");
  config.erase("a");
  config.erase("missing");
  EXPECT_EQ(to_string(config), "{z: 2.5, m: true}");
  EXPECT_EQ(config.find("a"), nullptr);
  EXPECT_EQ(Config().find("a"), nullptr);
}

TEST(Config, ConvertsOnlyWithoutLoss) {
  EXPECT_EQ(Config(3.0).as_int(), 3);
  EXPECT_EQ(Config(3).as_number(), 3.0);
  for (const Config& wrong : Config::List{3.5, 1e300, std::nan(""), "3", true, Config()}) {
    EXPECT_REJECTED(wrong.as_int(), "expected a whole number");
  }
  EXPECT_REJECTED(Config(1).as_bool(), "true or false");
  EXPECT_REJECTED(Config(1).as_string(), "expected text, got 1");
  EXPECT_REJECTED(Config("x").as_list(), "expected a list, got 'x'");
  EXPECT_REJECTED(Config(1)["key"], "expected a map");
}

TEST(Config, NamesItsOriginInErrors) {
  Config config = Config::Map{{"epochs", "ten"}};
  config.set_origin("train.yaml:1");
  config["epochs"].set_origin("train.yaml:12: epochs");
  const Config copy = config;
  EXPECT_REJECTED(copy.at("epochs").as_int(), "train.yaml:12: epochs: expected a whole number");
  EXPECT_REJECTED(copy.at("loss"), "train.yaml:1: 'loss' is missing");
}

TEST(Config, ComparesValuesOnly) {
  Config first = Config::Map{{"a", 1}, {"b", Config::List{2, "x"}}};
  first.set_origin("here");
  EXPECT_TRUE(first == Config(Config::Map{{"b", Config::List{2.0, "x"}}, {"a", 1.0}}));
  EXPECT_FALSE(first == Config(Config::Map{{"a", 1}, {"b", Config::List{"x", 2}}}));
  EXPECT_FALSE(first == Config(Config::Map{{"a", 1}}));
  EXPECT_FALSE(Config(true) == Config(1));
}

TEST(Config, CanBeAssignedAPartOfItself) {
  Config config;
  config["a"]["b"]["c"] = "a text that is too long to be stored inline";
  config = config["a"];
  config = std::move(config["b"]);
  EXPECT_EQ(config.at("c").as_string(), "a text that is too long to be stored inline");
}

TEST(Config, IsShortInMessages) {
  EXPECT_LT(to_string(Config(Config::List(10000, 7))).size(), 100);
  EXPECT_LT(to_string(Config(std::string(10000, 'x'))).size(), 100);
}

TEST(CheckKeys, SuggestsTheNearestKeyOrListsAll) {
  const std::vector<std::string_view> known = {"epochs", "batch_size"};
  EXPECT_NO_THROW(check_keys(Config::Map{{"epochs", 1}}, known));
  EXPECT_NO_THROW(check_keys(Config(), known));
  EXPECT_REJECTED(check_keys(Config::Map{{"BatchSize", 1}}, known),
                  "unknown key 'BatchSize'; did you mean 'batch_size'?");
  EXPECT_REJECTED(check_keys(Config::Map{{"momentum", 1}}, known), "one of: epochs, batch_size");
}

TEST(Switches, AreMatchedByWholeNamesAndRestored) {
  {
    const ScopedDisable outer("first-path,second");
    EXPECT_FALSE(enabled("first-path") || enabled("second"));
    EXPECT_TRUE(enabled("first") && enabled("path"));
    {
      const ScopedDisable inner("all");
      EXPECT_FALSE(enabled("first"));
    }
    EXPECT_TRUE(enabled("first"));
  }
  EXPECT_TRUE(enabled("second"));
}

}  // namespace
}  // namespace tahr
