#include "data/sources/imdb.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <random>

#include "core/config_check.h"
#include "core/fail.h"
#include "data/sources/cache.h"
#include "data/sources/sources.h"
#include "data/text/corpus.h"
#include "storage/arrays/npy.h"
#include "storage/arrays/pickle.h"
#include "storage/text/json.h"

namespace tahr {
namespace data {
namespace {

constexpr PublishedFile kReviews = {
    "imdb", "imdb.npz", "69664113be75683a8fe16e3ed0ab59fda8886cb3cd7ada244f7d9544e4676b9f"};

// Keras checks this file by its MD5, bfafd718b763782e994055a2d397834f.
constexpr PublishedFile kWords = {
    "imdb", "imdb_word_index.json",
    "027313fe9a320280f3bf0fac5baf58c4a683cf39a7ed9c3d3d3912bde4284cf6"};

constexpr uint32_t kKerasSeed = 113;

std::vector<std::string> class_names() { return {"negative", "positive"}; }

// NumPy's RandomState.shuffle: Fisher-Yates from the end, drawing by mask and rejection.
std::vector<int64_t> numpy_permutation(std::mt19937& generator, size_t count) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (size_t last = count; last-- > 1;) {
    const size_t mask = std::bit_ceil(last + 1) - 1;
    size_t pick = generator() & mask;
    while (pick > last) pick = generator() & mask;
    std::swap(order[last], order[pick]);
  }
  return order;
}

struct Reviews {
  SourceNames names;
  Sequences rows;  // Word ranks when read, tokens after encode().
  Tensor labels;
};

Reviews read_shuffled(const std::filesystem::path& path, const std::string& part,
                      std::mt19937& generator) {
  const storage::NpzReader archive(path);
  const SourceNames names = {path, {"x_" + part, "y_" + part}, class_names()};
  const Tensor labels = archive.read(names.field_names[1]).cast(DType::Int64);
  Sequences stored = storage::read_integer_lists(*archive.open(names.field_names[0]));
  if (labels.shape() != Shape{std::ssize(stored)}) {
    reject("{0}: x_{1} has {2} rows, but y_{1} has the shape {3}", names.name, part, stored.size(),
           to_string(labels.shape()));
  }
  Reviews reviews = {names, {}, Tensor(DType::Int64, labels.shape())};
  reviews.rows.reserve(stored.size());
  for (const int64_t row : numpy_permutation(generator, stored.size())) {
    reviews.labels.values<int64_t>()[reviews.rows.size()] = labels.values<int64_t>()[row];
    reviews.rows.push_back(std::move(stored[row]));
  }
  return reviews;
}

int64_t largest_token(const Sequences& ranks) {
  int64_t largest = WordIndex::kStart;
  for (const auto& row : ranks) {
    if (!row.empty())
      largest = std::max(largest, int64_t{std::ranges::max(row)} + WordIndex::kOffset);
  }
  return largest;
}

void encode(Sequences& rows, int64_t num_words, bool reverse) {
  const int64_t limit = std::min<int64_t>(num_words, std::numeric_limits<int32_t>::max());
  const auto known = [&](int64_t token) {
    return token >= 0 && token < limit ? static_cast<int32_t>(token) : WordIndex::kUnknownWord;
  };
  for (auto& row : rows) {
    std::vector<int32_t> tokens(row.size() + 1, known(WordIndex::kStart));
    std::ranges::transform(row, tokens.begin() + 1,
                           [&](int64_t rank) { return known(rank + WordIndex::kOffset); });
    if (reverse) std::ranges::reverse(tokens);
    row = std::move(tokens);
  }
}

bool has_local_word_index() {
  return std::ranges::any_of(search_folders(kWords.dataset), [](const auto& folder) {
    std::error_code error;
    return std::filesystem::exists(folder / kWords.name, error);
  });
}

}  // namespace

std::vector<std::string> imdb_vocabulary(const Purpose& purpose, const DataOptions& options) {
  int64_t size = purpose.model ? purpose.model->tokens : kLargestVocabulary;
  if (options.num_words > 0) size = std::min(size, options.num_words);
  std::vector<std::string> entries(WordIndex::kOffset);
  entries[WordIndex::kStart] = kStartEntry;
  entries[WordIndex::kUnknownWord] = kUnknownEntry;
  const WordIndex index = imdb_word_index(options.on_download);
  for (const auto& [word, rank] : index.ranks()) {
    const int64_t token = rank + WordIndex::kOffset;
    if (token >= std::min(size, kLargestVocabulary)) continue;
    entries.resize(std::max<size_t>(entries.size(), token + 1));
    entries[token] = word;
  }
  return entries;
}

// No data but imdb gives a model of tokens these classes and no vocabulary.
void recall_imdb_vocabulary(const Purpose& purpose, DataOptions& options) {
  if (purpose.model && purpose.model->tokens > 0 && options.vocabulary.empty() &&
      options.table.features.empty() && options.class_names == class_names()) {
    options.vocabulary = imdb_vocabulary(purpose, options);
  }
}

DatasetParts load_imdb(const Purpose& purpose, DataOptions& options) {
  if (!options.vocabulary.empty() && std::ranges::count(options.vocabulary, kStartEntry) == 0) {
    reject(
        "imdb: its tokens are not those of the vocabulary that the model was trained with; give "
        "the reviews as text");
  }
  take_maxlen_from_model(purpose, options);
  if (options.num_words < 0) reject("num_words must be positive, not {}", options.num_words);
  Padding padding({options.maxlen, options.padding, options.truncating});
  const std::filesystem::path path = find_or_fetch(kReviews, options.on_download);
  std::mt19937 generator(kKerasSeed);  // One stream shuffles both parts, in this order.
  Reviews train = read_shuffled(path, "train", generator);
  Reviews test = read_shuffled(path, "test", generator);
  // Keras's default is the largest token, which makes that one word unknown.
  const int64_t num_words = options.num_words > 0
                                ? options.num_words
                                : std::max(largest_token(train.rows), largest_token(test.rows));
  for (Reviews* part : {&train, &test}) {
    encode(part->rows, num_words, options.reverse);
    padding.widen_for(part->rows);
  }
  if (purpose.use == Use::Train && purpose.model && purpose.model->tokens > 0) {
    options.maxlen = padding.width();
    if (has_local_word_index()) options.vocabulary = imdb_vocabulary(purpose, options);
  }
  const auto dataset = [&](Reviews& part) {
    return Dataset(sequence_source(part.names, std::move(part.rows), padding, part.labels));
  };
  return {.train = dataset(train), .test = dataset(test)};
}

}  // namespace data

WordIndex imdb_word_index(const DownloadProgress& on_download) {
  const Config index = storage::read_json(data::find_or_fetch(data::kWords, on_download));
  WordIndex::Ranks ranks;
  for (const auto& [word, rank] : index.as_map()) {
    if (rank.as_int() < 1 || rank.as_int() > 1'000'000'000) {
      reject_at(rank, fmt::format("expected a rank from 1 up, got {}", rank.as_int()));
    }
    ranks.emplace(word, rank.as_int());
  }
  return WordIndex(std::move(ranks));
}

}  // namespace tahr
