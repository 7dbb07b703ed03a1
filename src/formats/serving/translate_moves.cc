// The ops that move elements, and those that stand in where a length is unknown.

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "formats/serving/translation.h"
#include "graph/rewrites/patterns.h"
#include "graph/stand_ins.h"

namespace tahr::formats::serving {
namespace {

using graph::Axes;
using graph::Intent;
using graph::kFarEnd;
using graph::Node;
using graph::Op;
using graph::Value;
using Numbers = std::vector<int64_t>;

Ref sliced(const Placed& x, int64_t axis, const Length& start, const Length& stop,
           int64_t step = 1) {
  return x.ref.target->slice(x.ref, x.place_of(axis), start, stop, step);
}

/// The axis, and the zeros before and after it, if `value` pads.
std::optional<std::array<int64_t, 3>> padding_of(Value value) {
  if (is_stand_in(value, Intent::Pad)) {
    const Numbers& numbers = value.node().get<graph::StandIn>().numbers;
    return {{numbers[0], numbers[1], numbers[2]}};
  }
  if (value.op() != Op::Pad) return {};
  const auto& [axis, begin, end] = value.node().get<graph::Range>();
  return {{axis, begin, value.shape()[axis] - end}};
}

/// Tahr pads one axis at a time, and the formats all at once.
void translate_pad(Translation& translation, Value result) {
  std::vector<Margins> by_axis(result.rank());
  Value source = result;
  for (; const auto padding = padding_of(source); source = source.input(0)) {
    Margins& margins = by_axis[(*padding)[0]];
    margins = {margins.before + (*padding)[1], margins.after + (*padding)[2]};
  }
  const Placed x = translation.placed(source);
  std::vector<Margins> margins;
  for (const int axis : x.order) margins.push_back(by_axis[axis]);
  translation.set(result, translation.target().pad(x.ref, margins, {}), x.order);
}

void translate_broadcast(Translation& translation, Value result) {
  const Placed x = translation.placed(result.input(0));
  const int added = result.rank() - result.input(0).rank();
  Lengths shape;
  for (int axis = 0; axis < result.rank(); ++axis) {
    const int64_t length = result.shape()[axis];
    const bool is_own = axis >= added && x.shape[axis - added] == length;
    shape.push_back(is_own ? x.length(axis - added) : length > 0 ? length : translation.rows());
  }
  translation.set(result, call(kBroadcast, x.arranged(natural_order(x.order.size())),
                               translation.target().lengths(shape)));
}

void translate_concat(Translation& translation, const Node& node) {
  const Placed joined = {.order = translation.common_order(node.inputs, node.types[0].shape)};
  Refs parts;
  for (const Value part : node.inputs) parts.push_back(translation.arranged(part, joined.order));
  const int axis = joined.place_of(node.get<int64_t>());
  translation.set(node.output(), translation.target().concat(parts, axis), joined.order);
}

Ref reshaped_as_told(Translation& translation, const Node& node) {
  auto next = node.get<graph::StandIn>().numbers.begin();
  Lengths shape;
  for (const int64_t length : node.types[0].shape) {
    if (length > 0) {
      shape.emplace_back(length);
      continue;
    }
    const Placed source = translation.placed(node.inputs[*next++]);
    const auto axis = static_cast<int>(*next++);
    shape.push_back(axis < 0 ? kWhatIsLeft : source.length(axis));
  }
  const Value x = node.inputs[0];
  return translation.target().reshape(translation.arranged(x, natural_order(x.rank())), shape);
}

/// The length along `axis` that, with the image's other length, has the ratio of `extent`.
Length length_in_ratio(const Placed& images, int axis, const Numbers& extent) {
  return images.length(2 - axis) * extent[axis] / extent[1 - axis];
}

Ref cropped(const Placed& images, const Numbers& extent, bool to_extent_if_it_fits) {
  const auto fits = [&](int axis) { return smaller(images.length(axis + 1) / extent[axis], 1); };
  Placed result = images;
  for (const int axis : {0, 1}) {
    const Length length = images.length(axis + 1);
    Length kept = smaller(larger(length_in_ratio(images, axis, extent), 1), length);
    if (to_extent_if_it_fits) kept = kept + (extent[axis] - kept) * fits(0) * fits(1);
    const Length start = (length - kept) / 2;
    result.ref = sliced(result, axis + 1, start, start + kept);
  }
  return result.ref;
}

Ref padded_to_ratio(const Placed& images, const Numbers& extent, const Ref& filling) {
  std::vector<Margins> margins(images.order.size());
  for (const int axis : {0, 1}) {
    const Length lacking = length_in_ratio(images, axis, extent) - images.length(axis + 1);
    const Length border = larger(lacking, 0) / 2;
    margins[images.place_of(axis + 1)] = {border, border};
  }
  return images.ref.target->pad(images.ref, margins, filling);
}

}  // namespace

void translate_move(Translation& translation, const Node& node) {
  const Value result = node.output();
  if (node.op == Op::Pad) return translate_pad(translation, result);
  if (node.op == Op::Broadcast) return translate_broadcast(translation, result);
  if (node.op == Op::Concat) return translate_concat(translation, node);
  Placed x = translation.placed(node.inputs[0]);
  if (node.op == Op::Reshape) x = x.reshaped(result.shape());
  if (node.op == Op::Reverse) x.ref = sliced(x, node.get<int64_t>(), -1, -kFarEnd, -1);
  if (node.op == Op::Slice) {
    const auto& [axis, begin, end] = node.get<graph::Range>();
    x.ref = sliced(x, axis, begin, end);
  }
  if (node.op == Op::Transpose) {
    const Axes new_places = graph::inverse(node.get<Axes>());
    for (int& axis : x.order) axis = new_places[axis];
  }
  translation.set(result, x.ref, x.order);
}

void translate_stand_in(Translation& translation, const Node& node) {
  Target& target = translation.target();
  const Value result = node.output();
  const auto& [intent, numbers] = node.get<graph::StandIn>();
  const Placed x = translation.placed(node.inputs[0]);
  const auto in_order_of_x = [&](const Ref& y) { translation.set(result, y, x.order); };
  const auto axis = static_cast<int>(numbers.at(0));
  switch (intent) {
    case Intent::Reshape: return translation.set(result, reshaped_as_told(translation, node));
    case Intent::Slice: return in_order_of_x(sliced(x, axis, numbers[1], numbers[2], numbers[3]));
    case Intent::Part: {
      const Length size = x.length(axis) / numbers[2];
      return in_order_of_x(sliced(x, axis, size * numbers[1], size * (numbers[1] + 1)));
    }
    case Intent::Pad: return translate_pad(translation, result);
    case Intent::Places:
      return translation.set(result, target.cast(target.range(x.length(axis)), x.ref.element));
    case Intent::Product:
      return in_order_of_x(target.reduce(kProductOver, x.ref, result.rank(), {x.place_of(axis)}));
    case Intent::RunningSum: return in_order_of_x(target.running_sum(x.ref, x.place_of(axis)));
    case Intent::CropToRatio:
    case Intent::CenterCrop:
      return in_order_of_x(cropped(x, numbers, intent == Intent::CenterCrop));
    case Intent::PadToRatio:
      return in_order_of_x(padded_to_ratio(x, numbers, target.fixed(node.inputs[1])));
    case Intent::Unstated: fail("a stand-in does not say what it stands for");
  }
}

}  // namespace tahr::formats::serving
