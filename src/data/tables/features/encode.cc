#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "core/dtype_dispatch.h"
#include "data/sources/sources.h"
#include "data/tables/features/features.h"
#include "data/text/corpus.h"
#include "data/warn.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

using Kind = Column::Kind;

struct Entry {
  int32_t feature = 0;
  float value = 0;
};

// Only what is not 0 is held, so that many categories or words cost no more than few.
class SparseStore final : public RowStore {
 public:
  SparseStore(std::vector<Entry> entries, std::vector<size_t> starts, int64_t width)
      : RowStore(DType::Float32, {std::ssize(starts) - 1, width}),
        entries_(std::move(entries)),
        starts_(std::move(starts)) {}

  void gather(std::span<const int64_t> rows, Tensor& out) const override {
    // Shuffled rows of a long table are in no cache, and would be waited for one by one.
    for (const int64_t row : rows) {
      __builtin_prefetch(entries_.data() + starts_[row]);
      __builtin_prefetch(entries_.data() + starts_[row + 1]);
    }
    with_type(out.dtype(), [&]<typename To>(To) {
      To* to = static_cast<To*>(out.data());
      std::fill_n(to, rows.size() * shape()[1], To{});
      for (const int64_t row : rows) {
        for (size_t i = starts_[row]; i < starts_[row + 1]; ++i) {
          to[entries_[i].feature] = convert<To>(entries_[i].value);
        }
        to += shape()[1];
      }
    });
  }

 private:
  std::vector<Entry> entries_;
  std::vector<size_t> starts_;  // Where each row's entries start, and then where the last ends.
};

class ColumnEncoder {
 public:
  ColumnEncoder(const Column& column, const ColumnData& data, int64_t first)
      : column_(column), data_(data), first_(first), width_(std::ssize(column.quantities())) {
    for (const std::string& value : column.values) places_.emplace(value, places_.size());
  }

  int64_t end() const { return first_ + width_; }

  void add_row(int64_t row, std::vector<Entry>& entries) {
    const auto set = [&](int64_t feature, double value) {
      if (value != 0) {
        entries.push_back({static_cast<int32_t>(first_ + feature), static_cast<float>(value)});
      }
    };
    const bool is_missing = column_.kind == Kind::Category ? add_category(row, set)
                            : column_.kind == Kind::Text   ? add_text(row, set)
                                                           : add_quantity(row, set);
    if (is_missing && column_.has_flag) set(width_ - 1, 1);
    unflagged_gaps_ += is_missing && !column_.has_flag ? 1 : 0;
  }

  // The warning about this column's cells. Empty if there is nothing to tell.
  std::string warning(int64_t rows, bool is_new) const {
    // Among only a few categories, a new one is likely a typing error.
    constexpr size_t kFewValues = 20;
    const bool has_few = column_.kind == Kind::Category && column_.values.size() <= kFewValues;
    if (column_.kind == Kind::Date && unknown_cells_ > 0) {
      return fmt::format("{} has no date in {} of its cells, such as {}; each counts as a gap",
                         storage::excerpt(column_.name), unknown_cells_,
                         storage::excerpt(first_unknown_));
    }
    if (is_new && !column_.values.empty() && unknown_cells_ > (has_few ? 0 : rows * 4 / 5)) {
      const std::string name = storage::excerpt(column_.name);
      if (column_.kind == Kind::Text)
        return fmt::format("most texts of {} have no known word", name);
      return fmt::format("{} has {} cell{} whose value was rare or absent in training, such as {}",
                         name, unknown_cells_, unknown_cells_ == 1 ? "" : "s",
                         storage::excerpt(first_unknown_));
    }
    if (unflagged_gaps_ == 0 || column_.kind == Kind::Category) return {};
    return fmt::format("{} has {} gap{}, filled with its training median",
                       storage::excerpt(column_.name), unflagged_gaps_,
                       unflagged_gaps_ == 1 ? "" : "s");
  }

 private:
  // The three functions below return whether the cell is missing.

  bool add_quantity(int64_t row, const auto& set) {
    const bool is_missing = std::isnan(data_.values[row]);
    const double value = is_missing ? column_.median.value_or(0) : data_.values[row];
    if (column_.kind == Kind::Number) {
      set(0, value);
      if (column_.log_scale != 0) set(1, std::asinh(value / column_.log_scale));
      return is_missing;
    }
    if (is_missing && !data_.cells->key_at(row).empty() && unknown_cells_++ == 0) {
      first_unknown_ = data_.cells->key_at(row);
    }
    int64_t feature = 0;
    for (const std::string& part : column_.values) {
      const int64_t width = width_of_part(part);
      const double number = part_of_time(value, part);
      width == 1 ? set(feature, number) : set(feature + static_cast<int64_t>(number), 1);
      feature += width;
    }
    return is_missing;
  }

  bool add_category(int64_t row, const auto& set) {
    const std::string key = data_.cells->key_at(row);
    if (key.empty() && column_.has_flag) return true;
    const auto found = places_.find(key);
    set(found != places_.end() ? found->second : std::ssize(column_.values), 1);
    if (found == places_.end() && unknown_cells_++ == 0) first_unknown_ = key;
    return key.empty();
  }

  bool add_text(int64_t row, const auto& set) {
    const std::vector<std::string> words = distinct_words(data_.cells->key_at(row));
    std::vector<int64_t> known;
    for (const std::string& word : words) {
      if (const auto found = places_.find(word); found != places_.end()) {
        known.push_back(found->second);
      }
    }
    for (const int64_t feature : known) set(feature, 1);
    unknown_cells_ += known.empty() && !words.empty() ? 1 : 0;
    return false;
  }

  const Column& column_;
  const ColumnData& data_;
  int64_t first_;
  int64_t width_;
  std::unordered_map<std::string, int64_t> places_;
  int64_t unflagged_gaps_ = 0;
  int64_t unknown_cells_ = 0;  // Cells with nothing that training made a feature of.
  std::string first_unknown_;
};

}  // namespace

Dataset encode(const std::vector<Column>& columns, const std::vector<ColumnData>& data,
               int64_t rows, bool is_new, const std::string& name, const DataOptions& options) {
  std::vector<ColumnEncoder> encoders;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (!columns[i].is_input()) continue;
    encoders.emplace_back(columns[i], data[i], encoders.empty() ? 0 : encoders.back().end());
  }
  std::vector<Entry> entries;
  std::vector<size_t> starts = {0};
  for (int64_t row = 0; row < rows; ++row) {
    for (ColumnEncoder& encoder : encoders) encoder.add_row(row, entries);
    starts.push_back(entries.size());
  }
  for (const ColumnEncoder& encoder : encoders) {
    if (const std::string text = encoder.warning(rows, is_new); !text.empty()) {
      warn(options, fmt::format("{}: {}", name, text));
    }
  }
  const auto store =
      std::make_shared<SparseStore>(std::move(entries), std::move(starts), feature_count(columns));
  return Dataset(store_source({name, {"x"}}, {store}, 1));
}

}  // namespace tahr::data
