#include "data/tables/load_table.h"

#include <algorithm>
#include <numeric>

#include "core/fail.h"
#include "data/preprocessing/normalize.h"
#include "data/sources/file_names.h"
#include "data/sources/imdb.h"
#include "data/sources/source.h"
#include "data/tables/classes.h"
#include "data/tables/columns.h"
#include "data/tables/false_rows.h"
#include "data/tables/numbers.h"
#include "data/tables/time_order.h"
#include "data/text/corpus.h"
#include "data/warn.h"
#include "storage/arrays/idx.h"
#include "storage/arrays/npy.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

constexpr size_t kLargestTable = 2'000'000'000;
constexpr int64_t kLongestWindow = 1'000'000;

// Some columns of a table, as one input or target.
struct Block {
  Dataset values;  // Its one input has a row for each of the table's.
  std::vector<std::string> columns;
  Shape shape;

  // Row r of the field is `count` rows of the table, from r + first.
  int64_t first = 0;
  int64_t count = 1;
};

class TableSource final : public Source {
 public:
  TableSource(Schema schema, std::vector<Block> blocks, std::vector<storage::CsvPosition> positions)
      : Source(std::move(schema)), blocks_(std::move(blocks)), positions_(std::move(positions)) {}

  void gather(size_t field, std::span<const int64_t> rows, std::span<const uint64_t> /*keys*/,
              Tensor& out) const override {
    const Block& block = blocks_.at(field);
    if (block.first == 0 && block.count == 1) return block.values.source().gather(0, rows, {}, out);
    std::vector<int64_t> spanned;
    spanned.reserve(rows.size() * block.count);
    for (const int64_t row : rows) {
      for (int64_t i = 0; i < block.count; ++i) spanned.push_back(row + block.first + i);
    }
    block.values.source().gather(0, spanned, {}, out);
  }

  int64_t row_number(int64_t row) const override {
    const bool is_reversed = positions_.front().row > positions_.back().row;
    return is_reversed ? std::ssize(positions_) - 1 - row : row;
  }

  std::string place(size_t field, int64_t row, int64_t element) const override {
    const Block& block = blocks_.at(field);
    const int64_t width = std::ssize(block.columns);
    const int64_t step = std::min(element / width, block.count - 1);
    return describe_cell(positions_.at(row + block.first + step), block.columns[element % width]);
  }

 private:
  std::vector<Block> blocks_;
  std::vector<storage::CsvPosition> positions_;
};

void check_options(std::string_view name, const DataOptions& options) {
  const TableOptions& table = options.table;
  if (!table.text.empty() && !table.features.empty()) {
    reject("{}: give 'text' or 'features', not both", name);
  }
  if (!table.decimal.empty() && table.decimal != "point" && table.decimal != "comma") {
    reject("decimal must be 'point' or 'comma', not '{}'", table.decimal);
  }
  for (const int64_t rows : {table.window, table.horizon}) {
    if (rows < 0 || rows > kLongestWindow) {
      reject("window and horizon must be from 0 to {}, not {}", kLongestWindow, rows);
    }
  }
  if (table.window == 0 && table.horizon != 1) reject("{}: 'horizon' needs a 'window'", name);
  if (table.window > 0 && options.stratify.value_or(false)) {
    reject("{}: windows overlap, so a stratified split would validate on training rows", name);
  }
}

std::vector<std::string> names_of(const Table& table, const std::vector<size_t>& columns) {
  std::vector<std::string> names;
  names.reserve(columns.size());
  for (const size_t column : columns) names.push_back(table.columns()[column]);
  return names;
}

bool is_known(const Shape& shape) { return std::ranges::count(shape, kUnknown) == 0; }

Tensor reversed(const Tensor& values) {
  std::vector<int64_t> rows(values.shape()[0]);
  std::iota(rows.rbegin(), rows.rend(), 0);
  return Dataset(values).select(std::move(rows)).x();
}

