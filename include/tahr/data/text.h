#pragma once

#include <tahr/core/tensor.h>

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tahr {

struct PadOptions {
  int64_t maxlen = 0;              ///< 0 for the length of the longest sequence.
  std::string padding = "pre";     ///< "pre" or "post": the end that is filled.
  std::string truncating = "pre";  ///< "pre" or "post": the end that is cut.
  int32_t value = 0;
};

/// As Keras's: an int32 tensor of shape (sequences, maxlen).
Tensor pad_sequences(const std::vector<std::vector<int32_t>>& sequences,
                     const PadOptions& options = {});

/// Words and the tokens that stand for them. A word's token is its rank, from 1, plus kOffset.
class WordIndex {
 public:
  static constexpr int32_t kPadding = 0;
  static constexpr int32_t kStart = 1;
  static constexpr int32_t kUnknownWord = 2;
  static constexpr int32_t kOffset = 3;

  using Ranks = std::map<std::string, int32_t, std::less<>>;

  explicit WordIndex(Ranks ranks);

  /// What Keras's `get_word_index` returns: without the offset.
  const Ranks& ranks() const { return ranks_; }

  /// kUnknownWord for a word that is not in the index.
  int32_t token(std::string_view word) const;

  /// The words, between spaces. Leaves out padding, and writes [START] and [OOV] as Keras does.
  std::string decode(std::span<const int32_t> tokens) const;

 private:
  Ranks ranks_;
  std::map<int64_t, std::string> words_;  // By token.
};

}  // namespace tahr
