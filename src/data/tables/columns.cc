#include "data/tables/columns.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/config_check.h"
#include "core/fail.h"
#include "data/tables/dates.h"
#include "data/tables/numbers.h"
#include "data/warn.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

using storage::excerpt;

constexpr std::array kLabelNames = {"label", "target", "class", "y"};
constexpr const char* kTextName = "text";

// What the first cells of a column hold.
struct Content {
  int numbers = 0;
  int truths = 0;
  int dates = 0;
  int words = 0;
  int missing = 0;
  int class_names = 0;  // Of any of those kinds.
  bool repeats_name = false;
  storage::CsvPosition first_word;
  std::string word;

  int filled() const { return numbers + truths + dates + words; }
  bool is_dates() const { return dates > 0 && dates == filled(); }
  bool is_words() const { return words > numbers + truths; }
  bool is_remarks() const { return words > 0 && numbers + truths == 0; }
  bool is_empty() const { return filled() + missing == 0; }
};

std::vector<Content> survey(const Table& table, const std::vector<std::string>& class_names) {
  constexpr size_t kRows = 100;
  std::vector<std::string_view> names(class_names.begin(), class_names.end());
  std::ranges::sort(names);
  std::vector<Content> columns(table.columns().size());
  const auto look = [&](const Table::Row& row) {
    for (size_t i = 0; i < columns.size(); ++i) {
      const std::string_view cell = storage::trimmed(row.cells[i]);
      Content& content = columns[i];
      if (cell.empty()) continue;
      content.repeats_name |= cell == table.columns()[i];
      content.class_names += std::ranges::binary_search(names, cell) ? 1 : 0;
      if (readings_of(cell).is_number()) {
        ++content.numbers;
      } else if (const std::string start = storage::lower_case(cell.substr(0, 6));
                 start == "true" || start == "false") {
        ++content.truths;
      } else if (WrittenDate::read(cell)) {
        ++content.dates;
      } else if (is_missing_value(cell)) {
        ++content.missing;
      } else if (content.words++ == 0) {
        content.first_word = row.position;
        content.word = excerpt(cell);
      }
    }
  };
  table.visit(look, kRows);
  return columns;
}

bool is_unnamed(std::string_view name) { return name.empty() || name.starts_with("Unnamed: "); }

class Chooser {
 public:
  Chooser(const Table& table, const DataOptions& options, const Purpose& purpose)
      : table_(table),
        options_(options),
        purpose_(purpose),
        content_(survey(table, options.class_names)),
        all_(table.columns().size()) {
    std::iota(all_.begin(), all_.end(), 0);
  }

  Columns choose() const {
    check_header();
    const TableOptions& named = options_.table;
    Columns chosen{.label = label()};
    if (chosen.label.size() == 1) {
      const Content& content = content_[chosen.label[0]];
      chosen.label_is_names =
          content.numbers < content.filled() || content.class_names == content.filled();
    }
    if (!named.text.empty()) chosen.text = column(named.text);
    for (const std::string& name : named.features) chosen.features.push_back(column(name));
    if (!chosen.text && chosen.features.empty()) choose_inputs(chosen);

    const bool sees_only_the_past = named.window > 0 && named.horizon > 0;
    for (const size_t label : chosen.label) {
      if (chosen.text == label ||
          (!sees_only_the_past && std::ranges::count(chosen.features, label) > 0)) {
        reject("{}: the column {} cannot be both an input and the label", table_.name(),
               table_.list({&label, 1}));
      }
    }
    if (!chosen.text) check_count(chosen.features);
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
    bool has_date = false;
    bool has_sentence = false;
    for (const size_t i : all_) {
      const std::string& name = table_.columns()[i];
      const Content& content = content_[i];
      const bool is_number = readings_of(name).is_number();
      const bool is_date = !is_number && content.dates > 0 && WrittenDate::read(name);
      const bool is_gap = name.empty() || name == "?" || name == "NA" || is_missing_value(name);
      const bool has_figures = content.numbers + content.dates > content.words;
      if (!is_number && !is_date && !is_gap && has_figures) return true;
      if (is_number) counts &= name == std::to_string(numbers++);
      repeated += content.repeats_name ? 1 : 0;
      has_date |= is_date;
      has_sentence |= std::ranges::count(name, ' ') > 0;
    }
    if (has_date) return false;
    if (numbers > 0) return counts && numbers > 1 && repeated < all_.size();
    // "spam" may head a column of "spam" and "ham", but hardly beside a sentence.
    return repeated == 0 || !has_sentence;
  }

