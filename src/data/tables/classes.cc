#include "data/tables/classes.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/fail.h"
#include "data/preprocessing/class_index.h"
#include "data/tables/numbers.h"
#include "data/warn.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

using storage::excerpt;
using storage::folded;

constexpr size_t kMostClasses = 100'000;

// One way that the column writes a class.
struct Spelling {
  std::string text;
  storage::CsvPosition first;
  int64_t count = 0;
};

class ClassColumn {
 public:
  ClassColumn(const Table& table, size_t column)
      : table_(table), column_(column), labels_(DType::Int32, {std::ssize(table.positions())}) {
    std::map<std::string, int32_t> numbers;
    int32_t* label = labels_.values<int32_t>().data();
    table.visit([&](const Table::Row& row) {
      std::string text = storage::composed(table.filled_cell(row, column));
      const auto [entry, is_new] = numbers.emplace(text, spellings_.size());
      if (is_new) spellings_.push_back({std::move(text), row.position});
      if (spellings_.size() > kMostClasses) {
        table.reject_cell(row.position, column, fmt::format("more than {} classes", kMostClasses));
      }
      ++spellings_[*label++ = entry->second].count;
    });
  }

  bool has_any_of(const std::vector<std::string>& names) const {
    const ClassIndex index(names);
    return std::ranges::any_of(spellings_,
                               [&](auto& one) { return index.find(one.text).has_value(); });
  }

  std::vector<std::string> find_names(const Purpose& purpose, const DataOptions& options) const {
    const int64_t wanted = purpose.model ? purpose.model->classes : 0;
    // If the count is just right, 'a' and 'A', or '1', '2' and '3+', are meant to be classes.
    const bool as_written = wanted > 2 && wanted == std::ssize(spellings_);
    std::map<std::string, const Spelling*> usual;
    bool is_told = false;
    for (const Spelling& spelling : spellings_) {
      const Spelling*& best = usual[as_written ? spelling.text : folded(spelling.text)];
      if (best != nullptr && !std::exchange(is_told, true)) {
        warn(options, fmt::format("{}: {} and {} are taken as one class", table_.name(),
                                  excerpt(best->text), excerpt(spelling.text)));
      }
      if (best == nullptr || spelling.count > best->count) best = &spelling;
    }
    check_are_names(as_written || wanted == std::ssize(usual));
    std::vector<std::string> names;
    const Spelling* rarest = usual.begin()->second;
    for (const auto& [key, spelling] : usual) {
      names.push_back(spelling->text);
      if (spelling->count <= rarest->count) rarest = spelling;
    }
    // Where the letter case is careless, it must not decide the order: they stay in that of the
    // keys.
    if (usual.size() == spellings_.size()) std::ranges::sort(names);
    if (purpose.model && std::ssize(names) > std::max<int64_t>(wanted, 2)) {
      reject_spelling(
          *rarest,
          fmt::format("makes {} classes ({}), but the model {}", names.size(), list_names(names),
                      wanted == 0 ? "takes numbers for labels" : fmt::format("has {}", wanted)));
    }
    if (!purpose.learns() && std::ssize(names) < wanted) {
      reject(
          "{}: has only {} of the model's {} classes, and the model was saved without their "
          "names; give the labels as numbers",
          table_.name(), names.size(), wanted);
    }
    return names;
  }

  Tensor labels(const std::vector<std::string>& names) {
    const ClassIndex index(names);
    std::vector<int32_t> by_spelling;
    for (const Spelling& spelling : spellings_) {
      const std::optional<int32_t> label = index.find(spelling.text);
      if (!label) reject_spelling(spelling, "is not one of the classes " + list_names(names));
      by_spelling.push_back(*label);
    }
    for (int32_t& label : labels_.values<int32_t>()) label = by_spelling[label];
    return labels_;
  }

 private:
  // A gap or a slip must not become a class.
  void check_are_names(bool count_is_right) const {
    const auto is_number = [](const Spelling& one) { return readings_of(one.text).is_number(); };
    int64_t balance = 0;
    for (const Spelling& one : spellings_) {
      const bool is_gap = one.text == "NA" || one.text == "?" || one.text == "-";
      if (is_missing_value(one.text) || (is_gap && !count_is_right)) {
        reject_spelling(one, "stands for a missing label");
      }
      balance += is_number(one) ? one.count : -one.count;
    }
    if (count_is_right && (spellings_.size() > 2 || balance <= 0)) return;
    for (const Spelling& one : spellings_) {
      if (is_number(one) == (balance > 0)) continue;
      reject_spelling(one, balance > 0 ? "is not a number, as the other labels are"
                                       : "is a number, but the other labels are names");
    }
  }

  [[noreturn]] void reject_spelling(const Spelling& spelling, std::string_view cause) const {
    table_.reject_cell(spelling.first, column_,
                       fmt::format("{} {}", excerpt(spelling.text), cause));
  }

  const Table& table_;
  size_t column_;
  std::vector<Spelling> spellings_;
  Tensor labels_;  // Until labels() is called, each row's spelling.
};

}  // namespace

Tensor read_classes(const Table& table, size_t column, const Purpose& purpose,
                    DataOptions& options) {
  ClassColumn cells(table, column);
  // A model may be trained on for another task, with classes that are all new.
  const bool is_new_task = purpose.use == Use::Train && !cells.has_any_of(options.class_names);
  if (options.class_names.empty() || is_new_task) {
    options.class_names = cells.find_names(purpose, options);
  }
  return cells.labels(options.class_names);
}

}  // namespace tahr::data