class TableLoader {
 public:
  TableLoader(const Table& table, const Purpose& purpose, DataOptions& options)
      : table_(table),
        purpose_(purpose),
        options_(options),
        columns_(choose_columns(table, options, purpose)),
        window_(options.table.window),
        positions_(table.positions()) {
    if (columns_.text && window_ > 0) reject("{}: 'window' is for numbers, not text", table.name());
    // Training can do without such a row, but leaving it out would shift those below it.
    if (const auto empty = table.first_empty_row();
        empty && (window_ > 0 || columns_.label.empty())) {
      reject("{}: {} is empty, and without it the {} would not line up; fill it in or remove it",
             table.name(), to_string(*empty),
             window_ > 0 ? "steps of the series" : "predictions and the rows");
    }
  }

  Dataset load() {
    if (columns_.text) recall_imdb_vocabulary(purpose_, options_);
    const std::vector<std::vector<size_t>> targets = target_groups();
    std::vector<std::vector<size_t>> numeric;
    if (!columns_.text) numeric.push_back(columns_.features);
    if (!columns_.label_is_names) numeric.insert(numeric.end(), targets.begin(), targets.end());
    const bool has_ids = !columns_.text && purpose_.model && purpose_.model->takes_integers;
    std::vector<Tensor> values = read_numbers(table_, numeric, options_.table, has_ids);
    if (columns_.label_is_names && !targets.empty()) {
      values.push_back(read_classes(table_, columns_.label[0], purpose_, options_));
    }
    if (window_ > 0 && is_newest_first(table_)) {
      std::ranges::transform(values, values.begin(), reversed);
      std::ranges::reverse(positions_);
    }

    std::vector<Block> blocks(1);
    for (size_t i = 0; i < targets.size(); ++i) {
      blocks.push_back(target(targets[i], values[i + (columns_.text ? 0 : 1)]));
    }
    const bool by_class =
        window_ == 0 && blocks.size() > 1 &&
        needs_stratifying({blocks[1].values.x(), blocks[1].values.x()}, purpose_, options_);
    blocks[0] = columns_.text ? text_input(blocks, by_class) : feature_input(values[0]);
    if (!targets.empty()) options_.table.label = names_of(table_, columns_.label);
    const Dataset rows = assemble(blocks).stratified(by_class);
    if (!columns_.text) learn_statistics(rows, blocks[0].values);
    return rows;
  }

 private:
  // The label columns are one target, unless the model has an output for each.
  std::vector<std::vector<size_t>> target_groups() const {
    if (columns_.label.empty()) return {};
    if (!purpose_.model || purpose_.model->outputs.size() != columns_.label.size()) {
      return {columns_.label};
    }
    std::vector<std::vector<size_t>> groups;
    groups.reserve(columns_.label.size());
    for (const size_t column : columns_.label) groups.push_back({column});
    return groups;
  }

  Block target(const std::vector<size_t>& columns, const Tensor& values) const {
    Block block{.values = values, .columns = names_of(table_, columns)};
    if (columns.size() > 1) block.shape = {std::ssize(columns)};
    if (window_ == 0) return block;
    const int64_t horizon = options_.table.horizon;
    block.first = window_ - 1 + horizon;
    // A model with room for every step up to the horizon forecasts them all.
    if (purpose_.model && purpose_.model->classes == 0 && horizon > 1) {
      const Shape& output = purpose_.model->outputs.at(0);
      if (is_known(output) && element_count(output) == horizon * std::ssize(columns)) {
        block.shape = output;
        block.first = window_;
        block.count = horizon;
      }
    }
    return block;
  }

  Block feature_input(const Tensor& values) {
    Block block{.values = values,
                .columns = names_of(table_, columns_.features),
                .shape = {std::ssize(columns_.features)}};
    options_.table.features = block.columns;
    if (window_ > 0) {
      block.count = window_;
      block.shape.insert(block.shape.begin(), window_);
    }
    // 784 columns serve an image, and a window serves a Dense layer.
    if (purpose_.model && !purpose_.model->input.empty()) {
      const Shape& input = purpose_.model->input;
      if ((window_ == 0 || input.size() == 1) && is_known(input) &&
          element_count(input) == element_count(block.shape)) {
        block.shape = input;
      }
    }
    return block;
  }