  void check_header() const {
    if (is_header()) return;
    reject("{}: has no header: its first row looks like data ({}); put the columns' names above it",
           table_.name(), table_.list(all_));
  }

  size_t column(const std::string& name) const {
    if (const std::optional<size_t> found = table_.find(name)) return *found;
    const std::vector<std::string>& names = table_.columns();
    const bool is_short = names.size() <= 20 && std::ranges::all_of(names, [](const auto& other) {
                            return excerpt(other).size() == other.size() + 2;
                          });
    reject(
        "{}: has no column {}{}", table_.name(), excerpt(name),
        is_short ? suggest(name, {names.begin(), names.end()}) : "; it has " + table_.list(all_));
  }

  std::vector<size_t> label() const {
    std::vector<size_t> label;
    for (const std::string& name : options_.table.label) {
      if (purpose_.use != Use::Predict || table_.find(name)) label.push_back(column(name));
    }
    if (!options_.table.label.empty()) return label;
    for (const char* name : kLabelNames) {
      const std::optional<size_t> found = table_.find(name);
      if (found && std::ranges::count(options_.table.features, name) == 0) return {*found};
    }
    if (purpose_.use == Use::Train || purpose_.use == Use::Evaluate) {
      reject("{}: say which column is the label, with --label; it has {}", table_.name(),
             table_.list(all_));
    }
    return label;
  }

  // The number of features that the model takes; 0 if that is open.
  int64_t model_width() const {
    if (!purpose_.model || purpose_.model->input.empty()) return 0;
    const Shape& input = purpose_.model->input;
    const int64_t window = options_.table.window;
    if (window > 0 && input.size() == 2) return std::max<int64_t>(input[1], 0);
    if (std::ranges::count(input, kUnknown) > 0) return 0;
    const int64_t values = element_count(input);
    if (window == 0) return values;
    return values % window == 0 ? values / window : 0;
  }

  // All but the label, a pandas index, dates, and the blank columns of a sheet's layout.
  std::vector<size_t> other_columns(const std::vector<size_t>& label) const {
    std::vector<size_t> others;
    bool in_index = true;
    for (const size_t i : all_) {
      const std::string& name = table_.columns()[i];
      in_index = in_index && is_unnamed(name);
      if (in_index || (name.empty() && content_[i].filled() == 0) || content_[i].is_dates() ||
          std::ranges::count(label, i) > 0) {
        continue;
      }
      if (name.empty()) reject("{}: column {} has values but no name", table_.name(), i + 1);
      others.push_back(*table_.find(name));
    }
    if (others.size() > 1 && column_key(table_.columns()[others[0]]) == "index" &&
        model_width() != std::ssize(others)) {
      others.erase(others.begin());
    }
    return others;
  }

  std::optional<size_t> text_column(const std::vector<size_t>& others) const {
    if (purpose_.model ? purpose_.model->tokens == 0 : others.size() != 1) return std::nullopt;
    std::vector<size_t> wordy = others;
    std::erase_if(wordy, [&](size_t i) { return !content_[i].is_words(); });
    if (wordy.empty()) return std::nullopt;
    if (wordy.size() == 1) return wordy[0];
    if (const std::optional<size_t> named = table_.find(kTextName)) return named;
    reject("{}: several columns hold text; choose one with --text: {}", table_.name(),
           table_.list(wordy));
  }

