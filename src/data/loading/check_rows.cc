#include <algorithm>
#include <cmath>
#include <limits>

#include "core/dtype_dispatch.h"
#include "core/fail.h"
#include "data/layout.h"
#include "data/loading/visit_rows.h"

namespace tahr::data {
namespace {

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

}  // namespace tahr::data
