#include "nn/options/option_values.h"

#include "core/fail.h"

namespace tahr::nn {

bool read_flag(OptionReader& reader, std::string_view key, bool otherwise) {
  reader.flag(key, otherwise);
  return otherwise;
}

double read_number(OptionReader& reader, std::string_view key, std::optional<double> otherwise,
                   Interval interval) {
  if (!otherwise) reader.require(key);
  double value = otherwise.value_or(1);
  reader.number(key, value, interval);
  return value;
}

std::vector<double> read_numbers(OptionReader& reader, std::string_view key,
                                 const Config& otherwise, Interval interval) {
  std::vector<double> numbers;
  Config value = otherwise;
  reader.any(key, value, [&](const Config& given) -> Config {
    if (given.is_null()) return {};
    if (!given.is_list()) return numbers.emplace_back(interval.check(given.as_number()));
    if (given.as_list().empty() || given.as_list().size() > kMostListedNumbers) {
      reject("expected 1 to {} numbers, got {}", kMostListedNumbers, given.as_list().size());
    }
    for (const Config& item : given.as_list()) numbers.push_back(interval.check(item.as_number()));
    return Config::List(numbers.begin(), numbers.end());
  });
  return numbers;
}

bool is_unusual(OptionReader& reader, std::string_view key, const Config& usual) {
  const Config* given = reader.take(key);
  return given != nullptr && !given->is_null() && *given != usual;
}

}  // namespace tahr::nn
