#include "nn/array_ops.h"

#include <algorithm>
#include <numeric>

#include "core/fail.h"
#include "graph/rewrites/patterns.h"

namespace tahr::nn {
namespace {

using graph::Value;

/// The runs of consecutive places, each as its first place and its end.
std::vector<std::pair<int64_t, int64_t>> runs_of(const std::vector<int64_t>& places) {
  std::vector<std::pair<int64_t, int64_t>> runs;
  for (const int64_t place : places) {
    if (runs.empty() || runs.back().second != place) runs.emplace_back(place, place);
    ++runs.back().second;
  }
  return runs;
}

/// A permutation that puts `axes` after all the others.
graph::Axes with_last(const graph::Axes& axes, int rank) {
  graph::Axes order;
  for (int axis = 0; axis < rank; ++axis) {
    if (std::ranges::count(axes, axis) == 0) order.push_back(axis);
  }
  order.insert(order.end(), axes.begin(), axes.end());
  return order;
}

/// x, with its axes of length 1 stretched to those of `other`, but for the last axis.
Value with_leading_axes_of(Value x, Value other) {
  Shape shape = x.shape();
  bool stretches_to_unknown = false;
  for (int axis = 0; axis + 1 < x.rank(); ++axis) {
    if (shape[axis] != 1) continue;
    shape[axis] = other.shape()[axis];
    stretches_to_unknown |= shape[axis] == kUnknown;
  }
  if (!stretches_to_unknown) return broadcast(x, shape);
  return select(expand_dims(filled(other, other.rank() - 1, 1), other.rank() - 1), x, x);
}

}  // namespace

int64_t product_of(const Shape& lengths) {
  return std::ranges::count(lengths, kUnknown) > 0 ? kUnknown : element_count(lengths);
}

Value expand_dims(Value x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Value drop_axis(Value x, int axis) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  return reshape(x, shape);
}

Value strided_slice(Value x, int axis, int64_t first, int64_t count, int64_t step) {
  if (count == 1) step = 1;
  if (step < 0) {
    return reverse(strided_slice(x, axis, first + (count - 1) * step, count, -step), axis);
  }
  x = slice(x, axis, first, first + (count - 1) * step + 1);
  if (step == 1) return x;
  Shape shape = x.shape();
  shape[axis] = step;
  shape.insert(shape.begin() + axis, count);
  return drop_axis(slice(reshape(pad(x, axis, 0, step - 1), shape), axis + 1, 0, 1), axis + 1);
}

Value pick(Value x, int axis, std::vector<int64_t> places) {
  const int64_t length = x.shape()[axis];
  const auto count = std::ssize(places);
  if (length == kUnknown) {
    Shape shape = x.shape();
    shape[axis] = 1;
    std::vector<Value> elements;
    for (const int64_t place : places) {
      const int64_t stop = place == -1 ? graph::kFarEnd : std::min(place, graph::kFarEnd) + 1;
      elements.push_back(stand_in(graph::Intent::Slice, {x}, shape, {axis, place, stop, 1}));
    }
    return concat(elements, axis);
  }
  for (int64_t& place : places) {
    if (place < -length || place >= length)
      reject("an axis of length {} has no index {}", length, place);
    if (place < 0) place += length;
  }
  // Each slice has a gradient as large as x, so one gather is cheaper than many of them.
  constexpr size_t kMostRuns = 32;
  const auto runs = runs_of(places);
  if (runs.size() > kMostRuns) {
    Shape shape(x.rank(), 1);
    shape[axis] = count;
    return take_along_axis(x, x.graph().constant(Tensor::of(shape, places).cast(DType::Int32)),
                           axis);
  }
  std::vector<Value> parts;
  parts.reserve(runs.size());
  for (const auto& [first, end] : runs) parts.push_back(slice(x, axis, first, end));
  return concat(parts, axis);
}

Value take_along_axis(Value x, Value indices, int axis) {
  if (indices.rank() != x.rank()) {
    reject("its indices must have {} axes, got {}", x.rank(), indices.rank());
  }
  const graph::Axes order = with_last({axis}, x.rank());
  x = transpose(x, order);
  indices = transpose(cast(indices, DType::Int32), order);
  const Value taken =
      take_along(with_leading_axes_of(x, indices), with_leading_axes_of(indices, x));
  return transpose(taken, graph::inverse(order));
}

std::vector<Value> promoted(std::vector<Value> values) {
  if (std::ranges::all_of(values, graph::is_integer)) return values;
  for (Value& value : values) value = cast(value, DType::Float32);
  return values;
}

Value round_down(Value x) {
  constexpr double kAllWhole = 0x1p23;
  const Value cut = cast(cast(x, DType::Int32), DType::Float32);
  const Value truncated = select(greater(kAllWhole, abs(x)), cut, stop_gradient(x));
  return truncated - greater(truncated, x);
}

Value drop_elements(Value x, Value draws, graph::Operand rate) {
  const Value kept = greater_equal(draws, rate);
  return select(kept, rate.value ? x / (1 - rate.value) : x * (1 / (1 - rate.number)), 0.0);
}

Value band(Value queries, Value keys, double least, double most, int axis) {
  const auto places = [&](Value steps, int place) {
    Shape shape = {1, 1, 1};
    shape[place] = steps.shape()[axis];
    if (shape[place] == kUnknown) {
      return reshape(stand_in(graph::Intent::Places, {steps}, {kUnknown}, {axis}), shape);
    }
    Tensor counted(DType::Float32, shape);
    std::iota(counted.values<float>().begin(), counted.values<float>().end(), 0.F);
    return steps.graph().constant(counted);
  };
  const Value gap = places(queries, 1) - places(keys, 2);
  return greater_equal(gap, least) * greater_equal(most, gap);
}

Value softmax_over(Value x, const graph::Axes& axes, bool logarithm) {
  const graph::Axes order = with_last(axes, x.rank());
  x = transpose(x, order);
  const auto count = static_cast<int>(axes.size());
  const Value rows = merge_axes(x, x.rank() - count, count);
  const Value shares = logarithm ? log_softmax(rows) : softmax(rows);
  return transpose(split_axis(shares, x, x.rank() - count, count), graph::inverse(order));
}

Value masked_softmax(Value x, Value allowed, const graph::Axes& axes, bool zeroes) {
  constexpr double kFarBelow = -1e9;
  const Value shares = softmax_over(select(allowed, x, kFarBelow), axes);
  return zeroes ? select(allowed, shares, 0) : shares;
}

Value unit_length(Value x, const graph::Axes& axes, double epsilon) {
  return x * (1 / sqrt(maximum(sum(square(x), axes, graph::Keep::Dims), epsilon * epsilon)));
}

Value truth(Value x) {
  x = cast(x, DType::Float32);
  const bool is_already = x.op() == graph::Op::Sub && graph::constant_of(x.input(0)) == 1.F &&
                          x.input(1).op() == graph::Op::Equal;
  return is_already ? x : 1 - equal(x, 0);
}

Value mask_for(Value mask, Value x) {
  Shape shape = mask.shape();
  if (mask.rank() > x.rank()) {
    reject("a mask of shape {} does not fit a value of shape {}", to_string(shape),
           to_string(x.shape()));
  }
  shape.resize(x.rank(), 1);
  return reshape(mask, shape);
}

void reject_mixing(std::string_view how) {
  reject("{} would mix the rows of a batch, which is not supported", how);
}

}  // namespace tahr::nn
