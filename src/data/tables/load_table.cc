#include "data/tables/load_table.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include "core/fail.h"
#include "core/random.h"
#include "data/preprocessing/normalize.h"
#include "data/sources/imdb.h"
#include "data/tables/false_rows.h"
#include "data/tables/features/infer.h"
#include "data/tables/features/table_input.h"
#include "data/tables/time_order.h"
#include "data/text/corpus.h"
#include "data/warn.h"

namespace tahr::data {
namespace {

constexpr int64_t kLongestWindow = 1'000'000;

// Some columns of a table, as one input or target.
struct Block {
  Dataset values;                    // Its one input has a row for each of the table's.
  std::vector<std::string> columns;  // The column of each value in a row.
  Shape shape;

  // Row r of the field is `count` rows of the table, from r + first.
  int64_t first = 0;
  int64_t count = 1;
};

class TableSource final : public Source {
 public:
  TableSource(Schema schema, std::vector<Block> blocks, std::vector<storage::CsvPosition> positions,
              bool is_reversed)
      : Source(std::move(schema)),
        blocks_(std::move(blocks)),
        positions_(std::move(positions)),
        is_reversed_(is_reversed) {}

  void gather(size_t field, std::span<const int64_t> rows, std::span<const uint64_t> /*keys*/,
              Tensor& out) const override {
    const Block& block = blocks_.at(field);
    std::vector<int64_t> spanned;
    spanned.reserve(rows.size() * block.count);
    for (const int64_t row : rows) {
      for (int64_t i = 0; i < block.count; ++i)
        spanned.push_back(row_number(row + block.first + i));
    }
    block.values.source().gather(0, spanned, {}, out);
  }

  int64_t row_number(int64_t row) const override {
    return is_reversed_ ? std::ssize(positions_) - 1 - row : row;
  }

  std::string place(size_t field, int64_t row, int64_t element) const override {
    const Block& block = blocks_.at(field);
    const int64_t width = std::ssize(block.columns);
    const int64_t step = std::min(element / width, block.count - 1);
    return describe_cell(positions_.at(row_number(row + block.first + step)),
                         block.columns[element % width]);
  }

 private:
  std::vector<Block> blocks_;
  std::vector<storage::CsvPosition> positions_;
  bool is_reversed_;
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
  if (table.window > 0 && (options.stratify.value_or(false) || table.shuffle_seed)) {
    reject("{}: windows overlap, so a {} split would validate on training rows", name,
           table.shuffle_seed ? "shuffled" : "stratified");
  }
}

std::vector<std::string> names_of(const Table& table, const std::vector<size_t>& columns) {
  std::vector<std::string> names;
  names.reserve(columns.size());
  for (const size_t column : columns) names.push_back(table.columns()[column]);
  return names;
}

bool is_known(const Shape& shape) { return std::ranges::count(shape, kUnknown) == 0; }

// A table to predict may lack the label, and its other columns then keep the numbers that they had.
void number_as_in_training(Table& table, const TableOptions& options) {
  const int64_t count = std::ssize(table.columns());
  if (options.column_count == 0 || options.column_count == count) return;
  std::vector<std::string> names;
  for (int64_t number = 1; number <= std::min<int64_t>(options.column_count, 2 * count + 1);
       ++number) {
    std::string name = std::to_string(number);
    if (std::ranges::count(options.label, name) == 0) names.push_back(std::move(name));
  }
  if (std::ssize(names) != count) {
    reject("{}: has {} columns and no header, and the model's training data had {}, with the label",
           table.name(), count, options.column_count);
  }
  table.rename(std::move(names));
}

Table open_table(std::string text, std::string name, const DataOptions& options) {
  check_options(name, options);
  Table table(std::move(text), std::move(name), likely_names(options.table),
              options.table.header.value_or(true));
  if (!table.has_header()) number_as_in_training(table, options.table);
  refuse_swallowed_rows(table);
  refuse_totals(table);
  return table;
}

void warn_of_unread_cells(const Table& table, const DataOptions& options) {
  if (const size_t count = table.spills().size(); count > 0) {
    warn(options, fmt::format("{}: the cells under no name are passed over, in {}{}", table.name(),
                              to_string(table.spills()[0]),
                              count > 1 ? fmt::format(" and {} more", count - 1) : ""));
  }
  if (const storage::CsvPosition first = table.positions()[0];
      !table.has_header() && first.row > 1) {
    warn(options, fmt::format("{}: what comes before {} is taken for a title", table.name(),
                              to_string(first)));
  }
}

class TableLoader {
 public:
  TableLoader(const Table& table, const Purpose& purpose, DataOptions& options)
      : table_(table),
        purpose_(purpose),
        options_(options),
        columns_(choose_columns(table, options, purpose)),
        window_(options.table.window) {
    if (columns_.text && window_ > 0) reject("{}: 'window' is for numbers, not text", table.name());
    // Training can do without such a row, but leaving it out would shift those below it.
    const bool predicts =
        purpose.use == Use::Predict || (purpose.use == Use::Any && columns_.label.empty());
    if (const auto empty = table.first_empty_row(); empty && (window_ > 0 || predicts)) {
      reject("{}: {} is empty, and without it the {} would not line up; fill it in or remove it",
             table.name(), to_string(*empty),
             window_ > 0 ? "steps of the series" : "predictions and the rows");
    }
  }

