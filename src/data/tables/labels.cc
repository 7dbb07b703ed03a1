#include "data/tables/labels.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "core/fail.h"
#include "data/preprocessing/class_index.h"
#include "data/tables/features/infer.h"
#include "data/tables/numbers.h"
#include "data/warn.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

using storage::excerpt;

constexpr size_t kMostClasses = 100'000;

bool is_number(const std::string& text) { return readings_of(text).is_number(); }

// One way that the column writes a class.
struct Spelling {
  std::string text;
  storage::CsvPosition first;
  int64_t count = 0;
  bool is_gap = false;
};

class ClassColumn {
 public:
  ClassColumn(const Table& table, size_t column, int64_t wanted,
              const std::vector<std::string>& known)
      : table_(table),
        column_(column),
        wanted_(wanted),
        labels_(DType::Int32, {std::ssize(table.positions())}) {
    std::unordered_map<std::string, int32_t> numbers;
    int32_t* label = labels_.values<int32_t>().data();
    table.visit([&](const Table::Row& row) {
      std::string text = storage::composed(storage::trimmed(row.cells[column]));
      const auto [entry, is_new] = numbers.emplace(text, spellings_.size());
      if (is_new) spellings_.push_back({std::move(text), row.position});
      if (spellings_.size() > kMostClasses) {
        table.reject_cell(row.position, column, fmt::format("more than {} classes", kMostClasses));
      }
      ++spellings_[*label++ = entry->second].count;
    });
    find_gaps(known);
  }

  bool has_any_of(const std::vector<std::string>& names) const {
    return std::ranges::any_of(labels_by_spelling(names), [](int32_t label) { return label >= 0; });
  }

  int64_t count_classes() const {
    std::set<std::string> keys;
    for (const Spelling* one : classes()) keys.insert(category_key(one->text));
    return std::ssize(keys);
  }

  int64_t count_rows() const {
    int64_t rows = 0;
    for (const Spelling* one : classes()) rows += one->count;
    return rows;
  }

  std::vector<std::string> find_names(const Purpose& purpose, const DataOptions& options) const {
    // If the count is just right, 'a' and 'A', or '1', '2' and '3+', are meant to be classes.
    const bool as_written = wanted_ > 2 && wanted_ == std::ssize(classes());
    std::map<std::string, const Spelling*> usual;
    bool has_warned = false;
    for (const Spelling* spelling : classes()) {
      const Spelling*& best = usual[as_written ? spelling->text : category_key(spelling->text)];
      if (best != nullptr && !std::exchange(has_warned, true)) {
        warn(options, fmt::format("{}: {} and {} are taken as one class", table_.name(),
                                  excerpt(best->text), excerpt(spelling->text)));
      }
      if (best == nullptr || spelling->count > best->count) best = spelling;
    }
    if (usual.empty()) return {};
    check_are_names(as_written || wanted_ == std::ssize(usual));
    std::vector<std::string> names;
    const Spelling* rarest = usual.begin()->second;
    for (const auto& [key, spelling] : usual) {
      names.push_back(spelling->text);
      if (spelling->count <= rarest->count) rarest = spelling;
    }
    if (std::ranges::all_of(names, is_number)) {
      names = in_order_of_size(std::move(names));
    } else if (usual.size() == classes().size()) {
      // Where the letter case is careless it must not decide the order, which stays the keys'.
      std::ranges::sort(names);
    }
    if (purpose.model && std::ssize(names) > std::max<int64_t>(wanted_, 2)) {
      reject_spelling(
          *rarest,
          fmt::format("makes {} classes ({}), but the model {}", names.size(), list_names(names),
                      wanted_ == 0 ? "takes numbers for labels" : fmt::format("has {}", wanted_)));
    }
    if (!purpose.learns() && std::ssize(names) < wanted_) {
      reject(
          "{}: has only {} of the model's {} classes, and the model was saved without their "
          "names; give the labels as numbers",
          table_.name(), names.size(), wanted_);
    }
    return names;
  }