  // `blocks` has the targets, by which the rows may be split.
  Block text_input(const std::vector<Block>& blocks, bool by_class) {
    options_.table.text = table_.columns()[*columns_.text];
    Corpus corpus(table_.name());
    table_.visit([&](const Table::Row& row) {
      table_.filled_cell(row, *columns_.text);
      corpus.add(row.cells[*columns_.text]);
    });
    Tensor labels;
    if (blocks.size() > 1) labels = blocks[1].values.x();
    settle_text_options(corpus, labels, by_class, purpose_, options_);
    check_knows_a_word(corpus, purpose_, options_);
    Dataset tokens = std::move(corpus).tokens(options_);
    Shape shape = tokens.input_shapes()[0];
    return {std::move(tokens), {options_.table.text}, std::move(shape)};
  }

  Dataset assemble(const std::vector<Block>& blocks) const {
    Schema schema{.name = table_.name(), .input_count = 1};
    if (columns_.label_is_names && blocks.size() > 1) schema.class_names = options_.class_names;
    int64_t span = 1;
    for (const Block& block : blocks) {
      span = std::max(span, block.first + block.count);
      std::string name = block.columns[0];
      if (block.columns.size() > 1) name += "' to '" + block.columns.back();
      schema.fields.push_back(
          {std::move(name), block.shape, block.values.source().schema().fields[0].dtype});
      schema.fields.back().finite = true;
    }
    schema.rows = std::ssize(table_.positions()) - span + 1;
    if (schema.rows < 1) {
      reject("{}: has {} rows, but one window{} takes {}", table_.name(), table_.positions().size(),
             blocks.size() > 1 ? " and its label" : "", span);
    }
    return Dataset(std::make_shared<TableSource>(std::move(schema), blocks, positions_));
  }

  // Column by column, whatever shape the model takes, and counting a row of several windows once.
  void learn_statistics(const Dataset& rows, const Dataset& features) {
    if (!needs_statistics(purpose_, options_)) return;
    const Dataset training = training_rows(rows, options_);
    std::vector<int64_t> used(training.size());
    for (int64_t i = 0; i < training.size(); ++i) used[i] = training.source_row(i);
    for (int64_t i = 1; i < window_; ++i) used.push_back(used.back() + 1);
    measure_features(features.select(std::move(used)), options_);
  }

  const Table& table_;
  const Purpose& purpose_;
  DataOptions& options_;
  Columns columns_;
  int64_t window_;
  std::vector<storage::CsvPosition> positions_;  // In the order that the rows are taken.
};

}  // namespace

bool is_table_file(const std::filesystem::path& path, bool by_any_name) {
  std::string suffix = suffix_of(path.string());
  if (suffix == ".gz") suffix = suffix_of(path.stem().string());
  std::error_code error;
  const bool is_named = suffix == ".csv" || suffix == ".tsv" || suffix == ".tab";
  if (!(is_named || by_any_name) || std::filesystem::is_directory(path, error)) return false;
  std::string head(16, '\0');
  head.resize(storage::open_reader(path)->read_some(head.data(), head.size()));
  return !storage::is_zip(head) && !storage::is_npy(head) && !storage::is_idx(head);
}

std::string read_table_file(const std::filesystem::path& path, const DataOptions& options) {
  return storage::read_text(path, kLargestTable,
                            [&](std::string_view guess) { warn(options, guess); });
}

Dataset load_table(std::string text, std::string name, const Purpose& purpose,
                   DataOptions& options) {
  check_options(name, options);
  const Table table(std::move(text), std::move(name), likely_names(options.table));
  refuse_swallowed_rows(table);
  refuse_totals(table);
  return TableLoader(table, purpose, options).load();
}

}  // namespace tahr::data