  Dataset load() {
    std::optional<TableInput> input;
    if (columns_.text) {
      recall_imdb_vocabulary(purpose_, options_);
    } else {
      input.emplace(table_, columns_, purpose_, options_);
    }
    std::vector<Block> blocks(1);
    const Tensor numbers =
        read_values(input ? input->number_columns() : std::vector<NumberColumn>(), blocks);
    is_reversed_ = window_ > 0 && is_newest_first(table_, label_of_series());

    // The labels settle which rows are trained on, and only those shape the input.
    blocks[0] = {.values = Tensor(DType::UInt8, {std::ssize(table_.positions())}),
                 .columns = {""},
                 .count = std::max<int64_t>(window_, 1)};
    const Dataset labels = assemble(blocks, nullptr);
    const std::vector<int64_t> used = rows_in_use(labels);
    const bool by_class = is_split_by_class(labels.select(used));
    const std::vector<int64_t> training =
        training_table_rows(labels.select(used).stratified(by_class));

    blocks[0] = input ? feature_input(*input, numbers, training) : text_input(training, used);
    if (input && needs_statistics(purpose_, options_)) {
      // Column by column, whatever shape the model takes, and counting a row of several windows
      // once.
      measure_features(blocks[0].values.select(training), options_);
      input->keep_indicators_unscaled(options_);
    }
    if (!columns_.label.empty()) options_.table.label = names_of(table_, columns_.label);
    if (!table_.has_header() && purpose_.learns()) {
      options_.table.column_count = std::ssize(table_.columns());
    }
    const bool identifies = input && purpose_.use == Use::Predict && window_ == 0;
    return assemble(blocks, identifies ? input->identifiers() : nullptr)
        .select(used)
        .stratified(by_class);
  }

 private:
  // The label columns are one target, unless the model has an output for each.
  std::vector<std::vector<size_t>> target_groups() const {
    if (columns_.label.empty() || purpose_.use == Use::Survey) return {};
    if (!purpose_.model || purpose_.model->outputs.size() != columns_.label.size()) {
      return {columns_.label};
    }
    std::vector<std::vector<size_t>> groups;
    groups.reserve(columns_.label.size());
    for (const size_t column : columns_.label) groups.push_back({column});
    return groups;
  }

  // Adds the targets to `blocks`, and returns the numbers of the input, if it has any.
  Tensor read_values(std::vector<NumberColumn> of_input, std::vector<Block>& blocks) {
    const std::vector<std::vector<size_t>> targets = target_groups();
    const std::vector<Cells> cells =
        read_cells(table_, targets.empty() ? std::vector<size_t>() : columns_.label);
    has_class_names_ = !targets.empty() && columns_.label.size() == 1 &&
                       (is_categorical(table_, columns_.label[0], options_.table) ||
                        holds_class_names(cells[columns_.label[0]], purpose_, options_));
    const bool has_input = !of_input.empty();
    std::vector<std::vector<NumberColumn>> groups;
    if (has_input) groups.push_back(std::move(of_input));
    std::deque<Column> described;
    for (size_t i = 0; i < targets.size() && !has_class_names_; ++i) {
      groups.emplace_back();
      for (const size_t label : targets[i]) {
        groups.back().push_back(
            {label, &described.emplace_back(Tally(cells[label]).as_numbers({}))});
      }
    }
    const bool has_ids = has_input && purpose_.model && purpose_.model->takes_integers;
    std::vector<Tensor> values = read_numbers(table_, groups, options_.table, has_ids);
    if (has_class_names_)
      values.push_back(read_classes(table_, columns_.label[0], purpose_, options_));
    for (size_t i = 0; i < targets.size(); ++i) {
      blocks.push_back(target(targets[i], values[i + (has_input ? 1 : 0)]));
    }
    return has_input ? values[0] : Tensor();
  }

