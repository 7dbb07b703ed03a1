#include "data/preprocessing/class_index.h"

#include <algorithm>

#include "storage/text/unicode.h"

namespace tahr::data {

ClassIndex::ClassIndex(const std::vector<std::string>& names) {
  for (int32_t label = 0; label < std::ssize(names); ++label) {
    exact_.emplace(storage::composed(names[label]), label);
    const auto [entry, is_new] = loose_.emplace(storage::folded(names[label]), label);
    if (!is_new) entry->second = std::nullopt;
  }
}

std::optional<int32_t> ClassIndex::find(const std::string& name) const {
  if (const auto found = exact_.find(storage::composed(name)); found != exact_.end()) {
    return found->second;
  }
  const auto found = loose_.find(storage::folded(name));
  return found == loose_.end() ? std::nullopt : found->second;
}

std::string list_names(const std::vector<std::string>& names) {
  constexpr size_t kMostNames = 12;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMostNames); ++i) {
    text += (i == 0 ? "" : ", ") + storage::excerpt(names[i]);
  }
  return names.size() > kMostNames ? text + ", ..." : text;
}

}  // namespace tahr::data
