#include "data/tables/features/table_input.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "core/fail.h"
#include "data/tables/features/infer.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

using Kind = Column::Kind;
using Reading = Columns::Reading;

bool has_nan(const Tensor& numbers) {
  return numbers && numbers.dtype() == DType::Float32 &&
         std::ranges::any_of(numbers.values<float>(), [](float x) { return std::isnan(x); });
}

// A part that the training rows pass through only a few times, as they do the year, would stand for
// the level that the series had then.
void keep_recurring_parts(Column& date, const std::vector<double>& times,
                          std::span<const int64_t> training) {
  constexpr double kCycles = 6;
  double first = INFINITY;
  double last = -INFINITY;
  for (const int64_t row : training) {
    first = std::fmin(first, times[row]);
    last = std::fmax(last, times[row]);
  }
  const double days = (last - first) / (24 * 3600);
  std::erase_if(date.values, [&](const std::string& part) {
    if (part == "hour") return false;
    return !(part == "month" && days >= kCycles * 365) &&
           !(part == "weekday" && days >= kCycles * 7);
  });
  if (date.values.empty()) date = {.name = date.name, .kind = Kind::Unused, .reason = "the time"};
}

}  // namespace

TableInput::TableInput(const Table& table, const Columns& chosen, const Purpose& purpose,
                       DataOptions& options)
    : table_(table), chosen_(chosen), options_(options) {
  const bool takes_ids =
      purpose.model && (purpose.model->takes_integers || purpose.model->tokens > 0);
  learns_ = chosen.reading != Reading::Saved && purpose.learns() && !takes_ids;
  is_described_ = learns_ || chosen.reading == Reading::Saved;
  if (chosen.reading == Reading::Saved) {
    take_saved();
  } else if (chosen.reading == Reading::Inferred) {
    places_ = chosen.features;
    infer(!options.table.features.empty());
    // What looks like an identifier may be all that there is to learn from.
    if (std::ranges::none_of(columns_, &Column::is_input)) infer(true);
  } else {
    options.table.columns = {};
    places_ = chosen.features;
    for (const size_t place : places_) columns_.push_back({table.columns()[place]});
  }
  int64_t count = 0;
  for (const Column& column : columns_) {
    number_places_.push_back(column.kind == Kind::Number ? count++ : -1);
  }
}

void TableInput::take_saved() {
  columns_ = columns_in(options_.table.columns);
  auto place = chosen_.features.begin();
  std::vector<size_t> with_words;
  for (const Column& column : columns_) {
    places_.push_back(column.is_input() ? *place++ : 0);
    if (column.is_input() && column.kind != Kind::Number) with_words.push_back(places_.back());
  }
  cells_ = read_cells(table_, with_words);
  for (size_t i = 0; i < columns_.size(); ++i) {
    const Column& column = columns_[i];
    if (column.kind != Kind::Date || column.order == "dmy" || column.order == "mdy") continue;
    if (const Cells::Word* date = first_ambiguous_date(cells_[places_[i]])) {
      table_.reject_cell(
          table_.positions()[date->first_row], places_[i],
          storage::excerpt(date->text) +
              " is ambiguous: neither the other dates nor those of training show whether the day "
              "or the month is first; write the dates as 2024-01-31");
    }
  }
}

void TableInput::infer(bool wants_all) {
  const TableOptions& asked = options_.table;
  for (const std::string& name : asked.categorical) column_named(table_, name);
  cells_ = read_cells(table_, places_);
  columns_.clear();
  for (const size_t place : places_) {
    const std::string& name = table_.columns()[place];
    const bool is_wanted = wants_all || std::ranges::count(chosen_.label, place) > 0;
    Column& column = columns_.emplace_back(Column{name});
    if (!asked.text.empty()) {
      column.kind = Kind::Text;
    } else if (is_categorical(table_, place, asked)) {
      column.kind = Kind::Category;
    } else if (!is_wanted && is_unnamed(name)) {
      column = {.name = name, .kind = Kind::Unused, .reason = "it has no name"};
    } else {
      column = infer_column(table_, place, cells_[place], is_wanted);
    }
    if (!is_wanted && asked.window > 0 && column.kind == Kind::Number && is_serial_time(name)) {
      column = {.name = name, .kind = Kind::Unused, .reason = "the time"};
    }
  }
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (columns_[i].kind == Kind::Number) cells_[places_[i]] = {};
  }
}

