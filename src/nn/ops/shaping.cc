// The functions that move, join and choose elements.

#include <algorithm>
#include <array>
#include <numeric>

#include "nn/layers/spatial/sliding.h"
#include "nn/ops/constant.h"
#include "nn/ops/function.h"
#include "nn/ops/subscript.h"

namespace tahr::nn::ops {
namespace {

using graph::Axes;
using graph::kBatch;

constexpr int64_t kMostParts = 4096;  // Limits a split, since each part is an op.

Values reshape(const Given& given) {
  const Value x = given.operand("x");
  Shape shape = integers(given.required("newshape"));
  if (shape.empty()) reject_mixing("a shape with no axes");
  const Shape row(shape.begin() + 1, shape.end());
  if (std::ranges::any_of(row, [](int64_t length) { return length < 1 && length != kUnknown; })) {
    reject("newshape: lengths must be positive, except for one that may be -1");
  }
  check_size(row);
  const int64_t size = product_of({x.shape().begin() + 1, x.shape().end()});
  const int64_t new_size = product_of(row);
  if (new_size == kUnknown ? shape[0] != kUnknown : size != kUnknown && size != new_size) {
    reject_mixing(fmt::format("reshaping {} to {}", to_string(x.shape()), to_string(shape)));
  }
  shape[0] = kBatch;
  return {graph::reshape(x, shape)};
}

Value permuted(Value x, const Axes& order) {
  if (order.empty() || order[0] != 0) reject_mixing("moving axis 0");
  return graph::transpose(x, order);
}

Values transpose(const Given& given) {
  const Value x = given.operand("x");
  if (given.option("axes").is_null()) reject_mixing("reversing all axes");
  Axes order;
  for (const int64_t axis : integers(given.option("axes")))
    order.push_back(positive_axis(axis, x.rank()));
  return {permuted(x, order)};
}

Values swap_axes(const Given& given) {
  const Value x = given.operand("x");
  const auto axis = [&](const char* name) {
    return positive_axis(given.required(name).as_int(), x.rank());
  };
  return {permuted(x, swapped_axes(x.rank(), axis("axis1"), axis("axis2")))};
}

Values move_axes(const Given& given) {
  const Value x = given.operand("x");
  const std::vector<int64_t> from = integers(given.required("source"));
  const std::vector<int64_t> to = integers(given.required("destination"));
  if (from.size() != to.size()) reject("source and destination must have as many axes");
  Axes order(x.rank(), -1);
  for (size_t i = 0; i < from.size(); ++i) {
    const int moved = positive_axis(from[i], x.rank());
    int& place = order[positive_axis(to[i], x.rank())];
    if (place != -1 || std::ranges::count(order, moved) > 0) reject("an axis is named twice");
    place = moved;
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(order, axis) == 0) *std::ranges::find(order, -1) = axis;
  }
  return {permuted(x, order)};
}

Values expand(const Given& given) {
  Value x = given.operand("x");
  const auto added = static_cast<int>(integers(given.required("axis")).size());
  for (const int axis : given.axes(x.rank() + added)) x = expand_dims(x, axis);
  return {x};
}

Values squeeze(const Given& given) {
  const Value x = given.operand("x");
  Shape shape = x.shape();
  if (given.option("axis").is_null()) {
    std::erase(shape, 1);
    return {graph::reshape(x, shape)};
  }
  for (const int axis : given.axes(x.rank())) {
    if (shape[axis] > 1) reject("axis {} has length {}, not 1", axis, shape[axis]);
    shape[axis] = 0;
  }
  std::erase(shape, 0);
  return {graph::reshape(x, shape)};
}

template <bool kOnNewAxis>
Values join(const Given& given) {
  Values parts = promoted(given.operands("xs"));
  const int axis = given.axis(parts[0].rank() + (kOnNewAxis ? 1 : 0), 0);
  for (Value& part : parts) {
    if (kOnNewAxis) part = expand_dims(part, std::min(axis, part.rank()));
  }
  return {concat(parts, axis)};
}

Values split(const Given& given) {
  const Value x = given.operand("x");
  const int axis = given.axis(x.rank(), 0);
  const int64_t length = x.shape()[axis];
  const Config& how = given.required("indices_or_sections");
  std::vector<int64_t> cuts = integers(how);
  if (!how.is_list()) {
    const int64_t count = how.as_int();
    if (count < 1 || count > kMostParts || (length != kUnknown && length % count != 0)) {
      reject("an axis of length {} cannot be split into {} equal parts", length, count);
    }
    if (length == kUnknown) {
      Values parts;
      for (int64_t i = 0; i < count; ++i) {
        parts.push_back(stand_in(graph::Intent::Part, {x}, x.shape(), {axis, i, count}));
      }
      return parts;
    }
    cuts.clear();
    for (int64_t i = 1; i < count; ++i) cuts.push_back(length / count * i);
  }
  Values parts;
  for (size_t i = 0; i <= cuts.size(); ++i) {
    parts.push_back(take_range(x, axis,
                               {.start = i > 0 ? cuts[i - 1] : 0,
                                .stop = i < cuts.size() ? std::optional(cuts[i]) : std::nullopt}));
  }
  return parts;
}

Values unstack(const Given& given) {
  const Value x = given.operand("x");
  const int axis = given.axis(x.rank(), 0);
  const int64_t count =
      given.option("num").is_null() ? x.shape()[axis] : given.option("num").as_int();
  if (count < 1 || count > kMostParts)
    reject("it needs an axis of a known length, up to {}", kMostParts);
  Values parts;
  for (int64_t i = 0; i < count; ++i) parts.push_back(drop_axis(pick(x, axis, {i}), axis));
  return parts;
}

Values flip(const Given& given) {
  Value x = given.operand("x");
  for (const int axis : given.axes(x.rank())) x = reverse(x, axis);
  return {x};
}

/// Repeats the whole axis `count` times or, with `each`, each of its elements.
Value repeated(Value x, int axis, int64_t count, bool each) {
  if (count < 1 || count > kLargestCount)
    reject("repeats: expected a positive count, got {}", count);
  const int added = each ? axis + 1 : axis;
  Shape spread = x.shape();
  spread.insert(spread.begin() + added, count);
  check_size(spread);
  return merge_axes(broadcast(expand_dims(x, added), spread), axis, 2);
}

Values repeat(const Given& given) {
  const Value x = given.operand("x");
  const std::vector<int64_t> counts = integers(given.required("repeats"));
  if (counts.size() != 1) reject("repeats: only one count for all elements is supported");
  return {repeated(x, given.axis(x.rank(), 0), counts[0], true)};
}

Values tile(const Given& given) {
  Value x = given.operand("x");
  const std::vector<int64_t> counts = integers(given.required("repeats"));
  for (int64_t i = 0; i < std::ssize(counts); ++i) {
    if (counts[i] != 1)
      x = repeated(x, inner_axis(i - std::ssize(counts), x.rank()), counts[i], false);
  }
  if (std::ssize(counts) > x.rank()) reject_mixing("adding an axis in front");
  return {x};
}

Values pad(const Given& given) {
  if (!given.option("mode").is_null() && given.option("mode") != "constant") {
    reject("mode: {} is not supported, only 'constant'", to_string(given.option("mode")));
  }
  Value x = given.operand("x");
  Value inside = filled(x, x.rank(), 1);
  const Config& widths = given.required("pad_width");
  if (!widths.is_list() || std::ssize(widths.as_list()) != x.rank())
    reject("pad_width: expected a pair for each axis");
  for (int axis = 0; axis < x.rank(); ++axis) {
    const std::vector<int64_t> ends = integers(widths.as_list()[axis]);
    if (ends.size() != 2 || std::ranges::min(ends) < 0 || std::ranges::max(ends) > kLargestCount) {
      reject("pad_width: expected a pair of lengths for each axis");
    }
    if (axis == 0 && ends[0] + ends[1] > 0) reject_mixing("padding axis 0");
    x = graph::pad(x, axis, ends[0], ends[1]);
    inside = graph::pad(inside, axis, ends[0], ends[1]);
  }
  const double filling = given.number("constant_values", 0);
  return {filling == 0 ? x
                       : select(inside, x, cast(given.operand("constant_values"), x.type().dtype))};
}

Values get_item(const Given& given) {
  return {subscript(given.operand("x"), given.required("key"))};
}

/// The indices as Int32, with negative ones counted from the end.
Value wrapped(Value indices, int64_t length) {
  const Value places = cast(indices, DType::Int32);
  return select(greater(0, places), places + static_cast<double>(length), places);
}

/// Gathers by indices that are the same for every row, but are not constants.
Value take_shared(Value x, Value indices, int axis) {
  Shape in_line(x.rank(), 1);
  in_line[axis] = indices.type().size();
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return graph::reshape(nn::take_along_axis(x, graph::reshape(indices, in_line), axis), shape);
}

Values take(const Given& given) {
  const Value x = given.operand("x");
  const Value indices = given.operand("indices");
  if (!indices.batched()) {
    const int axis = given.axis(x.rank(), 0);
    const Config& fixed = given.option("indices");
    return {fixed.is_null() ? take_shared(x, indices, axis) : take_constant(x, axis, fixed)};
  }
  if (x.batched()) reject_mixing("taking from one batch by the indices of another");
  const bool flat = given.option("axis").is_null();
  if (!flat && positive_axis(given.option("axis").as_int(), x.rank()) != 0) {
    reject_mixing("a result whose first axis is not the batch's");
  }
  const int64_t length = flat ? x.type().size() : x.shape()[0];
  Shape shape = indices.shape();
  if (!flat) shape.insert(shape.end(), x.shape().begin() + 1, x.shape().end());
  return {graph::reshape(gather(graph::reshape(x, {length, kUnknown}), wrapped(indices, length)),
                         shape)};
}

Values take_along_axis(const Given& given) {
  const Value x = given.operand("x");
  return {nn::take_along_axis(x, given.operand("indices"), given.axis(x.rank(), 0))};
}

Values encode_one_hot(const Given& given) {
  const int64_t depth = given.required("num_classes").as_int();
  if (depth < 1) reject("num_classes: it must be positive, got {}", depth);
  const Value codes = one_hot(cast(given.operand("x"), DType::Int32), depth);
  return {converted(move_axis(codes, codes.rank() - 1, given.axis(codes.rank(), -1)),
                    given.option("dtype"))};
}

Values patches(const Given& given) {
  Slide slide;
  read_options({.name = "its options", .options = given.settings},
               [&](OptionReader& reader) { slide = read_patch_options(reader); });
  return {extract_patches(given.floats("images"), slide)};
}

// Keras works out a range of fixed numbers at once, and files hold it as a constant.
Values arange(const Given& /*given*/) { reject_mixing("a range whose ends are tensors"); }

constexpr auto kFunctions = std::to_array<Function>({
    {"ops.numpy", "Reshape", "x", "newshape", reshape},
    {"ops.numpy", "Transpose", "x", "axes", transpose},
    {"ops.numpy", "Swapaxes", "x", "axis1 axis2", swap_axes},
    {"ops.numpy", "Moveaxis", "x", "source destination", move_axes},
    {"ops.numpy", "ExpandDims", "x", "axis", expand},
    {"ops.numpy", "Squeeze", "x", "axis", squeeze},
    {"ops.numpy", "Concatenate", "xs", "axis", join<false>},
    {"ops.numpy", "Stack", "xs", "axis", join<true>},
    {"ops.numpy", "Split", "x", "indices_or_sections axis", split},
    {"ops.core", "Unstack", "x", "num axis", unstack},
    {"ops.numpy", "Flip", "x", "axis", flip},
    {"ops.numpy", "Repeat", "x", "repeats axis", repeat},
    {"ops.numpy", "Tile", "x", "repeats", tile},
    {"ops.numpy", "Pad", "x constant_values", "pad_width mode", pad},
    {"ops.numpy", "GetItem", "x key", "", get_item},
    {"ops.numpy", "Take", "x indices", "axis", take},
    {"ops.numpy", "TakeAlongAxis", "x indices", "axis", take_along_axis},
    {"ops.nn", "OneHot", "x", "num_classes axis dtype", encode_one_hot},
    {"ops.image", "ExtractPatches", "images", "size strides dilation_rate padding data_format",
     patches},
    {"ops.numpy", "Arange", "start stop step", "dtype", arange},
});

}  // namespace

std::span<const Function> shaping_functions() { return kFunctions; }

}  // namespace tahr::nn::ops
