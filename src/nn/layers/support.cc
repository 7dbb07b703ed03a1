#include "nn/layers/support.h"

#include <algorithm>
#include <numeric>

#include "nn/weights/constraints.h"
#include "nn/weights/initializers.h"
#include "nn/weights/regularizers.h"

namespace tahr::nn {

void read_initializer(OptionReader& reader, std::string_view key, Config& value) {
  reader.any(key, value, resolve_initializer);
}

void read_regularizer(OptionReader& reader, std::string_view key, Config& value) {
  reader.any(key, value, resolve_regularizer);
}

void read_constraint(OptionReader& reader, std::string_view key, Config& value) {
  reader.any(key, value, resolve_constraint);
}

void read_padding(OptionReader& reader, std::string& value) {
  reader.choice("padding", value, {"valid", "same"});
}

void read_data_format(OptionReader& reader, std::string& value) {
  reader.choice("data_format", value, {"channels_last", "channels_first"});
}

void read_optional_integers(OptionReader& reader, std::string_view key,
                            std::vector<int64_t>& value) {
  Config items = Config::List(value.begin(), value.end());
  reader.any(key, items, [&](const Config& given) {
    value.clear();
    if (given.is_null()) return given;
    for (const Config& item : given.is_list() ? given.as_list() : Config::List{given}) {
      value.push_back(item.as_int());
    }
    return value.empty() ? Config() : Config::List(value.begin(), value.end());
  });
}

void expect_rank(const Shape& shape, int rank, std::string_view axes) {
  if (std::ssize(shape) != rank) {
    reject("expected an input of shape {}, got {}", axes, to_string(public_shape(shape)));
  }
}

int row_axis(const Shape& shape, int64_t axis) {
  const int64_t positive = axis < 0 ? axis + std::ssize(shape) : axis;
  if (positive < 1 || positive >= std::ssize(shape)) {
    reject("an input of shape {} has no axis {} beside the batch's", to_string(public_shape(shape)),
           axis);
  }
  return static_cast<int>(positive);
}

graph::Axes row_axes(const Shape& shape, const std::vector<int64_t>& axes) {
  graph::Axes sorted;
  for (const int64_t axis : axes) sorted.push_back(row_axis(shape, axis));
  std::ranges::sort(sorted);
  if (sorted.empty() || std::ranges::adjacent_find(sorted) != sorted.end()) {
    reject("it needs one axis or more, each named once");
  }
  return sorted;
}

int64_t known_length(const Shape& shape, int64_t axis) {
  const int64_t length = shape[row_axis(shape, axis)];
  if (length == kUnknown) {
    reject("axis {} of the input must have a known length, got {}", axis,
           to_string(public_shape(shape)));
  }
  return length;
}

Value move_axis(Value x, int from, int to) {
  if (from == to) return x;
  graph::Axes order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

}  // namespace tahr::nn
