#include "data/loading/load.h"

#include <algorithm>

#include "core/config_check.h"
#include "core/fail.h"
#include "data/images/image_files.h"
#include "data/images/image_reader.h"
#include "data/preprocessing/normalize.h"
#include "data/preprocessing/preprocessing.h"
#include "data/sources/class_folders.h"
#include "data/sources/file_names.h"
#include "data/sources/files.h"
#include "data/sources/imdb.h"
#include "data/sources/named.h"
#include "data/sources/sources.h"
#include "data/tables/load_table.h"
#include "data/tables/table_files.h"
#include "data/text/load_text.h"
#include "storage/files/local_copy.h"

namespace tahr {
namespace {

namespace fs = std::filesystem;

void refuse_text_options(std::string_view source, const DataOptions& options) {
  const auto refuse = [&](bool is_set, std::string_view option) {
    if (is_set) reject("{}: '{}' is for text, which this data is not", source, option);
  };
  const DataOptions defaults;
  refuse(options.num_words != defaults.num_words, "num_words");
  refuse(options.maxlen != defaults.maxlen, "maxlen");
  refuse(options.reverse != defaults.reverse, "reverse");
  refuse(options.padding != defaults.padding, "padding");
  refuse(options.truncating != defaults.truncating, "truncating");
}

void refuse_table_options(std::string_view source, const DataOptions& all) {
  const TableOptions& options = all.table;
  const auto refuse = [&](bool is_set, std::string_view option) {
    if (is_set) reject("{}: '{}' is for a CSV table, which this data is not", source, option);
  };
  refuse(!options.label.empty() && !data::is_self_labelled(all), "label");
  refuse(!options.text.empty(), "text");
  refuse(!options.features.empty(), "features");
  refuse(options.window != 0, "window");
  refuse(options.horizon != 1, "horizon");
  refuse(!options.decimal.empty(), "decimal");
  refuse(!options.categorical.empty(), "categorical");
  refuse(!options.ignore.empty(), "ignore");
  refuse(options.header.has_value(), "header");
  refuse(options.shuffle_seed.has_value(), "shuffle_split");
}

bool is_missing(const fs::path& path) {
  std::error_code error;
  return fs::status(path, error).type() == fs::file_type::not_found;
}

// Guesses what a name that is no file was meant to be.
[[noreturn]] void reject_unknown(std::string_view name) {
  const size_t colon = name.rfind(':');
  if (const std::string_view data = name.substr(0, colon);
      !data.empty() && (data::is_named_dataset(data) || !is_missing(data))) {
    reject("{}: there is no part '{}'; the parts are train, val and test", data,
           name.substr(colon + 1));
  }
  if (name.find_first_of("./") != std::string_view::npos) {
    reject("{}: no such file or folder", name);
  }
  reject("{}: no such file, folder or data set{}", name, suggest(name, data::dataset_names()));
}

data::SourceName parse_source(std::string_view source) {
  const data::SourceName name = data::split_part(source);
  // A file that is really named "a:test" is not the test part of "a".
  return name.part && !is_missing(source) ? data::SourceName{source} : name;
}

// Spreadsheets save tables as .txt too, so such a file is one text only for a model of texts.
bool is_table(std::string_view file, const DataOptions& asked, const DataOptions& options,
              const data::Purpose& purpose) {
  const TableOptions& named = asked.table;
  const bool names_columns = (!named.label.empty() && !data::is_self_labelled(asked)) ||
                             !named.text.empty() || !named.features.empty() || named.header;
  const bool takes_a_text =
      purpose.use == data::Use::Any ||
      (purpose.use == data::Use::Predict && purpose.model && purpose.model->tokens > 0);
  // A model that was trained on a table reads others, such as adult.test, whatever their names.
  const bool knows_columns = !options.table.features.empty() || !options.table.text.empty();
  const bool is_likely =
      data::suffix_of(file) == ".txt"
          ? !takes_a_text
          : (knows_columns || data::suffix_of(file) == ".data") && !data::is_image_file(file);
  return data::is_table_file(file, names_columns || is_likely);
}

// Writes to `options` what reading the data chose and learned.
DatasetParts load_parts(std::string_view name, std::span<const data::Part> first_of,
                        const data::Purpose& purpose, DataOptions& options) {
  const DataOptions asked = purpose.asked.value_or(options);
  const bool is_named = data::is_named_dataset(name);
  if (!is_named && is_missing(name)) reject_unknown(name);
  std::error_code error;
  const bool is_file = !is_named && !fs::is_directory(name, error);
  if (is_file) data::refuse_binary_table(name);
  if (is_file && is_table(name, asked, options, purpose)) {
    data::refuse_image_options(name, asked.images);
    const Dataset rows = data::load_table(data::read_table_file(name, options),
                                          data::name_of_table(name), purpose, options);
    if (options.vocabulary.empty()) refuse_text_options(name, asked);
    return {.train = rows};
  }
  refuse_table_options(name, asked);

  data::ClassFolders folders;
  if (!is_named && !is_file && !data::holds_arrays(name)) {
    folders = data::list_class_folders(name, options, purpose);
  }
  if (folders.holds_text()) return data::load_text_folders(folders, first_of, purpose, options);
  if (is_file && data::suffix_of(name) == ".txt") {
    return {.train = data::load_text_file(name, purpose, options)};
  }
  if (!data::is_text_dataset(name)) refuse_text_options(name, asked);

  if (data::holds_images(folders)) return data::load_image_folders(folders, options, first_of);
  if (is_file && data::is_image_file(name)) return data::load_image_file(name, options);
  data::refuse_image_options(name, asked.images);

  if (data::is_text_dataset(name)) return data::load_imdb(purpose, options);
  if (is_named) return data::load_named(name, options, first_of);
  return data::read_parts(data::find_arrays(name), first_of);
}

// Whether the label is "self", and that is not the name of a table's column.
bool learns_its_input(const DatasetParts& parts, const DataOptions& options) {
  const std::span<const data::Field> targets = parts.for_evaluation().source().schema().targets();
  return data::is_self_labelled(options) && (targets.empty() || targets[0].name != data::kSelf);
}

// Moves the rows that a split by class would hold out to the end, as the class labels are about to
// be dropped.
Dataset in_order_of_split(const Dataset& rows, double fraction) {
  if (!rows.is_stratified() || fraction == 0) return rows;
  const auto [kept, held_out] = rows.split(fraction);
  std::vector<int64_t> order;
  for (const Dataset& part : {kept, held_out}) {
    for (int64_t row = 0; row < part.size(); ++row) order.push_back(part.source_row(row));
  }
  return Dataset(rows.shared_source()).select(std::move(order));
}

}  // namespace

const Dataset& DatasetParts::for_training() const {
  if (!train) reject("{}: has no train part", for_evaluation().name());
  return train;
}

const Dataset& DatasetParts::for_validation() const { return val ? val : for_evaluation(); }

const Dataset& DatasetParts::for_evaluation() const {
  if (test) return test;
  return val ? val : train;
}

DatasetParts load_dataset(std::string_view source, const DataOptions& options) {
  DatasetParts parts = data::load(source, options, {});
  data::record_preprocessing(parts);
  return parts;
}

bool data::is_read_from(std::string_view source, const std::string& file) {
  const fs::path data = parse_source(source).data;
  std::error_code error;
  const fs::path path = fs::weakly_canonical(fs::absolute(file, error), error);
  if (!fs::is_regular_file(path, error) || is_named_dataset(source)) return false;
  if (!fs::is_directory(data, error)) return fs::equivalent(data, path, error);
  if (!holds_arrays(data)) {
    const fs::path within = fs::relative(path, data, error);
    return !within.empty() && *within.begin() != ".." &&
           (suffix_of(file) == ".txt" || is_image_file(path));
  }
  std::vector<std::string> names;
  for (const StoredArray& array : find_idx_files(data)) names.push_back(array.name);
  for (const fs::directory_entry& entry : fs::directory_iterator(data, error)) {
    const fs::path name = entry.path().filename();
    if (name.extension() == ".npy" && has_role(name.stem().string())) names.push_back(name);
  }
  return std::ranges::any_of(
      names, [&](const std::string& name) { return fs::equivalent(data / name, path, error); });
}

DatasetParts data::load(std::string_view source, const DataOptions& given,
                        std::span<const Part> first_of, const Purpose& purpose) {
  const SourceName name = parse_source(source);
  if (name.part) first_of = {&*name.part, 1};
  if (name.data.empty()) reject("the name of the data is empty");
  DataOptions options = given;
  const std::string local = storage::local_copy(name.data, options.on_download);
  DatasetParts parts = load_parts(local, first_of, purpose, options);
  if (name.part) {
    const Dataset picked = part_of(parts, *name.part);
    if (!picked) reject("{}: has no {} part", name.data, name_of(*name.part));
    parts = {.train = picked};
  }
  if (parts.train) {
    const bool by_class =
        parts.train.is_stratified() ||
        (options.table.window == 0 && needs_stratifying(parts.train, purpose, options));
    Schema schema = parts.train.source().schema();
    schema.is_from_files = true;
    parts.train =
        with_schema(parts.train, std::move(schema)).stratified(options.stratify.value_or(by_class));
  }
  if (needs_statistics(purpose, options)) {
    measure_features(training_rows(parts.for_training(), options), options);
  }
  if (parts.train && options.train_transform) parts.train = options.train_transform(parts.train);
  const bool is_self = learns_its_input(parts, options);
  if (is_self) parts.train = in_order_of_split(parts.train, options.validation_split);
  for (Dataset* part : {&parts.train, &parts.val, &parts.test}) {
    if (*part && options.normalize) *part = normalized(*part, options);
    *part = part->scaled(options.scale, options.offset);
    if (*part && is_self) *part = with_input_as_target(*part);
  }
  parts.options = std::move(options);
  return parts;
}

}  // namespace tahr
