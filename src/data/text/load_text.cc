#include "data/text/load_text.h"

#include <algorithm>

#include "core/advice.h"
#include "core/fail.h"
#include "data/sources/file_names.h"
#include "data/sources/imdb.h"
#include "data/sources/source.h"
#include "data/tables/features/column.h"
#include "data/tables/load_table.h"
#include "data/text/corpus.h"
#include "data/warn.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

constexpr size_t kLargestTextFile = 64'000'000;
constexpr size_t kMostListed = 20;

// Adds labels, if there are any, and the files' names to rows of tokens.
class TextFiles final : public Source {
 public:
  TextFiles(Schema schema, std::vector<Dataset> fields, std::vector<std::string> files)
      : Source(std::move(schema)), fields_(std::move(fields)), files_(std::move(files)) {}

  void gather(size_t field, std::span<const int64_t> rows, std::span<const uint64_t> /*keys*/,
              Tensor& out) const override {
    fields_.at(field).source().gather(0, rows, {}, out);
  }

  std::string row_name(int64_t row) const override { return files_.at(row); }

 private:
  std::vector<Dataset> fields_;
  std::vector<std::string> files_;
};

std::string read_one(const std::filesystem::path& path, const storage::GuessListener& on_guess) {
  std::string text = storage::read_text(path, kLargestTextFile, on_guess);
  if (storage::trimmed(text).empty()) reject("{}: is empty", path.string());
  return text;
}

// Returns the files that were read.
FileList read_all(const FileList& list, const Purpose& purpose, const DataOptions& options,
                  Corpus& corpus) {
  FileList read;
  size_t broken = 0;
  std::string faults;
  size_t guesses = 0;
  const auto warn_of_first = [&](std::string_view guess) {
    if (guesses++ == 0) warn(options, guess);
  };
  for (size_t i = 0; i < list.files.size(); ++i) {
    const bool is_text = suffix_of(list.files[i]) == ".txt";
    if (!is_text && purpose.use != Use::Predict) continue;
    try {
      // Skipping a file would shift the predictions of the files after it.
      if (!is_text) reject("{}: is not named .txt", (list.folder / list.files[i]).string());
      corpus.add(read_one(list.folder / list.files[i], warn_of_first));
    } catch (const InputError& error) {
      if (++broken <= kMostListed) faults.append("\n  ").append(error.what());
      continue;
    }
    read.files.push_back(list.files[i]);
    if (!list.labels.empty()) read.labels.push_back(list.labels[i]);
  }
  if (guesses > 1) {
    warn(options, fmt::format("{}: {} files in all are not in UTF-8", corpus.name(), guesses));
  }
  const auto loose = std::ranges::find(list.loose, ".txt", suffix_of);
  if (loose != list.loose.end()) {
    warn(options, fmt::format("{}: texts in no class's folder are left out, such as {}",
                              corpus.name(), *loose));
  }
  if (broken > kMostListed) faults += "\n  ...";
  const std::string count = fmt::format("{} file{}", broken, broken == 1 ? "" : "s");
  if (broken > 0 && !options.images.skip_broken) {
    reject("{}: {} cannot be read; {}:{}", corpus.name(), count,
           advice("--set data.skip_broken=true leaves such files out", "mend or remove them"),
           faults);
  }
  if (broken > 0) warn(options, fmt::format("{}: {} left out:{}", corpus.name(), count, faults));
  if (const size_t others = list.files.size() - read.files.size() - broken; others > 0) {
    warn(options, fmt::format("{}: files not named .txt are left out: {}", corpus.name(), others));
  }
  if (read.files.empty()) reject("{}: holds no text that can be read", corpus.name());
  return read;
}

Dataset load_files(Corpus corpus, FileList list, const Purpose& purpose, DataOptions& options) {
  Tensor labels;
  if (!list.labels.empty()) labels = Tensor::of({corpus.size()}, list.labels);
  const Dataset rows({Tensor(DType::UInt8, {corpus.size()})},
                     labels ? std::vector{labels} : std::vector<Tensor>(), corpus.name());
  const bool learns = purpose.learns() && options.vocabulary.empty();
  settle_text_options(corpus,
                      learns ? training_places(rows.stratified(static_cast<bool>(labels)), options)
                             : std::vector<int64_t>(),
                      purpose, options);
  check_has_known_word(corpus, purpose, options);
  std::vector<Dataset> fields = {std::move(corpus).tokens(options)};
  Schema schema = fields[0].source().schema();
  if (labels) {
    fields.emplace_back(labels);
    schema.fields.push_back({"label", {}, DType::Int32});
    schema.class_names = options.class_names;
  }
  return Dataset(std::make_shared<TextFiles>(std::move(schema), std::move(fields),
                                             std::move(list.files)))
      .stratified(static_cast<bool>(labels));
}

}  // namespace

DatasetParts load_text_folders(const ClassFolders& folders, std::span<const Part> first_of,
                               const Purpose& purpose, DataOptions& options) {
  recall_imdb_vocabulary(purpose, options);
  options.class_names = folders.class_names;
  const auto wanted =
      std::ranges::find_if(first_of, [&](Part part) { return folders.parts.contains(part); });
  DatasetParts parts;
  // The train part comes first, and so gives the vocabulary.
  for (const auto& [part, list] : folders.parts) {
    if (!first_of.empty() && (wanted == first_of.end() || *wanted != part)) continue;
    Corpus corpus(list.folder.string());
    FileList read = read_all(list, purpose, options, corpus);
    part_of(parts, part) = load_files(std::move(corpus), std::move(read), purpose, options);
  }
  return parts;
}

Dataset load_text_file(const std::filesystem::path& path, const Purpose& purpose,
                       DataOptions& options) {
  recall_imdb_vocabulary(purpose, options);
  Corpus corpus(path.string());
  corpus.add(read_one(path, [&](std::string_view guess) { warn(options, guess); }));
  return load_files(std::move(corpus), {.files = {path.filename()}}, purpose, options);
}

Dataset load_texts(const std::vector<std::string>& texts, const std::string& name,
                   const Purpose& purpose, DataOptions& options) {
  std::vector<std::string> decoded;
  for (const std::string& bytes : texts) {
    const std::optional<std::string> text = storage::decode_text(bytes, name);
    if (!text) reject("{}: is not text in UTF-8", name);
    decoded.push_back(*text);
  }
  if (!are_plain(columns_in(options.table.columns))) return load_cells(decoded, name, options);
  recall_imdb_vocabulary(purpose, options);
  Corpus corpus(name);
  for (const std::string& text : decoded) corpus.add(text);
  settle_text_options(corpus, {}, purpose, options);
  return std::move(corpus).tokens(options);
}

}  // namespace tahr::data
