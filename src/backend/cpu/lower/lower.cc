#include "backend/cpu/lower/lower.h"

#include "backend/cpu/lower/rules.h"
#include "backend/cpu/tables/table_gradients.h"
#include "backend/cpu/tokens/rules.h"
#include "core/fail.h"
#include "core/switches.h"
#include "graph/rewrites/patterns.h"

namespace tahr::backend::cpu {
namespace {

// relu(linear + bias), or either half of it, where nothing else needs the values between.
std::optional<Affine> match_affine(const Lowering& lowering, const Node& node) {
  Affine affine = {.result = node.output()};
  Value value = node.output();
  if (value.op() == Op::Relu && lowering.has_one_user(value.input(0))) {
    affine.relu = true;
    value = value.input(0);
  }
  if (value.op() == Op::Add && lowering.has_one_user(value.input(0)) && value.batched() &&
      value.input(0).shape() == value.shape() && graph::is_per_channel(value.input(1)) &&
      value.input(1).type().size() == value.shape().back()) {
    affine.bias = value.input(1);
    value = value.input(0);
  }
  if (value.op() != Op::Conv && value.op() != Op::MatMul) return {};
  if (value != affine.result && (!value.batched() || !enabled("epilogue"))) return {};
  affine.linear = &value.node();
  return affine;
}

void lower_row_count(Lowering& lowering, const Node& node) {
  lowering.add({
      .name = "count rows",
      .outputs = {lowering.write(node.output())},
      .run = [](const Call& call) { *call.out(0) = static_cast<float>(call.rows); },
  });
}

void lower_alone(Lowering& lowering, const Node& node) {
  if (is_elementwise(node.op)) return lower_integer_elementwise(lowering, node);
  switch (node.op) {
    case Op::Input:
    case Op::Variable:
    case Op::Constant: return;
    case Op::RowCount: return lower_row_count(lowering, node);
    case Op::Cast: return lower_cast(lowering, node);
    case Op::Broadcast:
      return lower_broadcast(lowering, node.inputs[0], node.types[0],
                             lowering.write(node.output()));
    case Op::Transpose:
      return is_transposed_by_product(lowering, node) ? lower_batch_matmul(lowering, node)
                                                      : lower_move(lowering, node);
    case Op::Concat:
    case Op::Slice:
    case Op::Pad:
    case Op::Reverse: return lower_move(lowering, node);
    case Op::Sum:
    case Op::Max: return lower_reduction(lowering, node);
    case Op::Moments: return lower_moments(lowering, node);
    case Op::AllReduce: return lower_all_reduce(lowering, node);
    case Op::ArgMax: return lower_argmax(lowering, node);
    case Op::TopK: return lower_top_k(lowering, node);
    case Op::Softmax:
    case Op::LogSoftmax: return lower_softmax(lowering, node);
    case Op::OneHot: return lower_one_hot(lowering, node);
    case Op::Gather: return lower_gather(lowering, node);
    case Op::ScatterAdd: return lower_scatter(lowering, node);
    case Op::TakeAlong:
    case Op::TakeAlongGrad: return lower_take_along(lowering, node);
    case Op::MatMulInputGrad: return lower_matmul(lowering, {&node, {}, false, node.output()});
    case Op::BatchMatMul: return lower_batch_matmul(lowering, node);
    case Op::MatMulWeightGrad: return lower_weight_gradient(lowering, node);
    case Op::ConvInputGrad:
    case Op::ConvFilterGrad: return lower_conv_gradients(lowering, node);
    case Op::MaxPool: return lower_max_pool(lowering, node);
    case Op::MaxPoolGrad: return lower_max_pool_gradient(lowering, node);
    case Op::Resize:
    case Op::ResizeGrad: return lower_resize(lowering, node);
    case Op::Warp:
    case Op::WarpGrad: return lower_warp(lowering, node);
    case Op::Attention:
    case Op::AttentionGrad: return lower_attention(lowering, node);
    case Op::Normalize:
    case Op::NormalizeGrad: return lower_normalize(lowering, node);
    case Op::Gelu:
    case Op::GeluGrad: return lower_gelu(lowering, node);
    case Op::SoftmaxCrossEntropy:
    case Op::SoftmaxCrossEntropyGrad: return lower_cross_entropy(lowering, node);
    case Op::ListTokens: return lower_list_tokens(lowering, node);
    case Op::MoveTokens: return lower_move_tokens(lowering, node);
    case Op::Scan: return lower_scan(lowering, node);
    case Op::Recurrent:
    case Op::RecurrentGrad: return lower_recurrent(lowering, node);
    default: fail("the CPU back end has no kernel for {}", to_string(node.op));
  }
}

void lower_node(Lowering& lowering, Fusion& fusion, const Node& node) {
  if (is_part_of_recurrent(lowering, node)) return lower_recurrent(lowering, node.inputs[0].node());
  if (node.op == Op::MatMulWeightGrad && fusion.can_produce_in_chain(node.output())) {
    if (const std::optional<Producer> producer = weight_gradient_producer(lowering, node)) {
      return fusion.produce_in_chain(node.output(), *producer);
    }
  }
  if (const std::optional<Affine> affine = match_affine(lowering, node)) {
    return affine->linear->op == Op::Conv ? lower_conv(lowering, *affine)
                                          : lower_matmul(lowering, *affine);
  }
  if (!fusion.take(node)) lower_alone(lowering, node);
}

}  // namespace

Plan lower(const graph::Graph& graph, int64_t max_rows, const Arithmetic& arithmetic) {
  Lowering lowering(graph, max_rows, arithmetic);
  Fusion fusion(lowering, graph);
  TableGradients tables(lowering, fusion);
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    bool is_needed = false;
    for (int output = 0; output < node->types.size(); ++output) {
      const Value value = node->output(output);
      is_needed |= source_of(value) == value && (lowering.is_read(value) || fusion.wants(value));
    }
    if (!is_needed || lowering.is_done(*node)) continue;
    lowering.set_position(node->id);
    if (!tables.take(*node)) lower_node(lowering, fusion, *node);
  }
  fusion.finish();
  return std::move(lowering).finish();
}

}  // namespace tahr::backend::cpu