  // The label's columns, even where the label is not read, so that a prediction takes the rows in
  // the order that training did.
  std::vector<size_t> label_of_series() const {
    std::vector<size_t> label = columns_.label;
    for (const std::string& name : options_.table.label) {
      if (const std::optional<size_t> found = table_.find(name)) label.push_back(*found);
    }
    return label;
  }

  // The rows that have all their labels, in the order that a split takes them.
  std::vector<int64_t> rows_in_use(const Dataset& labels) const {
    std::vector<int64_t> rows(labels.size());
    std::iota(rows.begin(), rows.end(), 0);
    for (size_t i = 0; i < labels.target_shapes().size(); ++i) {
      const Tensor y = labels.y(i).cast(DType::Float32);
      const int64_t width = y.size() / labels.size();
      std::erase_if(rows, [&](int64_t row) {
        return std::ranges::any_of(y.values<float>().subspan(row * width, width), [&](float label) {
          return has_class_names_ ? label < 0 : std::isnan(label);
        });
      });
    }
    if (rows.empty())
      reject("{}: no row has a label in {}", table_.name(), table_.list(columns_.label));
    const int64_t unknown = count_unknown_classes(labels.select(rows));
    if (const int64_t count = labels.size() - std::ssize(rows) - unknown; count > 0) {
      warn(options_, fmt::format("{}: {} of {} {} left out, with no label in {}", table_.name(),
                                 count, labels.size(), window_ > 0 ? "windows" : "rows",
                                 table_.list(columns_.label)));
    }
    if (!options_.table.shuffle_seed || !purpose_.learns()) return rows;
    constexpr uint64_t kSplitStream = 0x73706c6974;
    RandomStream random(derive_key(*options_.table.shuffle_seed, kSplitStream));
    std::vector<int64_t> shuffled = random.permutation(std::ssize(rows));
    for (int64_t& row : shuffled) row = rows[row];
    return shuffled;
  }

  bool is_split_by_class(const Dataset& labels) const {
    if (window_ > 0 || labels.target_shapes().empty()) return false;
    const bool classifies = has_class_names_ || (purpose_.model && purpose_.model->classes > 0);
    if (options_.table.shuffle_seed && classifies) return options_.stratify.value_or(true);
    return needs_stratifying(labels, purpose_, options_);
  }

