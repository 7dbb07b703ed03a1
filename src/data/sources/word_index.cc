#include <tahr/data/text.h>

#include <limits>

#include "core/fail.h"

namespace tahr {

WordIndex::WordIndex(Ranks ranks) : ranks_(std::move(ranks)) {
  for (const auto& [word, rank] : ranks_) {
    if (rank < 1 || rank > std::numeric_limits<int32_t>::max() - kOffset) {
      reject("the word '{}' has the rank {}; ranks count from 1", word, rank);
    }
    words_.emplace(rank + kOffset, word);
  }
  words_.emplace(kStart, "[START]");
}

int32_t WordIndex::token(std::string_view word) const {
  const auto found = ranks_.find(word);
  return found == ranks_.end() ? kUnknownWord : found->second + kOffset;
}

std::string WordIndex::decode(std::span<const int32_t> tokens) const {
  std::string text;
  for (const int32_t number : tokens) {
    if (number == kPadding) continue;
    if (!text.empty()) text += ' ';
    const auto found = words_.find(number);
    text += found == words_.end() ? "[OOV]" : found->second;
  }
  return text;
}

}  // namespace tahr