std::vector<NumberColumn> TableInput::number_columns() const {
  std::vector<NumberColumn> wanted;
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (number_places_[i] >= 0)
      wanted.push_back({places_[i], is_described_ ? &columns_[i] : nullptr});
  }
  return wanted;
}

ColumnData TableInput::data_of(size_t column, const Tensor& numbers) const {
  const Column& description = columns_[column];
  if (!description.is_input()) return {};
  ColumnData data;
  if (description.kind == Kind::Number) {
    const std::span<const float> all = numbers.values<float>();
    const auto width = static_cast<size_t>(numbers.shape()[1]);
    for (size_t at = number_places_[column]; at < all.size(); at += width)
      data.values.push_back(all[at]);
    return data;
  }
  data.cells = &cells_[places_[column]];
  if (description.kind == Kind::Date) {
    data.values = data.cells->times(best_order(*data.cells, date_order_named(description.order)));
  }
  return data;
}

void TableInput::learn(const Tensor& numbers, std::span<const int64_t> training) {
  const bool is_inferred = chosen_.reading == Reading::Inferred;
  const bool is_wanted = !is_inferred || !options_.table.features.empty();
  for (size_t i = 0; i < columns_.size(); ++i) {
    const ColumnData data = data_of(i, numbers);
    learn_column(columns_[i], data, training, is_wanted);
    if (is_inferred) learn_log_scale(columns_[i], data, training);
    if (options_.table.window > 0 && columns_[i].kind == Kind::Date) {
      keep_recurring_parts(columns_[i], data.values, training);
    }
  }
  if (feature_count(columns_) == 0) {
    reject("{}: has no column that a model could learn from: {}", table_.name(),
           describe(columns_));
  }
  fit_model(has_nan(numbers));
  options_.table.columns = to_config(columns_);
}

// Drops the features that a model of a stated width has no room for.
void TableInput::fit_model(bool has_gaps) {
  const bool is_plain = chosen_.reading == Reading::Plain;
  const int64_t count = feature_count(columns_);
  if (chosen_.width != 0 && chosen_.width != count) {
    for (Column& column : columns_) {
      column.log_scale = 0;
      column.has_flag = column.has_flag && !is_plain;
    }
    if (chosen_.width != feature_count(columns_)) {
      check_width(table_, chosen_, count, options_.table.window);
    }
  }
  if (options_.on_columns && (!is_plain || has_gaps)) {
    options_.on_columns(fmt::format("{}: {}", table_.name(), describe(columns_)));
  }
}

Dataset TableInput::encode(const Tensor& numbers, std::span<const int64_t> training) {
  if (learns_) learn(numbers, training);
  if (options_.table.text.empty()) {
    options_.table.features.clear();
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (columns_[i].is_input()) options_.table.features.push_back(table_.columns()[places_[i]]);
    }
  }
  if (are_plain(columns_) && numbers.shape()[1] == feature_count(columns_) && !has_nan(numbers)) {
    return numbers;
  }
  std::vector<ColumnData> data;
  data.reserve(columns_.size());
  for (size_t i = 0; i < columns_.size(); ++i) data.push_back(data_of(i, numbers));
  return data::encode(columns_, data, std::ssize(table_.positions()), !learns_, table_.name(),
                      options_);
}

std::vector<std::string> TableInput::feature_columns() const {
  std::vector<std::string> names;
  for (size_t i = 0; i < columns_.size(); ++i) {
    names.insert(names.end(), columns_[i].quantities().size(), table_.columns()[places_[i]]);
  }
  return names;
}

void TableInput::keep_indicators_unscaled(DataOptions& options) const {
  size_t feature = 0;
  for (const Column& column : columns_) {
    for (const bool is_quantity : column.quantities()) {
      if (!is_quantity) std::tie(options.mean[feature], options.stddev[feature]) = std::pair(0, 1);
      ++feature;
    }
  }
}

std::shared_ptr<const std::vector<Identifier>> TableInput::identifiers() const {
  auto found = std::make_shared<std::vector<Identifier>>();
  std::vector<size_t> places;
  for (const Column& column : columns_) {
    const auto place = column.kind == Kind::Identifier ? table_.find(column.name) : std::nullopt;
    if (!place) continue;
    found->push_back({column.name});
    places.push_back(*place);
  }
  if (places.empty()) return nullptr;
  table_.visit([&](const Table::Row& row) {
    for (size_t i = 0; i < places.size(); ++i) {
      (*found)[i].cells.emplace_back(storage::trimmed(row.cells[places[i]]));
    }
  });
  return found;
}

}  // namespace tahr::data
