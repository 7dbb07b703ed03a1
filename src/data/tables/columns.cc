#include "data/tables/columns.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "core/advice.h"
#include "core/config_check.h"
#include "core/fail.h"
#include "data/tables/dates.h"
#include "data/tables/features/column.h"
#include "data/tables/numbers.h"
#include "data/warn.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

using storage::excerpt;
using Reading = Columns::Reading;
using Places = std::vector<size_t>;

constexpr std::array kLabelNames = {"label", "target", "class", "y"};
constexpr const char* kTextName = "text";

// What the first cells of a column hold.
struct Content {
  int numbers = 0;  // Includes true and false.
  int dates = 0;
  int words = 0;
  int amounts = 0;  // The words that are numbers with a unit.
  bool repeats_name = false;

  int filled() const { return numbers + dates + words; }
  bool is_dates() const { return dates > 0 && dates == filled(); }
  bool is_words() const { return words > numbers; }
  bool is_amounts() const { return amounts > 0 && amounts == words; }
  bool is_numbers() const { return numbers > 0 && !is_words(); }
};

std::vector<Content> survey(const Table& table) {
  constexpr size_t kRows = 100;
  std::vector<Content> columns(table.columns().size());
  const auto look = [&](const Table::Row& row) {
    for (size_t i = 0; i < columns.size(); ++i) {
      const std::string_view cell = storage::trimmed(row.cells[i]);
      Content& content = columns[i];
      if (is_missing_value(cell)) continue;
      content.repeats_name |= cell == table.columns()[i];
      if (readings_of(cell).is_number() || truth_in(cell).has_value()) {
        ++content.numbers;
      } else if (WrittenDate::read(cell)) {
        ++content.dates;
      } else {
        ++content.words;
        content.amounts += amount_in(cell) ? 1 : 0;
      }
    }
  };
  table.visit(look, kRows);
  return columns;
}

