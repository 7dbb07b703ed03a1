#pragma once

#include <tahr/data/load.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/preprocessing/padding.h"
#include "data/purpose.h"

namespace tahr::data {

// Entries of a vocabulary that no word can equal, as brackets separate words.
inline constexpr std::string_view kUnknownEntry = "[UNK]";
/// If the vocabulary has this entry, it starts each text.
inline constexpr std::string_view kStartEntry = "[START]";

inline constexpr int64_t kLargestVocabulary = 1'000'000;

/// The words of a text as Corpus cuts them, each once, in sorted order.
std::vector<std::string> distinct_words(std::string_view text);

/// Texts, cut into words as Keras's Tokenizer cuts them.
class Corpus {
 public:
  explicit Corpus(std::string name) : name_(std::move(name)) {}

  /// Takes UTF-8.
  void add(std::string_view text);

  const std::string& name() const { return name_; }
  int64_t size() const { return std::ssize(texts_); }
  int64_t length(int64_t text) const { return std::ssize(texts_[text]); }

  /// Padding, kUnknownEntry, and the words of these texts, the commonest first: `size` at most.
  std::vector<std::string> vocabulary(std::span<const int64_t> texts, int64_t size) const;

  bool has_any_of(std::span<const std::string> words) const;

  /// One input, by the options' vocabulary, reversed, cut and padded as they say.
  Dataset tokens(const DataOptions& options) &&;

 private:
  std::string name_;
  // The words' numbers, in the order that the words came.
  std::unordered_map<std::string, int32_t> numbers_;
  Sequences texts_;
};

/// Gives `options` a vocabulary and a maxlen where it lacks them, from the model or from the texts
/// of `training`, which will be trained on.
void settle_text_options(const Corpus& corpus, std::span<const int64_t> training,
                         const Purpose& purpose, DataOptions& options);

/// Texts that have no word of the vocabulary are refused for training, and else draw a warning.
void check_has_known_word(const Corpus& corpus, const Purpose& purpose, const DataOptions& options);

/// Text is cut to the length that the model takes, as images are resized to it.
void take_maxlen_from_model(const Purpose& purpose, DataOptions& options);

}  // namespace tahr::data