  // Dates that a spreadsheet or a clock wrote as numbers.
  bool is_serial_time(size_t column) const {
    constexpr std::array<std::string_view, 4> kNames = {"date", "datetime", "time", "timestamp"};
    return options_.table.window > 0 &&
           std::ranges::count(kNames, column_key(table_.columns()[column])) > 0;
  }

  // Of the readings of "all other columns", the first that gives the model as many as it takes.
  std::vector<size_t> default_features(const std::vector<size_t>& others,
                                       const std::vector<size_t>& label) const {
    // A series is forecast from its own past too.
    std::vector<size_t> with_past = others;
    if (options_.table.window > 0 && options_.table.horizon > 0) {
      std::ranges::copy_if(label, std::back_inserter(with_past),
                           [&](size_t i) { return !content_[i].is_words(); });
      std::ranges::sort(with_past);
    }
    for (const std::vector<size_t>& all : {with_past, others}) {
      if (std::ssize(all) == model_width() && !has_words(all)) return all;
      std::vector<size_t> kept;
      std::vector<size_t> left_out;
      std::ranges::partition_copy(
          all, std::back_inserter(left_out), std::back_inserter(kept),
          [&](size_t i) { return content_[i].is_remarks() || is_serial_time(i); });
      if (kept.empty() || std::ssize(kept) != model_width()) continue;
      warn(options_, fmt::format("{}: left out, as the model takes {} features: {}", table_.name(),
                                 kept.size(), table_.list(left_out)));
      return kept;
    }
    return with_past;
  }

  bool has_words(const std::vector<size_t>& columns) const {
    return std::ranges::any_of(columns, [&](size_t i) { return content_[i].is_words(); });
  }

  void choose_inputs(Columns& chosen) const {
    const std::vector<size_t> others = other_columns(chosen.label);
    chosen.text = text_column(others);
    if (chosen.text) return check_text_header();
    chosen.features = default_features(others, chosen.label);
    if (chosen.features.empty()) {
      reject("{}: has no column for the model's input; it has {}", table_.name(),
             table_.list(all_));
    }
    for (const size_t i : chosen.features) {
      const Content& content = content_[i];
      if (!content.is_words() && !content.is_empty()) continue;
      table_.reject_cell(
          content.is_words() ? content.first_word : table_.positions()[0], i,
          (content.is_words() ? content.word + " is not a number" : "the cell is empty") +
              "; to leave the column out, list the others with --set 'data.features=[...]'");
    }
  }

  // Nothing tells the name of a lone column from the first text of a file that has no header.
  void check_text_header() const {
    constexpr auto kUsual = std::to_array<std::string_view>(
        {"text", "review", "sentence", "message", "comment", "content", "tweet"});
    const std::string& name = table_.columns()[0];
    if (all_.size() > 1 || std::ranges::count(kUsual, column_key(name)) > 0) return;
    reject(
        "{}: {} could be the column's name or the first text; put a header above the texts, or "
        "name the column with --text",
        table_.name(), excerpt(name));
  }

  void check_count(const std::vector<size_t>& features) const {
    if (const int64_t width = model_width(); width != 0 && width != std::ssize(features)) {
      reject(
          "{}: the model takes {} feature{}, but the table gives {}: {}; choose them with --set "
          "'data.features=[...]'",
          table_.name(), width, width == 1 ? "" : "s", features.size(), table_.list(features));
    }
  }

  const Table& table_;
  const DataOptions& options_;
  const Purpose& purpose_;
  std::vector<Content> content_;
  std::vector<size_t> all_;
};

}  // namespace

std::vector<std::string> likely_names(const TableOptions& options) {
  std::vector<std::string> names = options.features;
  names.insert(names.end(), options.label.begin(), options.label.end());
  // Not the last: "y" is as likely to be a label as to head one.
  if (options.label.empty()) names.insert(names.end(), kLabelNames.begin(), kLabelNames.end() - 1);
  if (options.features.empty()) names.push_back(options.text.empty() ? kTextName : options.text);
  return names;
}

Columns choose_columns(const Table& table, const DataOptions& options, const Purpose& purpose) {
  return Chooser(table, options, purpose).choose();
}

}  // namespace tahr::data