Places all_of(const Table& table) {
  Places all(table.columns().size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

std::string without_header() {
  return advice("add --no-header",
                "read it with pandas.read_csv(path, names=[...]), and pass the DataFrame");
}

class Chooser {
 public:
  Chooser(const Table& table, const DataOptions& options, const Purpose& purpose)
      : table_(table),
        options_(options),
        purpose_(purpose),
        content_(survey(table)),
        all_(all_of(table)),
        is_self_(is_self_labelled(options) && !table.find(kSelf)) {}

  Columns choose() const {
    const TableOptions& named = options_.table;
    if (!named.header) check_header();
    Columns chosen{.label = label(), .width = model_width()};
    choose_inputs(chosen);
    const bool sees_only_the_past = named.window > 0 && named.horizon > 0;
    for (const size_t label : chosen.label) {
      if (chosen.text == label ||
          (!sees_only_the_past && std::ranges::count(chosen.features, label) > 0)) {
        reject("{}: the column {} cannot be both an input and the label", table_.name(),
               table_.list({&label, 1}));
      }
    }
    if (purpose_.use == Use::Predict) chosen.label.clear();
    return chosen;
  }

 private:
  // Whether the first row differs from the data below it.
  bool is_header() const {
    // Numbers can be names: years beside a likely name, or the 0, 1, 2 that pandas writes.
    for (const std::string& name : likely_names(options_.table)) {
      const std::optional<size_t> found = table_.find(name);
      if (found && !readings_of(name).is_number() && !content_[*found].repeats_name) return true;
    }
    size_t numbers = 0;
    size_t repeated = 0;
    bool counts = true;
    bool has_value = false;
    bool has_sentence = false;
    for (const size_t i : all_) {
      const std::string& name = table_.columns()[i];
      const Content& content = content_[i];
      const bool is_number = readings_of(name).is_number();
      const bool is_date = !is_number && content.dates > 0 && WrittenDate::read(name);
      const std::optional<Amount> amount = content.amounts > 0 ? amount_in(name) : std::nullopt;
      const bool is_figure = is_number || is_date || truth_in(name).has_value() || amount;
      const bool has_figures =
          content.numbers + content.dates + 2 * content.amounts > content.words;
      if (!is_figure && !is_missing_number(name) && has_figures) return true;
      if (is_number) counts &= name == std::to_string(numbers++);
      repeated += content.repeats_name ? 1 : 0;
      has_value |= is_date || (amount && (is_currency(amount->unit) || amount->unit == "%"));
      has_sentence |= std::ranges::count(name, ' ') > 0;
    }
    if (has_value) return false;
    if (numbers > 0) return counts && numbers > 1 && repeated < all_.size();
    // "spam" may head a column of "spam" and "ham", but hardly beside a sentence.
    return repeated == 0 || (repeated == 1 && !has_sentence);
  }

  void check_header() const {
    if (is_header()) return;
    reject("{}: has no header: its first row looks like data ({}); if it is data, {}; if not, {}",
           table_.name(), table_.list(all_), without_header(),
           advice("add --set data.header=true", "give the columns names that are no values"));
  }

  Places columns_named(const std::vector<std::string>& names) const {
    Places places;
    places.reserve(names.size());
    for (const std::string& name : names) places.push_back(column_named(table_, name));
    return places;
  }

  Places label() const {
    if (is_self_ || !purpose_.has_labels) return {};
    std::vector<std::string> names = options_.table.label;
    if (purpose_.use == Use::Predict) {
      std::erase_if(names, [&](const std::string& name) { return !table_.find(name); });
    }
    if (!options_.table.label.empty()) return columns_named(names);
    for (const char* name : kLabelNames) {
      const std::optional<size_t> found = table_.find(name);
      if (found && std::ranges::count(options_.table.features, name) == 0) return {*found};
    }
    if (purpose_.use == Use::Train || purpose_.use == Use::Evaluate) {
      reject("{}: say which column is the label, {}; it has {}", table_.name(),
             advice("with --label",
                    "by naming it 'label', or by passing a DataFrame as x and that column as y"),
             table_.list(all_));
    }
    return {};
  }

  // The number of features that the model takes; 0 if that is open.
  int64_t model_width() const {
    if (!purpose_.model || purpose_.model->input.empty() || purpose_.model->follows_data) return 0;
    const Shape& input = purpose_.model->input;
    const int64_t window = options_.table.window;
    if (window > 0 && input.size() == 2) return std::max<int64_t>(input[1], 0);
    if (std::ranges::count(input, kUnknown) > 0) return 0;
    const int64_t values = element_count(input);
    if (window == 0) return values;
    return values % window == 0 ? values / window : 0;
  }

  // All the columns but the label, those to ignore, a pandas index, and the blank columns of a
  // sheet's layout.
  Places other_columns(const Places& label) const {
    std::vector<bool> is_taken(all_.size());
    for (const size_t i : label) is_taken[i] = true;
    for (const size_t i : columns_named(options_.table.ignore)) is_taken[i] = true;
    Places others;
    bool in_index = true;
    for (const size_t i : all_) {
      const std::string& name = table_.columns()[i];
      in_index = in_index && is_unnamed(name);
      if (in_index || is_taken[i] || (name.empty() && content_[i].filled() == 0)) continue;
      if (name.empty() && content_[i].is_dates()) continue;
      if (name.empty()) reject("{}: column {} has values but no name", table_.name(), i + 1);
      // A repeated name counts once, at its first place.
      if (table_.find(name) == i) others.push_back(i);
    }
    return others;
  }

  Places without_dates_and_index(Places others) const {
    std::erase_if(others, [&](size_t i) { return content_[i].is_dates(); });
    if (others.size() > 1 && column_key(table_.columns()[others[0]]) == "index" &&
        model_width() != std::ssize(others)) {
      others.erase(others.begin());
    }
    return others;
  }

  std::optional<size_t> text_column(const std::vector<size_t>& others) const {
    if (purpose_.model ? purpose_.model->tokens == 0 : others.size() != 1) return std::nullopt;
    std::vector<size_t> wordy = others;
    std::erase_if(wordy, [&](size_t i) {
      return !content_[i].is_words() || (!purpose_.model && content_[i].is_amounts());
    });
    if (wordy.empty()) return std::nullopt;
    if (wordy.size() == 1) return wordy[0];
    if (const std::optional<size_t> named = table_.find(kTextName)) return named;
    reject("{}: several columns hold text; choose one {}: {}", table_.name(),
           advice("with --text", "by naming it 'text'"), table_.list(wordy));
  }

  // A series is forecast from its own past too.
  Places with_past(Places others, const Places& label) const {
    if (options_.table.window == 0 || options_.table.horizon == 0) return others;
    std::ranges::copy(label, std::back_inserter(others));
    std::ranges::sort(others);
    return others;
  }

  bool fits_plainly(const Places& columns) const {
    return !columns.empty() && (model_width() == 0 || model_width() == std::ssize(columns)) &&
           std::ranges::all_of(columns, [&](size_t i) { return content_[i].is_numbers(); });
  }

  bool is_dispensable(size_t column) const {
    const std::string& name = table_.columns()[column];
    return content_[column].numbers == 0 || (options_.table.window > 0 && is_serial_time(name)) ||
           (is_self_ && std::ranges::count(kLabelNames, column_key(name)) > 0);
  }

  // Tries the ways to read "all other columns", and returns the first that gives the model as many
  // numbers as it takes. Otherwise returns all the columns.
  Places plain_features(const Places& others, Places label) const {
    std::erase_if(label, [&](size_t i) { return content_[i].is_words(); });
    for (const Places& all : {with_past(others, label), others}) {
      if (fits_plainly(all)) return all;
      Places kept;
      Places left_out;
      std::ranges::partition_copy(all, std::back_inserter(left_out), std::back_inserter(kept),
                                  [&](size_t i) { return is_dispensable(i); });
      if (model_width() == 0 || !fits_plainly(kept)) continue;
      warn(options_, fmt::format("{}: left out, as the model takes {} features: {}", table_.name(),
                                 kept.size(), table_.list(left_out)));
      return kept;
    }
    return with_past(others, label);
  }

  // The columns that the options name for the input, or else describe as its own.
  std::vector<std::string> input_names(size_t& described) const {
    const TableOptions& named = options_.table;
    std::vector<std::string> saved;
    for (const Column& column : columns_in(named.columns)) {
      if (column.is_input()) saved.push_back(column.name);
    }
    described = saved.size();
    if (!named.text.empty()) return {named.text};
    return named.features.empty() ? saved : named.features;
  }

  void choose_inputs(Columns& chosen) const {
    const TableOptions& named = options_.table;
    size_t described = 0;
    chosen.features = columns_named(input_names(described));
    if (described > 0 && described == chosen.features.size()) {
      chosen.reading = Reading::Saved;
      return;
    }
    const std::optional<ModelFacts>& model = purpose_.model;
    const bool may_infer =
        purpose_.learns() && !(model && (model->tokens > 0 || model->takes_integers));
    const bool must_infer = may_infer && (!named.categorical.empty() || !named.text.empty() ||
                                          (model && model->follows_data));
    if (!named.text.empty() && !(may_infer && model)) {
      chosen.text = std::exchange(chosen.features, {})[0];
      return;
    }
    const bool is_named = !chosen.features.empty();
    Places candidates = chosen.features;
    if (is_named && purpose_.learns()) {
      for (const size_t i : columns_named(named.ignore)) std::erase(candidates, i);
      chosen.features = candidates;
    } else if (!is_named) {
      const Places others = other_columns(chosen.label);
      candidates = with_past(others, chosen.label);
      if (!must_infer) {
        const Places plain = without_dates_and_index(others);
        chosen.text = text_column(plain);
        if (chosen.text) return check_text_header();
        chosen.features = plain_features(plain, chosen.label);
      }
    }
    if (must_infer || (may_infer && !fits_plainly(chosen.features))) {
      chosen.reading = Reading::Inferred;
      chosen.features = candidates;
    }
    if (chosen.features.empty()) {
      reject("{}: has no column for the model's input; it has {}", table_.name(),
             table_.list(all_));
    }
    if (chosen.reading == Reading::Inferred) return;
    check_width(table_, chosen, std::ssize(chosen.features), named.window);
  }

  // Nothing tells the name of a lone column from the first text of a file that has no header.
  void check_text_header() const {
    constexpr auto kUsual = std::to_array<std::string_view>(
        {"text", "review", "sentence", "message", "comment", "content", "tweet"});
    const std::string& name = table_.columns()[0];
    if (all_.size() > 1 || options_.table.header ||
        std::ranges::count(kUsual, column_key(name)) > 0)
      return;
    reject(
        "{}: {} could be the column's name or the first text; put the header 'text' above the "
        "texts{}",
        table_.name(), excerpt(name),
        advice(", name the column with --text, or add --no-header", ""));
  }

  const Table& table_;
  const DataOptions& options_;
  const Purpose& purpose_;
  std::vector<Content> content_;
  Places all_;
  bool is_self_;
};

}  // namespace

std::vector<std::string> likely_names(const TableOptions& options) {
  std::vector<std::string> names = options.features;
  names.insert(names.end(), options.label.begin(), options.label.end());
  // Leaves out the last of kLabelNames: "y" is as likely to be a label as to head one.
  if (options.label.empty()) names.insert(names.end(), kLabelNames.begin(), kLabelNames.end() - 1);
  if (options.features.empty()) names.push_back(options.text.empty() ? kTextName : options.text);
  return names;
}

size_t column_named(const Table& table, const std::string& name) {
  if (const std::optional<size_t> found = table.find(name)) return *found;
  std::vector<std::string_view> names;
  for (const std::string& other : table.columns()) {
    if (!other.empty() && excerpt(other).size() == other.size() + 2) names.emplace_back(other);
  }
  std::string hint = table.has_header() ? suggest(name, names) : "";
  if (!hint.starts_with("; did you mean")) hint = "; it has " + table.list(all_of(table));
  if (table.has_header() && name.find_first_not_of("0123456789") == std::string::npos) {
    hint = "; it has " + table.list(all_of(table)) + "; if that row is data, " + without_header();
  }
  reject("{}: has no column {}{}", table.name(), excerpt(name), hint);
}

bool is_categorical(const Table& table, size_t column, const TableOptions& options) {
  return std::ranges::any_of(options.categorical,
                             [&](const std::string& name) { return table.find(name) == column; });
}

void check_width(const Table& table, const Columns& columns, int64_t count, int64_t window) {
  if (columns.width == 0 || columns.width == count) return;
  const std::string shape =
      window > 0 ? fmt::format("{},{}", window, count) : std::to_string(count);
  reject("{}: the model takes {} feature{}, but the table gives {}, from {}; {}", table.name(),
         columns.width, columns.width == 1 ? "" : "s", count, table.list(columns.features),
         advice(fmt::format("give a recipe's model that input with --set model.input=[{}], or "
                            "choose the columns with --set 'data.features=[...]'",
                            shape),
                fmt::format("give the model Input(shape=[{}]), or pass a DataFrame of the columns "
                            "that it takes",
                            shape)));
}

bool is_unnamed(std::string_view name) { return name.empty() || name.starts_with("Unnamed: "); }

bool is_serial_time(std::string_view name) {
  constexpr std::array<std::string_view, 4> kNames = {"date", "datetime", "time", "timestamp"};
  return std::ranges::count(kNames, column_key(name)) > 0;
}

Columns choose_columns(const Table& table, const DataOptions& options, const Purpose& purpose) {
  return Chooser(table, options, purpose).choose();
}

}  // namespace tahr::data
