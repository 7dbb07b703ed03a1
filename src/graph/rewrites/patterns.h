#pragma once

#include <optional>

#include "graph/graph.h"

// Small structures that gradients, rewrites and back ends all look for.

namespace tahr::graph {

inline bool is_integer(Value value) { return value.type().dtype == DType::Int32; }

constexpr bool is_comparison(Op op) {
  return op == Op::Greater || op == Op::GreaterEqual || op == Op::Equal;
}

/// The number, if `value` is a float32 constant of one element.
inline std::optional<float> constant_of(Value value) {
  if (value.op() != Op::Constant || value.type().dtype != DType::Float32) return {};
  const Tensor& tensor = value.node().get<ConstantData>().tensor;
  return tensor.size() == 1 ? std::optional(tensor.values<float>()[0]) : std::nullopt;
}

/// select(condition, x, 0)
inline bool is_mask(Value value) {
  return value.op() == Op::Select && constant_of(value.input(2)) == 0.0F;
}

/// Whether the value is no batch, and varies along no axis but the last.
inline bool is_per_channel(Value value) {
  for (int axis = 0; axis + 1 < value.rank(); ++axis) {
    if (value.shape()[axis] != 1) return false;
  }
  return !value.batched();
}

inline Axes inverse(const Axes& permutation) {
  Axes result(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i) result[permutation[i]] = static_cast<int>(i);
  return result;
}

}  // namespace tahr::graph