  // A test file may have a rare class that training lacked. Many such rows show a wrong file.
  Tensor labels(const Purpose& purpose, const DataOptions& options) {
    std::vector<int32_t> by_spelling = labels_by_spelling(options.class_names);
    const Spelling* first = nullptr;
    int64_t unknown = 0;
    for (size_t i = 0; i < spellings_.size(); ++i) {
      if (by_spelling[i] >= 0 || spellings_[i].is_gap) continue;
      by_spelling[i] = kUnknownClass;
      if (first == nullptr) first = &spellings_[i];
      unknown += spellings_[i].count;
    }
    if (first != nullptr) {
      const std::string cause = "is not one of the classes " + list_names(options.class_names);
      const bool are_few = unknown <= std::max<int64_t>(count_rows() / 5, count_rows() > 1 ? 1 : 0);
      if (purpose.use != Use::Evaluate || !are_few) reject_spelling(*first, cause);
      warn(options, fmt::format("{}: {}: {} {}", table_.name(),
                                describe_cell(first->first, table_.columns()[column_]),
                                excerpt(first->text), cause));
    }
    for (int32_t& label : labels_.values<int32_t>()) label = by_spelling[label];
    return labels_;
  }

  // A typing error among numbers must not become a class.
  void check_are_names(bool count_is_right) const {
    int64_t balance = 0;
    for (const Spelling* one : classes())
      balance += is_number(one->text) ? one->count : -one->count;
    if (count_is_right && (classes().size() > 2 || balance <= 0)) return;
    for (const Spelling* one : classes()) {
      if (is_number(one->text) == (balance > 0)) continue;
      reject_spelling(*one, balance > 0 ? "is not a number, as the other labels are"
                                        : "is a number, but the other labels are names");
    }
  }

 private:
  std::vector<const Spelling*> classes() const {
    std::vector<const Spelling*> found;
    for (const Spelling& one : spellings_) {
      if (!one.is_gap) found.push_back(&one);
    }
    return found;
  }

  // "None" is a name among names, and so are "NA" and "?" where the model has a class for them.
  void find_gaps(const std::vector<std::string>& known) {
    const bool has_names = std::ranges::any_of(spellings_, [](const Spelling& one) {
      return !is_number(one.text) && !is_missing_number(one.text);
    });
    const auto is_empty = [](const Spelling& one) { return one.text.empty(); };
    const int64_t filled = std::ssize(spellings_) - std::ranges::count_if(spellings_, is_empty);
    for (Spelling& one : spellings_) {
      const bool may_be_name = one.text == "NA" || one.text == "?";
      const bool is_name = std::ranges::count(known, one.text) > 0 ||
                           (has_names && one.text == "None") ||
                           (may_be_name && known.empty() && filled == wanted_);
      const bool fills_the_model = !one.text.empty() && wanted_ > 2 && filled == wanted_;
      one.is_gap = !is_name && (is_missing_value(one.text) ||
                                (!has_names && !fills_the_model && is_missing_number(one.text)));
    }
  }

  // Classes that are numbered from 1 keep their places, though the table lacks some.
  std::vector<std::string> in_order_of_size(std::vector<std::string> names) const {
    const auto value = [](const std::string& name) { return readings_of(name).either(); };
    std::ranges::sort(names, {}, value);
    for (std::string& name : names) name = category_key(name);
    if (std::ssize(names) >= wanted_ || value(names[0]) < 1 ||
        value(names.back()) > static_cast<double>(wanted_)) {
      return names;
    }
    names.clear();
    while (std::ssize(names) < wanted_) names.push_back(std::to_string(names.size() + 1));
    return names;
  }

  // Each spelling's label: -1 for a gap, and for a name that is not there.
  std::vector<int32_t> labels_by_spelling(const std::vector<std::string>& names) const {
    const ClassIndex index(names);
    std::unordered_map<std::string, int32_t> by_key;
    for (int32_t label = 0; label < std::ssize(names); ++label) {
      const auto [entry, is_new] = by_key.emplace(category_key(names[label]), label);
      if (!is_new) entry->second = -1;
    }
    std::vector<int32_t> labels;
    for (const Spelling& one : spellings_) {
      const auto alike = by_key.find(category_key(one.text));
      const int32_t label =
          index.find(one.text).value_or(alike != by_key.end() ? alike->second : -1);
      labels.push_back(one.is_gap ? -1 : label);
    }
    return labels;
  }

  [[noreturn]] void reject_spelling(const Spelling& spelling, std::string_view cause) const {
    table_.reject_cell(spelling.first, column_,
                       fmt::format("{} {}", excerpt(spelling.text), cause));
  }

  const Table& table_;
  size_t column_;
  int64_t wanted_;  // The model's number of classes.
  std::vector<Spelling> spellings_;
  Tensor labels_;  // Until labels() is called, each row's spelling.
};

