#pragma once

#include <string_view>
#include <vector>

#include "graph/ops.h"
#include "graph/stand_ins.h"

// NumPy's functions that the graph has no op for, written with those that it has. Axes are not
// negative, and are not the batch's. Lengths may be unknown while a model is wired or exported.

namespace tahr::nn {

/// The product of the lengths; kUnknown if any is unknown.
int64_t product_of(const Shape& lengths);

graph::Value expand_dims(graph::Value x, int axis);
graph::Value drop_axis(graph::Value x, int axis);  ///< The axis must have length 1.

/// `count` elements of an axis, `step` apart from `first` on. `step` may be negative.
graph::Value strided_slice(graph::Value x, int axis, int64_t first, int64_t count, int64_t step);

/// The elements at fixed places of an axis. A negative place counts from the end.
graph::Value pick(graph::Value x, int axis, std::vector<int64_t> places);

/// As NumPy's take_along_axis: the other axes broadcast. An index out of range is clamped.
graph::Value take_along_axis(graph::Value x, graph::Value indices, int axis);

/// The values in one type: unchanged if all are Int32, and else all as float32.
std::vector<graph::Value> promoted(std::vector<graph::Value> values);

graph::Value round_down(graph::Value x);  ///< Of floats.

/// Dropout: zero where `draws`, from [0, 1), are under `rate`, and the rest scaled to make up.
graph::Value drop_elements(graph::Value x, graph::Value draws, graph::Operand rate);

/// [1, queries, keys]: 1 where a query is from `least` to `most` steps after the key. Both have
/// their steps on `axis`.
graph::Value band(graph::Value queries, graph::Value keys, double least, double most, int axis = 1);

/// Softmax, or its logarithm, over any axes.
graph::Value softmax_over(graph::Value x, const graph::Axes& axes, bool logarithm = false);

/// A softmax that leaves out the elements where `allowed`, which broadcasts to x, is 0. If that is
/// all of them, the result is zeros if `zeroes`, and else equal shares.
graph::Value masked_softmax(graph::Value x, graph::Value allowed, const graph::Axes& axes,
                            bool zeroes);

/// Scales x to length 1 along `axes`, or to less where its length is under `epsilon`.
graph::Value unit_length(graph::Value x, const graph::Axes& axes, double epsilon = 1e-7);

/// Float32 1 where x is not 0.
graph::Value truth(graph::Value x);

/// `mask` with axes of length 1 added at its end, so that it broadcasts to x.
graph::Value mask_for(graph::Value mask, graph::Value x);

/// A tensor whose axes have labels. Equal labels meet in a product.
struct Labelled {
  graph::Value value;
  std::vector<int> labels;
};

/// The product of `factors`, summed over the labels that `result` lacks. Axes of length 1
/// broadcast. All have one type. Throws InputError if the lengths differ otherwise, or if rows
/// would mix.
graph::Value contract(const std::vector<Labelled>& factors, const std::vector<int>& result);

graph::Value einsum(std::string_view subscripts, const std::vector<graph::Value>& operands);

/// Throws InputError for an op that would mix rows. `how` is such as "a sum over axis 0".
[[noreturn]] void reject_mixing(std::string_view how);

}  // namespace tahr::nn
