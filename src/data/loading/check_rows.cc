#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "core/dtype_dispatch.h"
#include "core/fail.h"
#include "data/layout.h"
#include "data/sources/source.h"

namespace tahr::data {
namespace {

// Calls `visit(first_row, values)` for runs of the first `count` rows of a field, until it returns
// false. Returns whether it never did.
template <typename T, typename Visit>
bool visit_chunks(const Dataset& dataset, size_t field, int64_t count, const Visit& visit) {
  constexpr int64_t kChunkValues = 4096;
  const int64_t width = element_count(dataset.source().schema().fields[field].shape);
  const int64_t chunk_rows = std::max<int64_t>(1, kChunkValues / width);
  Tensor chunk(dtype_of<T>(), {chunk_rows, width});
  std::vector<int64_t> rows;
  for (int64_t first = 0; first < count; first += chunk_rows) {
    rows.resize(std::min(chunk_rows, count - first));
    for (int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = dataset.source_row(first + i);
    dataset.source().gather(field, rows, {}, chunk);
    if (!visit(first, chunk.values<T>().first(rows.size() * width))) return false;
  }
  return true;
}

// As visit_chunks(), a row at a time. Doubles show what a cast to the model's type would hide.
template <typename Visit>
void visit_rows(const Dataset& dataset, size_t field, int64_t count, const Visit& visit) {
  const int64_t width = element_count(dataset.source().schema().fields[field].shape);
  visit_chunks<double>(dataset, field, count, [&](int64_t first, std::span<const double> values) {
    for (int64_t i = 0; i * width < std::ssize(values); ++i) {
      if (!visit(first + i, values.subspan(i * width, width))) return false;
    }
    return true;
  });
}

// This check is all that most inputs need, and is several times as fast as the search for a fault.
bool is_finite_as_float(const Dataset& dataset, size_t field, int64_t count) {
  return visit_chunks<float>(dataset, field, count,
                             [](int64_t /*first*/, std::span<const float> values) {
                               int faults = 0;
                               for (const float value : values)
                                 faults |= std::isfinite(value) ? 0 : 1;
                               return faults == 0;
                             });
}

ValueRange range_of(DType dtype) {
  return with_type(dtype, []<typename T>(T) {
    return ValueRange{.what = "value",
                      .lowest = static_cast<double>(std::numeric_limits<T>::lowest()),
                      .highest = static_cast<double>(std::numeric_limits<T>::max()),
                      .whole = std::is_integral_v<T>};
  });
}

ValueRange allowed_range(const Slot& slot) {
  ValueRange held = range_of(slot.dtype);
  if (!slot.range) return held;
  return {.what = slot.range->what,
          .lowest = std::max(slot.range->lowest, held.lowest),
          .highest = std::min(slot.range->highest, held.highest),
          .whole = slot.range->whole || held.whole,
          .why = slot.range->why,
          .except = slot.range->except};
}

std::string describe_fault(double value, const ValueRange& range) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return "an infinite value";
  if (value >= range.lowest && value <= range.highest) {
    return fmt::format("the {} {}, but the model takes whole numbers", range.what, value);
  }
  return fmt::format("the {} {}, but the model takes {} to {}{}", range.what, value, range.lowest,
                     range.highest, range.why.empty() ? "" : " (" + range.why + ")");
}

std::string describe_row(const Dataset& dataset, int64_t row, const Field& field) {
  const std::string name = dataset.row_name(row);
  if (!name.empty()) return fmt::format("'{}' of {}", field.name, name);
  return fmt::format("row {} of '{}'", dataset.source_row(row), field.name);
}

struct Fault {
  int64_t row = 0;
  std::string text;
};

// Replaces `first` if the field has a fault in an earlier row.
void find_fault(const Dataset& dataset, size_t index, const Slot& slot, const IsPadding& is_padding,
                Fault& first) {
  const Field& field = dataset.source().schema().fields[index];
  const ValueRange stored = range_of(field.dtype);
  const ValueRange range = allowed_range(slot);
  if (stored.whole && stored.lowest >= range.lowest && stored.highest <= range.highest) return;
  const bool takes_any_float = slot.dtype == DType::Float32 && !slot.range;
  if (takes_any_float && (field.finite || is_finite_as_float(dataset, index, first.row))) return;
  const bool check_whole = range.whole && !stored.whole;
  const auto is_good = [&](double value) {
    if (value == range.except) return true;
    return value >= range.lowest && value <= range.highest &&
           (!check_whole || std::trunc(value) == value);
  };
  visit_rows(dataset, index, first.row, [&](int64_t row, std::span<const double> values) {
    const auto bad = std::ranges::find_if(values, [&](const double& value) {
      return !is_good(value) && !(is_padding && is_padding(index, row, &value - values.data()));
    });
    if (bad == values.end()) return true;
    const int64_t element = bad - values.begin();
    std::string place = dataset.source().place(index, dataset.source_row(row), element);
    if (place.empty()) {
      place = describe_row(dataset, row, field);
      if (values.size() > 1) place += fmt::format(" (element {})", element);
    }
    first = {row, fmt::format("{} holds {}", place, describe_fault(*bad, range))};
    return false;
  });
}

// The class of a whole number or of a one-hot row.
std::optional<double> class_of(std::span<const double> values) {
  if (values.size() == 1) {
    return std::trunc(values[0]) == values[0] ? std::optional(values[0]) : std::nullopt;
  }
  const auto hot = std::ranges::find(values, 1.0);
  if (hot == values.end() || std::ranges::count(values, 0.0) + 1 != std::ssize(values)) return {};
  return static_cast<double>(hot - values.begin());
}

// The rows of each class, by label.
std::map<double, std::vector<int64_t>> rows_by_class(const Dataset& dataset) {
  const Schema& schema = dataset.source().schema();
  if (schema.targets().empty()) reject("{}: has no labels to stratify by", schema.name);
  std::map<double, std::vector<int64_t>> classes;
  visit_rows(
      dataset, schema.input_count, dataset.size(),
      [&](int64_t row, std::span<const double> values) {
        const std::optional<double> label = class_of(values);
        if (!label) {
          reject(
              "{}: a stratified split needs classes, but {} is neither a whole number nor one-hot",
              schema.name, describe_row(dataset, row, schema.targets()[0]));
        }
        classes[*label].push_back(row);
        return true;
      });
  return classes;
}

}  // namespace

void check_rows(const Dataset& dataset, const Layout& layout, const IsPadding& is_padding) {
  Fault first{.row = dataset.size()};
  const size_t input_count = dataset.source().schema().input_count;
  for (size_t i = 0; i < layout.inputs.size(); ++i) {
    find_fault(dataset, i, layout.inputs[i], is_padding, first);
  }
  for (size_t i = 0; i < layout.targets.size(); ++i) {
    find_fault(dataset, input_count + i, layout.targets[i], is_padding, first);
  }
  if (const Schema& schema = dataset.source().schema();
      schema.weighted && !layout.targets.empty()) {
    find_fault(dataset, schema.weight_field(), {}, {}, first);
  }
  if (first.row < dataset.size()) reject("{}: {}", dataset.name(), first.text);
}

bool is_sorted_by_class(const Dataset& dataset) {
  const Schema& schema = dataset.source().schema();
  if (schema.targets().empty() || dataset.is_stratified()) return false;
  std::set<double> classes;
  std::optional<double> previous;
  bool in_runs = true;
  visit_rows(dataset, schema.input_count, dataset.size(),
             [&](int64_t /*row*/, std::span<const double> values) {
               const std::optional<double> label = class_of(values);
               in_runs = label && (label == previous || classes.insert(*label).second);
               previous = label;
               return in_runs;
             });
  // With hardly any repeats, the numbers are quantities and not classes.
  return in_runs && classes.size() > 1 && 2 * std::ssize(classes) <= dataset.size();
}

bool split_loses_a_class(const Dataset& dataset, double fraction) {
  const Schema& schema = dataset.source().schema();
  if (schema.targets().empty() || !(fraction > 0 && fraction < 1)) return false;
  const int64_t kept = dataset.stratified(false).split(fraction).first.size();
  std::set<double> classes;
  bool has_classes = true;
  bool loses = false;
  visit_rows(dataset, schema.input_count, dataset.size(),
             [&](int64_t row, std::span<const double> values) {
               const std::optional<double> label = class_of(values);
               has_classes = label.has_value();
               if (label && classes.insert(*label).second && row >= kept) loses = true;
               return has_classes;
             });
  return has_classes && loses && std::ssize(classes) < dataset.size();
}

std::optional<std::string> why_nothing_is_learned(const Dataset& rows, bool classifies) {
  const Schema& schema = rows.source().schema();
  const auto are_zeros = [](int64_t /*first*/, std::span<const float> weights) {
    return std::ranges::count(weights, 0.0F) == std::ssize(weights);
  };
  if (schema.weighted && visit_chunks<float>(rows, schema.weight_field(), rows.size(), are_zeros)) {
    return "every training row has the weight 0";
  }
  if (!classifies || schema.targets().size() != 1) return std::nullopt;
  std::optional<double> only;
  visit_rows(rows, schema.input_count, rows.size(),
             [&](int64_t row, std::span<const double> values) {
               const std::optional<double> label = class_of(values);
               only = row == 0 || label == only ? label : std::nullopt;
               return only.has_value();
             });
  if (!only) return std::nullopt;
  const bool is_named = *only >= 0 && *only < static_cast<double>(schema.class_names.size());
  return fmt::format("every training row is of the one class {}",
                     is_named ? "'" + schema.class_names[static_cast<size_t>(*only)] + "'"
                              : fmt::format("{}", *only));
}

std::pair<Dataset, Dataset> split_by_class(const Dataset& dataset, int64_t held_out) {
  struct Share {
    std::span<const int64_t> rows;
    int64_t held_out;
    int64_t remainder;
  };
  const auto classes = rows_by_class(dataset);
  std::vector<Share> shares;
  int64_t left = held_out;
  for (const auto& [label, rows] : classes) {
    const int64_t exact = std::ssize(rows) * held_out;
    shares.push_back({rows, exact / dataset.size(), exact % dataset.size()});
    left -= shares.back().held_out;
  }
  // The rows that rounding down left over go to the classes that it cost most.
  std::ranges::stable_sort(shares, std::greater(), &Share::remainder);
  std::vector<int64_t> kept;
  std::vector<int64_t> held;
  for (auto& [rows, count, remainder] : shares) {
    if (left > 0 && count + 1 < std::ssize(rows)) {
      ++count;
      --left;
    }
    kept.insert(kept.end(), rows.begin(), rows.end() - count);
    held.insert(held.end(), rows.end() - count, rows.end());
  }
  if (held.empty()) {
    reject("{}: no class has a second row to hold out for validation", dataset.name());
  }
  std::ranges::sort(kept);
  std::ranges::sort(held);
  return {dataset.select(std::move(kept)), dataset.select(std::move(held))};
}

}  // namespace tahr::data
