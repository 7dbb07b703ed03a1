#include "data/preprocessing/class_weights.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <map>

#include "core/config_check.h"
#include "core/fail.h"
#include "data/sources/source.h"

namespace tahr::data {
namespace {

using ByClass = std::map<int64_t, double>;

constexpr float kNoClass = -1;

/// Whether the labels have the output's axes, and not one fewer.
bool is_one_hot(Shape labels, Shape output) {
  if (output.size() < 2 || output.back() == 1) return false;
  std::erase(labels, 1);
  std::erase(output, 1);
  return labels.size() + 1 == output.size() && labels.back() == output.back();
}

/// Float32 class numbers. A label that can be no class is left for check_rows() to name.
Tensor classes_of(const Dataset& rows, const Shape& output, const IsPadding& is_padding) {
  const Tensor labels = rows.y().cast(DType::Float32);
  const std::span<const float> values = labels.values<float>();
  const bool one_hot = is_one_hot(rows.target_shapes()[0], output);
  const int64_t width = one_hot ? output.back() : 1;
  Shape shape = labels.shape();
  while (shape.size() > 1 && shape.back() == 1) shape.pop_back();
  if (one_hot) shape.pop_back();

  const float end = output.size() > 1 && output.back() > 1 ? output.back() : 0x1p24F;
  Tensor classes(DType::Float32, shape);
  const size_t field = rows.source().schema().input_count;
  const int64_t row_size = labels.size() / rows.size();
  const float* label = values.data();
  for (float& number : classes.values<float>()) {
    number = one_hot ? std::max_element(label, label + width) - label : std::nearbyint(*label);
    if (!(number >= 0 && number < end)) number = kNoClass;
    const int64_t at = label - values.data();
    if (is_padding && is_padding(field, at / row_size, at % row_size)) number = kNoClass;
    label += width;
  }
  return classes;
}

ByClass count_classes(const Tensor& classes) {
  ByClass counts;
  for (const float number : classes.values<float>()) {
    if (number != kNoClass) ++counts[static_cast<int64_t>(number)];
  }
  return counts;
}

ByClass balance(ByClass counts) {
  double total = 0;
  for (const auto& [number, count] : counts) total += count;
  for (auto& [number, count] : counts) count = total / (count * counts.size());
  return counts;
}

ByClass read_map(const Config& map, const std::vector<std::string>& names, int64_t class_count) {
  const auto is_name = [&](const auto& entry) {
    return std::ranges::count(names, entry.first) > 0;
  };
  // Folders may be named "1" and "2". Keys are read as such names only if all of them are names.
  const bool by_name = std::ranges::all_of(map.as_map(), is_name);
  ByClass weights;
  for (const auto& entry : map.as_map()) {
    const auto& [key, weight] = entry;
    int64_t number = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), number);
    const bool is_number = error == std::errc() && end == key.data() + key.size();
    if (by_name || (!is_number && is_name(entry))) {
      number = std::ranges::find(names, key) - names.begin();
    } else if (!is_number) {
      reject_at(weight, fmt::format("class_weight: there is no class '{}'{}", key,
                                    names.empty() ? "; the data's classes have only numbers"
                                                  : suggest(key, {names.begin(), names.end()})));
    } else if (number < 0 || number >= class_count) {
      reject_at(weight, fmt::format("class_weight: there is no class {}; they run from 0 to {}",
                                    number, class_count - 1));
    }
    if (!weights.emplace(number, weight.as_number()).second) {
      reject_at(weight, fmt::format("class_weight: class {} is given twice", number));
    }
  }
  return weights;
}

}  // namespace

void check_class_weight(const Config& class_weight) {
  if (class_weight.is_null() || class_weight == "balanced") return;
  if (!class_weight.is_map()) {
    reject_at(class_weight,
              fmt::format("class_weight must be 'balanced' or a map such as {{0: 1, 1: 5}}, got {}",
                          to_string(class_weight)));
  }
  for (const auto& [key, weight] : class_weight.as_map()) {
    const double value = weight.is_number() ? weight.as_number() : -1;
    if (value >= 0 && value <= std::numeric_limits<float>::max()) continue;
    reject_at(weight, fmt::format("the class_weight of '{}' must be a number of at least 0, got {}",
                                  key, to_string(weight)));
  }
}

Dataset weigh_by_class(const Dataset& rows, const Config& class_weight,
                       const std::vector<Shape>& output_shapes, const IsPadding& is_padding) {
  check_class_weight(class_weight);
  // Data without rows or labels is refused where it is fitted to the model.
  if (class_weight.is_null() || rows.size() == 0 || rows.target_shapes().empty()) return rows;
  if (output_shapes.size() != 1 || rows.target_shapes().size() != 1) {
    reject_at(class_weight, "class_weight needs a model with one output, and one array of labels");
  }
  if (rows.source().schema().weighted) {
    reject_at(
        class_weight,
        fmt::format("{} has sample weights; give those or class_weight, not both", rows.name()));
  }
  Tensor weights = classes_of(rows, output_shapes[0], is_padding);
  const ByClass counts = count_classes(weights);
  const int64_t class_count = std::max(
      {output_shapes[0].back(), int64_t{2}, counts.empty() ? 0 : counts.rbegin()->first + 1});
  const ByClass by_class = class_weight.is_map()
                               ? read_map(class_weight, rows.class_names(), class_count)
                               : balance(counts);
  for (float& value : weights.values<float>()) {
    const auto found = by_class.find(static_cast<int64_t>(value));
    value = found != by_class.end() ? found->second : 1;
  }
  return rows.weighted(weights);
}

}  // namespace tahr::data
