#include "data/layout.h"

#include <algorithm>

#include "core/fail.h"
#include "data/sources/source.h"

namespace tahr::data {
namespace {

// `wanted` with the lengths of `shape`, if they agree. An axis of size 1 may be supplied first
// or last, where `wanted` has one.
std::optional<Shape> match(std::span<const int64_t> shape, const Shape& wanted) {
  const auto agrees = [&](size_t first) {
    return std::equal(shape.begin(), shape.end(), wanted.begin() + static_cast<ptrdiff_t>(first),
                      [](int64_t have, int64_t want) { return want == have || want == kUnknown; });
  };
  Shape result(shape.begin(), shape.end());
  if (wanted.size() == shape.size() && agrees(0)) return result;
  if (wanted.size() != shape.size() + 1) return std::nullopt;
  if (wanted.back() == 1 && agrees(0)) {
    result.push_back(1);
  } else if (wanted.front() == 1 && agrees(1)) {
    result.insert(result.begin(), 1);
  } else {
    return std::nullopt;
  }
  return result;
}

std::optional<Shape> fit_shape(std::span<const int64_t> shape, const Shape& wanted) {
  std::optional<Shape> result = match(shape, wanted);
  if (shape.empty()) return result;
  if (!result && shape.back() == 1) result = match(shape.first(shape.size() - 1), wanted);
  if (!result && shape.front() == 1) result = match(shape.subspan(1), wanted);
  return result;
}

std::string with_rows(int64_t rows, Shape shape) {
  shape.insert(shape.begin(), rows);
  return to_string(shape);
}

void conform_slots(const Schema& schema, std::span<const Field> fields, std::vector<Slot>& slots,
                   std::string_view kind) {
  if (fields.size() != slots.size()) {
    reject("{}: has {} {}{}, but the model takes {}", schema.name, fields.size(), kind,
           fields.size() == 1 ? "" : "s", slots.size());
  }
  for (size_t i = 0; i < slots.size(); ++i) {
    const Field& field = fields[i];
    Slot& slot = slots[i];
    const std::string place =
        fmt::format("the model's {}{}", kind, slot.name.empty() ? "" : " '" + slot.name + "'");
    const std::optional<Shape> shape = fit_shape(field.shape, slot.shape);
    if (!shape) {
      reject("{}: '{}' has the shape {}, but {} takes {}", schema.name, field.name,
             with_rows(schema.rows, field.shape), place, with_rows(kUnknown, slot.shape));
    }
    if (field.scaled && slot.dtype != DType::Float32 && slot.dtype != DType::Float64) {
      reject("{}: scale and offset cannot apply to '{}', as {} takes {}", schema.name, field.name,
             place, to_string(slot.dtype));
    }
    slot.shape = *shape;
  }
}

}  // namespace

Layout conform(const Dataset& dataset, Layout wanted) {
  const Schema& schema = dataset.source().schema();
  if (dataset.size() == 0) reject("{}: has no rows", schema.name);
  conform_slots(schema, schema.inputs(), wanted.inputs, "input");
  if (wanted.targets.empty()) return wanted;
  if (schema.targets().empty()) {
    reject("{}: has no labels ('y'), so it can only be predicted", schema.name);
  }
  conform_slots(schema, schema.targets(), wanted.targets, "target");
  return wanted;
}

bool has_raw_pixels(const Dataset& dataset) {
  return std::ranges::any_of(dataset.source().schema().inputs(), [](const Field& field) {
    return field.dtype == DType::UInt8 && field.shape.size() >= 2;
  });
}

}  // namespace tahr::data
