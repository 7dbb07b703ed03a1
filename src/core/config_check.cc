#include "core/config_check.h"

#include <algorithm>
#include <cctype>
#include <numeric>

#include "core/fail.h"

namespace tahr {
namespace {

bool same_letter(char a, char b) {
  return std::tolower(static_cast<unsigned char>(a)) == std::tolower(static_cast<unsigned char>(b));
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 0; i < a.size(); ++i) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t replace = diagonal + (same_letter(a[i], b[j]) ? 0 : 1);
      diagonal = row[j + 1];
      row[j + 1] = std::min({replace, row[j] + 1, row[j + 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

void reject_at(const Config& value, std::string_view message) {
  reject("{}{}{}", value.origin(), value.origin().empty() ? "" : ": ", message);
}

std::string suggest(std::string_view word, const std::vector<std::string_view>& known) {
  if (known.empty()) return "";
  constexpr size_t kLongestCompared = 100;
  word = word.substr(0, kLongestCompared);
  const std::string_view nearest = std::ranges::min(
      known, {}, [&](std::string_view candidate) { return edit_distance(word, candidate); });
  if (edit_distance(word, nearest) <= std::max<size_t>(2, word.size() / 3)) {
    return fmt::format("; did you mean '{}'?", nearest);
  }
  std::string list;
  for (const std::string_view name : known) list.append(list.empty() ? "" : ", ").append(name);
  return "; expected one of: " + list;
}

void check_keys(const Config& map, const std::vector<std::string_view>& known) {
  if (map.is_null()) return;
  for (const auto& [key, value] : map.as_map()) {
    if (std::ranges::find(known, key) == known.end()) {
      reject_at(value, fmt::format("unknown key '{}'{}", key, suggest(key, known)));
    }
  }
}

}  // namespace tahr
