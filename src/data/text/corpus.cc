#include "data/text/corpus.h"

#include <algorithm>
#include <array>

#include "core/advice.h"
#include "core/fail.h"
#include "data/sources/sources.h"
#include "data/warn.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

// The Tokenizer's default filters and the space. A carriage return too, so that Windows's line
// ends change nothing.
constexpr std::array<bool, 256> kSeparatesWords = [] {
  std::array<bool, 256> parts = {};
  for (const char c : std::string_view("!\"#$%&()*+,-./:;<=>?@[\\]^_`{|}~\t\n\r ")) {
    parts[static_cast<uint8_t>(c)] = true;
  }
  return parts;
}();

bool separates_words(char c) { return kSeparatesWords[static_cast<uint8_t>(c)]; }

std::span<const std::string> entries_in_use(const DataOptions& options) {
  const std::span<const std::string> all = options.vocabulary;
  const bool is_cut = options.num_words > 0 && options.num_words < std::ssize(all);
  return is_cut ? all.first(options.num_words) : all;
}

// A longer word is a blob, and would only swell the model's file.
constexpr size_t kLongestWord = 1000;

template <typename Visit>
void visit_words(std::string_view text, const Visit& visit) {
  const std::string lower = storage::lower_case(storage::composed(text));
  std::string word;
  for (auto end = lower.begin();;) {
    const auto begin = std::find_if_not(end, lower.end(), separates_words);
    if (begin == lower.end()) break;
    end = std::find_if(begin, lower.end(), separates_words);
    visit(word.assign(begin, end));
  }
}

}  // namespace

std::vector<std::string> distinct_words(std::string_view text) {
  std::vector<std::string> words;
  visit_words(text, [&](const std::string& word) {
    if (word.size() <= kLongestWord) words.push_back(word);
  });
  std::ranges::sort(words);
  words.erase(std::ranges::unique(words).begin(), words.end());
  return words;
}

void Corpus::add(std::string_view text) {
  std::vector<int32_t>& words = texts_.emplace_back();
  visit_words(text, [&](const std::string& word) {
    words.push_back(numbers_.try_emplace(word, numbers_.size()).first->second);
  });
  words.shrink_to_fit();
}

std::vector<std::string> Corpus::vocabulary(std::span<const int64_t> texts, int64_t size) const {
  std::vector<const std::string*> spellings(numbers_.size());
  for (const auto& [word, number] : numbers_) spellings[number] = &word;
  std::vector<int64_t> counts(numbers_.size());
  std::vector<int32_t> ranked;
  for (const int64_t text : texts) {
    for (const int32_t word : texts_[text]) {
      if (counts[word]++ == 0 && spellings[word]->size() <= kLongestWord) ranked.push_back(word);
    }
  }
  std::ranges::stable_sort(ranked, std::greater(), [&](int32_t word) { return counts[word]; });
  std::vector<std::string> entries = {"", std::string(kUnknownEntry)};
  for (const int32_t word : ranked) {
    if (std::ssize(entries) >= size) break;
    entries.push_back(*spellings[word]);
  }
  return entries;
}

bool Corpus::has_any_of(std::span<const std::string> words) const {
  return std::ranges::any_of(words,
                             [&](const std::string& word) { return numbers_.contains(word); });
}

Dataset Corpus::tokens(const DataOptions& options) && {
  const std::span<const std::string> entries = entries_in_use(options);
  const auto unknown = std::ranges::find(entries, kUnknownEntry);
  if (unknown == entries.end()) {
    reject("{}: the {} tokens of the vocabulary lack {}, for unknown words", name_, entries.size(),
           kUnknownEntry);
  }
  const auto start = std::ranges::find(entries, kStartEntry);
  std::vector<int32_t> token_of(numbers_.size(), static_cast<int32_t>(unknown - entries.begin()));
  for (int32_t token = 0; token < std::ssize(entries); ++token) {
    const auto word = numbers_.find(entries[token]);
    if (word != numbers_.end()) token_of[word->second] = token;
  }
  for (std::vector<int32_t>& text : texts_) {
    for (int32_t& word : text) word = token_of[word];
    if (start != entries.end()) text.insert(text.begin(), start - entries.begin());
    if (options.reverse) std::ranges::reverse(text);
  }
  Padding padding({options.maxlen, options.padding, options.truncating});
  padding.widen_for(texts_);
  return Dataset(sequence_source({name_, {"text"}}, std::move(texts_), padding, {}));
}

void check_has_known_word(const Corpus& corpus, const Purpose& purpose,
                          const DataOptions& options) {
  if (corpus.has_any_of(entries_in_use(options))) return;
  const std::string cause = corpus.name() + ": none of its words is in the model's vocabulary";
  if (purpose.use == Use::Train) reject("{}, so nothing can be learned from it", cause);
  warn(options, cause + ", so all its texts look alike to the model");
}

void take_maxlen_from_model(const Purpose& purpose, DataOptions& options) {
  if (options.maxlen != 0 || !purpose.model || purpose.model->tokens == 0) return;
  const Shape& input = purpose.model->input;
  if (input.size() == 1 && input[0] != kUnknown) options.maxlen = input[0];
}

void settle_text_options(const Corpus& corpus, std::span<const int64_t> training,
                         const Purpose& purpose, DataOptions& options) {
  if (purpose.model && purpose.model->tokens == 0) {
    reject("{}: holds text, which needs a model that starts with an Embedding", corpus.name());
  }
  if (options.normalize) reject("{}: 'normalize' is for numbers, not text", corpus.name());
  if (options.num_words < 0) reject("num_words must be positive, not {}", options.num_words);
  take_maxlen_from_model(purpose, options);
  if (!options.vocabulary.empty()) return;
  if (!purpose.learns()) {
    reject("{}: holds text, but the model was saved without a vocabulary; {}", corpus.name(),
           advice("if it was trained on imdb's tokens, add --set data.vocabulary=imdb",
                  "pass the tokens as an array"));
  }

  int64_t longest = 1;
  for (const int64_t text : training) longest = std::max(longest, corpus.length(text));
  if (options.maxlen == 0) options.maxlen = longest;

  int64_t size = purpose.model ? purpose.model->tokens : kLargestVocabulary;
  if (options.num_words > 0) size = options.num_words;
  options.vocabulary = corpus.vocabulary(training, std::min(size, kLargestVocabulary));
}

}  // namespace tahr::data