std::map<double, int64_t> count_numbers(const Cells& cells) {
  std::map<double, int64_t> counts;
  for (const double number : cells.numbers()) {
    if (!std::isnan(number)) ++counts[number];
  }
  return counts;
}

// "4WD" and "5 stars" are names, and "$5" and "71.5 kg" are quantities.
bool has_names(const Tally& tally) {
  if (!tally.words.empty()) return !tally.words_mark_gaps();
  return tally.truths > 0 || (!tally.unit.empty() && tally.unit != "%" &&
                              !is_currency(tally.unit) && tally.has_few_numbers());
}

// Whole numbers that count from 0 or 1: a few, or many that are about equally common.
bool looks_like_classes(const std::string& name, const Cells& cells) {
  const std::map<double, int64_t> counts = count_numbers(cells);
  const int64_t classes = std::ssize(counts);
  if (classes == 2) return true;
  if (classes < 2 || 3 * classes > cells.size()) return false;
  const std::string key = column_key(name);
  if (key.ends_with("class") || key.ends_with("category") || key.ends_with("type")) return true;
  const double first = counts.begin()->first;
  const double span = counts.rbegin()->first - first + 1;
  if (std::abs(first) > 1) return false;
  if (span <= 10) return true;
  const auto [rarest, commonest] =
      std::ranges::minmax_element(counts, {}, [](const auto& entry) { return entry.second; });
  return span == static_cast<double>(classes) && rarest->second >= 10 &&
         commonest->second <= 2 * rarest->second;
}

}  // namespace

Task task_of(const Table& table, size_t column, const Cells& cells, bool is_categorical) {
  const Tally tally(cells);
  Task task{.label = {table.columns()[column]},
            .rows = std::max<int64_t>(tally.numbers, 1),
            .has_names = is_categorical || has_names(tally)};
  if (!task.has_names) {
    if (tally.distinct_numbers == 1) {
      reject("{}: the label {} is the same in every row, so nothing can be learned", table.name(),
             table.list({&column, 1}));
    }
    if (!tally.are_whole || !tally.unit.empty()) return task;
    task.classes = tally.distinct_numbers;
    task.looks_like_classes = looks_like_classes(task.label[0], cells);
    return task;
  }
  const ClassColumn names(table, column, 0, {});
  const bool recur = std::ranges::all_of(tally.words, [](auto* word) { return word->count >= 3; });
  if (!is_categorical) names.check_are_names(recur && tally.distinct_numbers <= 20);
  task.rows = std::max<int64_t>(names.count_rows(), 1);
  task.classes = names.count_classes();
  task.looks_like_classes = true;
  if (!is_categorical && task.classes > 10 && 2 * task.classes > task.rows) {
    reject("{}: the label {} has {} different names in {} rows, too many to be classes",
           table.name(), table.list({&column, 1}), task.classes, task.rows);
  }
  return task;
}

bool holds_class_names(const Cells& cells, const Purpose& purpose, const DataOptions& options) {
  const Tally tally(cells);
  const int64_t classes = purpose.model ? purpose.model->classes : 0;
  if (has_names(tally) || (classes > 0 && !tally.unit.empty())) return true;
  const std::vector<std::string>& known = options.class_names;
  if (std::ranges::any_of(known, is_number)) return classes > 0 || !purpose.model;
  if (classes == 0 || !tally.are_whole || !purpose.learns()) return false;
  const std::map<double, int64_t> counts = count_numbers(cells);
  if (counts.empty()) return false;
  const double least = counts.begin()->first;
  const double most = counts.rbegin()->first;
  const auto count = static_cast<double>(classes);
  const bool has_other_words =
      classes > 2 && std::ssize(counts) < classes &&
      std::ssize(counts) + std::ssize(cells.words()) == classes &&
      std::ranges::none_of(cells.words(), &std::string::empty, &Cells::Word::text);
  if (has_other_words) return true;
  if (least >= 0 && most < count) return false;
  return std::ssize(counts) == classes || (least >= 1 && most <= count);
}

Tensor read_classes(const Table& table, size_t column, const Purpose& purpose,
                    DataOptions& options) {
  ClassColumn cells(table, column, purpose.model ? purpose.model->classes : 0, options.class_names);
  // A model may be trained further for another task, with classes that are all new.
  const bool is_new_task = purpose.use == Use::Train && !cells.has_any_of(options.class_names);
  if (options.class_names.empty() || is_new_task) {
    options.class_names = cells.find_names(purpose, options);
  }
  return cells.labels(purpose, options);
}

}  // namespace tahr::data
