#include "nn/optimizers/weight_patterns.h"

#include <algorithm>
#include <regex>
#include <vector>

#include "core/fail.h"

namespace tahr::nn {
namespace {

// std::regex parses by recursion, so a far longer pattern could overflow the stack.
constexpr size_t kLongestPattern = 1000;

std::regex compile_pattern(const std::string& pattern) {
  if (pattern.size() > kLongestPattern) {
    reject("a pattern may have up to {} characters, got {}", kLongestPattern, pattern.size());
  }
  try {
    return std::regex(pattern);
  } catch (const std::regex_error& error) {
    reject("{} is not a regular expression: {}", to_string(Config(pattern)), error.what());
  }
}

}  // namespace

WeightTest read_weight_patterns(OptionReader& reader, std::string_view key) {
  std::vector<std::regex> patterns;
  Config listed;
  reader.any(key, listed, [&](const Config& given) -> Config {
    if (given.is_null()) return {};
    const Config::List items = given.is_string() ? Config::List(1, given) : given.as_list();
    for (const Config& item : items) patterns.push_back(compile_pattern(item.as_string()));
    return items.empty() ? Config() : Config(items);
  });
  return [patterns = std::move(patterns)](const Weight& weight) {
    const std::string last = weight.path.substr(weight.path.rfind('/') + 1);
    return std::ranges::any_of(patterns, [&](const std::regex& pattern) {
      return std::regex_search(weight.path, pattern) || std::regex_search(last, pattern);
    });
  };
}

}  // namespace tahr::nn
