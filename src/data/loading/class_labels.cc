#include "data/loading/class_labels.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/fail.h"
#include "data/loading/visit_rows.h"

namespace tahr::data {
namespace {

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