  // The rows of the table that the inputs of the training rows are made from.
  std::vector<int64_t> training_table_rows(const Dataset& labels) const {
    if (!purpose_.learns()) return {};
    std::vector<int64_t> rows;
    int64_t next = 0;
    for (const int64_t first : training_places(labels, options_)) {
      if (window_ == 0) rows.push_back(first);
      for (next = std::max(next, first); next < first + window_; ++next) {
        rows.push_back(labels.source().row_number(next));
      }
    }
    return rows;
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

  Block feature_input(TableInput& features, const Tensor& numbers,
                      std::span<const int64_t> training) {
    Block block{.values = features.encode(numbers, training),
                .columns = features.feature_columns()};
    block.shape = {std::ssize(block.columns)};
    if (window_ > 0) {
      block.count = window_;
      block.shape.insert(block.shape.begin(), window_);
    }
    // 784 columns serve an image, and a window serves a Dense layer.
    if (purpose_.model && !purpose_.model->input.empty() && !purpose_.model->follows_data) {
      const Shape& input = purpose_.model->input;
      if ((window_ == 0 || input.size() == 1) && is_known(input) &&
          element_count(input) == element_count(block.shape)) {
        block.shape = input;
      }
    }
    return block;
  }

  Block text_input(std::span<const int64_t> training, const std::vector<int64_t>& used) {
    options_.table.text = table_.columns()[*columns_.text];
    std::vector<bool> is_used(table_.positions().size());
    for (const int64_t row : used) is_used[row] = true;
    Corpus corpus(table_.name());
    table_.visit([&](const Table::Row& row) {
      if (is_used[corpus.size()]) table_.filled_cell(row, *columns_.text);
      corpus.add(row.cells[*columns_.text]);
    });
    settle_text_options(corpus, training, purpose_, options_);
    check_has_known_word(corpus, purpose_, options_);
    Dataset tokens = std::move(corpus).tokens(options_);
    Shape shape = tokens.input_shapes()[0];
    return {std::move(tokens), {options_.table.text}, std::move(shape)};
  }

  Dataset assemble(const std::vector<Block>& blocks,
                   std::shared_ptr<const std::vector<Identifier>> identifiers) const {
    Schema schema{.name = table_.name(), .input_count = 1, .identifiers = std::move(identifiers)};
    if (has_class_names_) schema.class_names = options_.class_names;
    int64_t span = 1;
    for (const Block& block : blocks) {
      span = std::max(span, block.first + block.count);
      std::string name = block.columns[0];
      if (block.columns.back() != name) name += "' to '" + block.columns.back();
      schema.fields.push_back(
          {std::move(name), block.shape, block.values.source().schema().fields[0].dtype});
      schema.fields.back().finite = true;
    }
    schema.rows = std::ssize(table_.positions()) - span + 1;
    if (schema.rows < 1) {
      reject("{}: has {} rows, but one window{} takes {}", table_.name(), table_.positions().size(),
             blocks.size() > 1 ? " and its label" : "", span);
    }
    return Dataset(
        std::make_shared<TableSource>(std::move(schema), blocks, table_.positions(), is_reversed_));
  }

  const Table& table_;
  const Purpose& purpose_;
  DataOptions& options_;
  Columns columns_;
  int64_t window_;
  bool has_class_names_ = false;  // If false, the labels are numbers.
  bool is_reversed_ = false;
};

}  // namespace

Dataset load_table(std::string text, std::string name, const Purpose& purpose,
                   DataOptions& options) {
  const Table table = open_table(std::move(text), std::move(name), options);
  TableLoader loader(table, purpose, options);
  warn_of_unread_cells(table, options);
  return loader.load();
}

int64_t count_unknown_classes(const Dataset& rows) {
  const Schema& schema = rows.source().schema();
  if (rows.size() >= schema.rows || schema.class_names.empty() || schema.targets().size() != 1 ||
      !schema.targets()[0].shape.empty()) {
    return 0;
  }
  std::vector<int64_t> all(schema.rows);
  std::iota(all.begin(), all.end(), 0);
  Tensor labels(DType::Int32, {schema.rows});
  rows.source().gather(schema.input_count, all, {}, labels);
  return std::ranges::count(labels.values<int32_t>(), kUnknownClass);
}

Task task_of_table(std::string text, std::string name, const DataOptions& options) {
  const Table table = open_table(std::move(text), std::move(name), options);
  const Purpose purpose{Use::Train, ModelFacts{.follows_data = true}};
  const std::vector<size_t> label = choose_columns(table, options, purpose).label;
  if (label.size() != 1)
    return {.label = names_of(table, label), .rows = std::ssize(table.positions())};
  return task_of(table, label[0], read_cells(table, label)[label[0]],
                 is_categorical(table, label[0], options.table));
}

Dataset load_cells(const std::vector<std::string>& texts, const std::string& name,
                   const DataOptions& options) {
  std::vector<Column> columns = columns_in(options.table.columns);
  std::erase_if(columns, std::not_fn(&Column::is_input));
  if (columns.size() != 1 ||
      (columns[0].kind != Column::Kind::Text && columns[0].kind != Column::Kind::Category)) {
    reject("{}: is only text, and the model takes a table, with {}", name, describe(columns));
  }
  Cells cells;
  for (const std::string& text : texts) cells.add(text);
  return encode(columns, {{.cells = &cells}}, cells.size(), /*is_new=*/true, name, options);
}

}  // namespace tahr::data
