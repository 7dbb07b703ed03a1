#pragma once

#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace tahr::graph {

/// The types of a node's outputs. Throws InputError if its inputs do not fit.
using ShapeRule = std::vector<Type>(const Node& node, const Type& stated);

/// The gradient of input `position`, from those of the outputs, some of which may be empty.
/// An empty result stands for zero.
using GradientRule = Value(const Node& node, const std::vector<Value>& given, int position);

/// The node's outputs in other ops, computed from `inputs`, which have the types of its own.
using Decomposition = std::vector<Value>(const Node& node, const std::vector<Value>& inputs);

struct OpRecord {
  Op op;
  std::string_view name;
  ShapeRule* shape;
  GradientRule* gradient;              ///< Null if it has none.
  Decomposition* decompose = nullptr;  ///< Set for the fused ops.
};

const OpRecord& record_of(Op op);

namespace shape_rules {
ShapeRule stated, elementwise, arithmetic, quotient, comparison, select, same, cast, reshape,
    broadcast, transpose, concat, slice, pad, reverse, reduce, moments, all_reduce, argmax, top_k,
    softmax, one_hot, gather, take_along, random_uniform, matmul, matmul_input_grad,
    matmul_weight_grad, conv, max_pool, resize, warp, batch_matmul, recurrent, recurrent_grad;
ShapeRule attention, attention_grad, normalize, cross_entropy, cross_entropy_grad, scan;
}  // namespace shape_rules

namespace decompositions {
Decomposition attention, attention_grad, normalize, normalize_grad, gelu, gelu_grad, cross_entropy,
    cross_entropy_grad;
}  // namespace decompositions

namespace gradient_rules {
GradientRule of_decomposition, attention, normalize, gelu, cross_entropy;
GradientRule scatter_add, take_along_grad, matmul_input_grad, matmul_weight_grad, conv_filter_grad,
    max_pool_grad, resize_grad, warp_grad;
GradientRule zero, neg, abs, exp, log, log1p, sqrt, tanh, sigmoid, relu, relu6, erf, sin, cos, atan,
    add, sub, mul, div, pow, extremum, select, reshape, transpose, concat, slice, pad, reverse, sum,
    max, moments, all_reduce, softmax, log_softmax, gather, take_along, matmul, conv,
    conv_input_grad, max_pool, resize, warp, batch_matmul, recurrent;
}  // namespace gradient_rules

}  // namespace tahr::graph
