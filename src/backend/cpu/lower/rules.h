#pragma once

#include <optional>

#include "backend/cpu/lower/fusion.h"
#include "backend/cpu/lower/lowering.h"

// How each op that is not elementwise becomes kernel calls.

namespace tahr::backend::cpu {

/// A convolution or product, with the bias and ReLU after it that its kernel applies on the way.
struct Affine {
  const Node* linear = nullptr;
  Value bias;  ///< May be empty.
  bool relu = false;
  Value result;

  std::string suffix() const {
    return std::string(bias ? " + bias" : "") + (relu ? " + ReLU" : "");
  }
};

/// A kernel call that broadcasts `value` to `type`, into `to`.
void lower_broadcast(Lowering& lowering, Value value, const graph::Type& type, BufferId to);
void lower_move(Lowering& lowering, const Node& node);

void lower_reduction(Lowering& lowering, const Node& node);
void lower_all_reduce(Lowering& lowering, const Node& node);
void lower_moments(Lowering& lowering, const Node& node);
void lower_softmax(Lowering& lowering, const Node& node);
void lower_argmax(Lowering& lowering, const Node& node);
void lower_top_k(Lowering& lowering, const Node& node);

/// Whether `node` is elementwise or a reduction, and works on Int32. Chains hold only floats.
bool is_integer_arithmetic(const Node& node);
void lower_integer_elementwise(Lowering& lowering, const Node& node);

/// As reduce() of kernels/reduce.h, for Op::Sum or Op::Max.
void reduce_integers(Op op, const int32_t* x, int64_t outer, int64_t length, int64_t inner,
                     int32_t* y);

void lower_cast(Lowering& lowering, const Node& node);
void lower_one_hot(Lowering& lowering, const Node& node);
void lower_gather(Lowering& lowering, const Node& node);
void lower_scatter(Lowering& lowering, const Node& node);
void lower_take_along(Lowering& lowering, const Node& node);  ///< Also for its gradient.

/// Lanes of RowSums, and the kernel call that adds them up into the ScatterAdd's result, with
/// `first_row`, if there is one, added to row 0.
BufferId row_sums_for(Lowering& lowering, const Node& scatter, BufferId first_row = kNone);

void lower_matmul(Lowering& lowering, const Affine& affine);
void lower_weight_gradient(Lowering& lowering, const Node& node);

/// A kernel call that packs the transpose of `matrix`, as a product's right factor.
BufferId pack_transposed(Lowering& lowering, Value matrix);

/// For a BatchMatMul, or the Transpose of one that is_transposed_by_product().
void lower_batch_matmul(Lowering& lowering, const Node& last);
bool is_transposed_by_product(const Lowering& lowering, const Node& transpose);

/// The way to compute a large MatMulWeightGrad block by block, inside the chain that reads it.
std::optional<Producer> weight_gradient_producer(Lowering& lowering, const Node& node);

void lower_conv(Lowering& lowering, const Affine& affine);
void lower_conv_gradients(Lowering& lowering, const Node& node);
void lower_max_pool(Lowering& lowering, const Node& node);
void lower_max_pool_gradient(Lowering& lowering, const Node& node);

/// For the ops of these names, and their gradients.
void lower_resize(Lowering& lowering, const Node& node);
void lower_warp(Lowering& lowering, const Node& node);

void lower_scan(Lowering& lowering, const Node& node);

/// For Recurrent and RecurrentGrad.
void lower_recurrent(Lowering& lowering, const Node& node);

/// Whether `node` reads a RecurrentGrad whose kernel does the node's work too.
bool is_part_of_recurrent(const Lowering& lowering, const Node& node);

}  // namespace tahr::backend::cpu
