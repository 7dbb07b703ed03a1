#include "recipe/yaml/yaml.h"

#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>

#include "core/random.h"
#include "support/errors.h"

namespace tahr::recipe {
namespace {

using List = Config::List;
using Map = Config::Map;

Config parse(std::string_view text) { return parse_yaml(text, "r.yaml"); }
Config value_of(const std::string& text) { return parse("key: " + text).at("key"); }

std::string repeat(std::string_view text, size_t count) {
  std::string result;
  for (size_t i = 0; i < count; ++i) result += text;
  return result;
}

TEST(Yaml, ReadsNumbersAsPeopleTypeThem) {
  EXPECT_EQ(value_of("1e-3"), 0.001);
  EXPECT_EQ(value_of("1.E-3"), 0.001);
  EXPECT_EQ(value_of(".5"), 0.5);
  EXPECT_EQ(value_of("+2"), 2);
  EXPECT_EQ(value_of("10_000"), 10000);
  EXPECT_EQ(value_of("010"), 10);
  EXPECT_EQ(value_of("0x10"), 16);
  EXPECT_EQ(value_of("1./255"), 1.0 / 255);
  EXPECT_EQ(value_of("1.0 / 255"), 1.0 / 255);
  EXPECT_TRUE(value_of("-7").is_int());
}

TEST(Yaml, KeepsTextThatOnlyLooksLikeAValue) {
  for (const char* text : {"nan", "inf", "1/0", "1.2.3", "0,5", "1e999", "none", "./3"}) {
    EXPECT_EQ(value_of(text), text);
  }
  EXPECT_EQ(value_of("{name: 12, source: '1/2', units: '12', padding: 'no'}"),
            Config(Map{{"name", "12"}, {"source", "1/2"}, {"units", 12}, {"padding", "no"}}));
  EXPECT_EQ(value_of("!!str true"), "true");
  EXPECT_EQ(parse("on: 1\n3: 2"), Config(Map{{"on", 1}, {"3", 2}}));
}

TEST(Yaml, ReadsPythonsTuplesAsLists) {
  EXPECT_EQ(value_of("{a: (3, 3), b: (None,), c: ((1, 2), (0, -1)), d: (0.8,1.2)}  # it's (1, 2)"),
            value_of("{a: [3, 3], b: [null], c: [[1, 2], [0, -1]], d: [0.8, 1.2]}"));
  EXPECT_EQ(parse_yaml_value("(2, 2)", "--set", "strides"), Config(List{2, 2}));
  for (const char* text : {"(3)", "(3, 3", "(1, 2) cm", "size (1, 2)", "(a, b)", "a:(1, 2)"}) {
    EXPECT_EQ(value_of(text), text);
  }
  EXPECT_EQ(value_of(R"("\"a: (1, 2), b")"), "\"a: (1, 2), b");
}

TEST(Yaml, WeightsAreNumbersWhateverTheyAreTheWeightsOf) {
  const Config weights = Map{{"output", 0.5}, {"label", 2}};
  for (const std::string key : {"class_weight", "loss_weights"}) {
    EXPECT_EQ(parse(key + ": {output: 0.5, label: 2}").at(key), weights);
  }
}

TEST(Yaml, ReadsTruthAndNull) {
  EXPECT_EQ(value_of("[True, yes, off, None, ~, null]"),
            Config(List{true, true, false, Config(), Config(), Config()}));
}

TEST(Yaml, ReadsWhatEditorsSave) {
  const Config expected = Map{{"a", 1}, {"b", "\xC3\xA9"}};
  const std::string little("a\0:\0 \0001\0\r\0\n\0b\0:\0 \0\xE9\0", 20);
  std::string big = little;
  for (size_t i = 0; i < big.size(); i += 2) std::swap(big[i], big[i + 1]);
  for (const std::string& bytes : std::vector<std::string>{
           std::string("\xEF\xBB\xBF") + "a: 1\r\nb: \xC3\xA9\r\n", "a: 1\rb: \xE9",
           "```yaml\n\xC2\xA0 a:\xC2\xA0 1\n  b: \xC3\xA9\n```\n", "\xFF\xFE" + little, little,
           "\xFE\xFF" + big, "---\na:\t1\t\n\t\n\t# note\nb: \xC3\xA9\n...\n---\n"}) {
    EXPECT_EQ(parse(bytes), expected) << bytes;
  }
}

TEST(Yaml, OriginsHaveTheLineAndTheKey) {
  const Config config = parse("# title\n\ndata:\n  maxlen: 5\nmetrics:\n  - a\n  - b\n");
  EXPECT_EQ(config.at("data").origin(), "r.yaml:3: data");
  EXPECT_EQ(config.at("data").at("maxlen").origin(), "r.yaml:4: maxlen");
  EXPECT_EQ(config.at("metrics").as_list()[1].origin(), "r.yaml:7: metrics");
}

TEST(Yaml, RefusesWhatItMightMisread) {
  EXPECT_REJECTED(parse("a: 1\nb: 2\na: 3"), "r.yaml:3: the key 'a' is repeated");
  EXPECT_REJECTED(parse("a:\n\tb: 1"), "r.yaml:2: the line is indented with a tab");

  EXPECT_REJECTED(parse("a: 1\n---\nb: 2"), "one YAML document");
  EXPECT_REJECTED(parse("a: [1, 2\nb: 3"), "not valid YAML");
  EXPECT_REJECTED(parse(", a"), "not valid YAML");
  EXPECT_REJECTED(parse("a: \"open\nb: 3\n\n"), "not valid YAML");
  EXPECT_REJECTED(parse("a: !!python/object:x.Y {}"), "tag");
  EXPECT_REJECTED(parse("[1]: 2"), "a key must be text");
  EXPECT_REJECTED(parse("a: \x01\x02"), "binary data");
}

TEST(Yaml, FillsInTheEnvironment) {
  setenv("TAHR_TEST_NUMBER", "12", 1);
  setenv("TAHR_TEST_TEXT", "a: [b", 1);
  setenv("TAHR_TEST_EMPTY", "", 1);
  EXPECT_EQ(value_of("{a: ${TAHR_TEST_NUMBER}, b: \"${TAHR_TEST_NUMBER}\"}"),
            Config(Map{{"a", 12}, {"b", 12}}));
  EXPECT_EQ(value_of("x/${TAHR_TEST_TEXT}/y"), "x/a: [b/y");
  EXPECT_EQ(value_of("${TAHR_TEST_UNSET:-0.5}"), 0.5);
  EXPECT_EQ(value_of("${TAHR_TEST_EMPTY:-x}"), "x");
  EXPECT_EQ(value_of("1  # ${TAHR_TEST_UNSET}"), 1);
  EXPECT_EQ(value_of("$${TAHR_TEST_UNSET}"), "${TAHR_TEST_UNSET}");
  EXPECT_REJECTED(value_of("${TAHR_TEST_UNSET}"),
                  "r.yaml:1: key: the environment variable TAHR_TEST_UNSET");
  EXPECT_REJECTED(value_of("${A:?b}"), "expected ${NAME}");
  EXPECT_REJECTED(value_of("${TAHR_TEST_NUMBER:-${HOME}/x}"), "holds a brace");
}

TEST(Yaml, ExpandsAliasesAndMerges) {
  const Config config = parse("a: &base {x: 1, y: 2}\nb: {<<: *base, y: 3}\nc: *base");
  EXPECT_EQ(config.at("b"), Config(Map{{"x", 1}, {"y", 3}}));
  EXPECT_EQ(config.at("c"), config.at("a"));
  EXPECT_REJECTED(parse("a: &a [*a]"), "refers to itself");
}

TEST(Yaml, HasLimits) {
  EXPECT_REJECTED(parse(std::string(kMaxYamlBytes + 1, ' ')), "larger than");
  for (const size_t depth : {100, 100'000}) {
    EXPECT_REJECTED(parse(repeat("[", depth) + repeat("]", depth)), "nested more than 64");
    EXPECT_REJECTED(parse(repeat("- ", depth) + "a"), "nested more than 64");
  }
  std::string wide = "k0: &k0 [a, a]\n";
  std::string deep = wide;
  for (int i = 1; i < 100; ++i) {
    const std::string head = "k" + std::to_string(i) + ": &k" + std::to_string(i) + " [";
    const std::string alias = "*k" + std::to_string(i - 1) + " , ";
    wide += head + repeat(alias, 9) + "]\n";
    deep += head + alias + "]\n";
  }
  EXPECT_REJECTED(parse(wide), "too large");
  EXPECT_REJECTED(parse(deep), "nested more than 64");
}

Config random_config(RandomStream& random, int depth) {
  const std::vector<const char*> texts = {
      "",  "a b",         "12",         "1/2", "no",  "None", "${X}",     "$${X}", "a: b",
      "#", "it's \"so\"", "two\nlines", " x",  "{e}", "- a",  "\xC3\xA9", "\ta",   "a, \u00A0b"};
  const auto text = [&] { return texts[random.below(texts.size())]; };
  switch (random.below(depth < 6 ? 8 : 5)) {
    case 0: return {};
    case 1: return random.below(2) == 0;
    case 2: return random.below(2000) - 1000;
    case 3: return random.normal() * std::pow(10, random.below(40) - 20);
    case 4: return text();
    case 5: {
      List items(random.below(4));
      for (Config& item : items) item = random_config(random, depth + 1);
      return items;
    }
    default: {
      Config map = Map{};
      for (int64_t i = random.below(4); i > 0; --i) map[text()] = random_config(random, depth + 1);
      return map;
    }
  }
}

TEST(Yaml, ReadsBackWhatItWrites) {
  RandomStream random(1);
  for (int i = 0; i < 500; ++i) {
    const Config config = Map{{"root", random_config(random, 0)}};
    const std::string text = to_yaml(config);
    ASSERT_EQ(parse(text), config) << text;
  }
}

TEST(Yaml, CodesThatCouldNotBeWrittenBackAreRejected) {
  EXPECT_REJECTED(parse("a: \"\\uFFFF\""), "not a Unicode character");
  EXPECT_REJECTED(parse("a: ${Q:-\xEF\xBF\xBF}"), "binary data");
}

TEST(Yaml, DamagedTextIsReadOrRejected) {
  const std::string clean = "a: &x {b: [1, 2.5], c: \"${Q:-d}\"}\ne:\n  - f: *x\n  - {<<: *x}\n";
  const std::string_view letters = "{}[]:,-&*!|>'\"%@`#$?\\ \n\tx1";
  RandomStream random(2);
  int rejected = 0;
  for (int i = 0; i < 3000; ++i) {
    std::string text = clean;
    for (int edits = 0; edits < 3; ++edits)
      text[random.below(text.size())] = letters[random.below(letters.size())];
    try {
      parse(text);
    } catch (const InputError& error) {
      ASSERT_THAT(error.what(), testing::StartsWith("r.yaml")) << text;
      ++rejected;
    }
  }
  EXPECT_GT(rejected, 1000);
}

}  // namespace
}  // namespace tahr::recipe
