#include "graph/rewrites/fusing_rules.h"

#include <algorithm>
#include <optional>

#include "graph/fused/fused_ops.h"
#include "graph/lengths.h"
#include "graph/ops.h"
#include "graph/rewrites/patterns.h"

// Equal nodes are shared, so a formula is recognized by writing it again and comparing the Values.

namespace tahr::graph {
namespace {

Value mean_of_run(Value x) { return mean(x, {-1}, Keep::Dims); }

// `x` over `root`, where that is the root of x's mean square plus a constant.
Value normalized(Value x, Value root) {
  if (root.op() != Op::Sqrt || root.input(0).op() != Op::Add) return {};
  const Value spread = root.input(0).input(0);
  const std::optional<float> epsilon = constant_of(root.input(0).input(1));
  if (!epsilon || spread.op() != Op::Div || x.rank() < 2 || x.shape().back() < 2 || is_integer(x) ||
      spread != mean_of_run(square(x)) || root.shape() != spread.shape()) {
    return {};
  }
  const bool centred =
      x.op() == Op::Sub && x.input(0).shape() == x.shape() && x.input(1) == mean_of_run(x.input(0));
  return normalize(centred ? x.input(0) : x, {*epsilon, centred});
}

// The operands of logits that a product makes for each token.
struct Head {
  Value x;
  Value w;
  Value bias;
  bool transposed = false;
};

// The matrix that `w` is the transpose of, perhaps by way of more axes of length 1. Else empty.
Value before_transposition(Value w) {
  const Value moved = w.op() == Op::Reshape ? w.input(0) : w;
  if (moved.op() != Op::Transpose) return {};
  Axes order = moved.node().get<Axes>();
  std::erase_if(order, [&](int axis) { return moved.input(0).shape()[axis] == 1; });
  const bool swaps =
      order.size() == 2 && order[0] > order[1] && moved.input(0).shape()[order[0]] == w.shape()[0];
  return swaps ? reshape(moved.input(0), {w.shape()[1], w.shape()[0]}) : Value();
}

std::optional<Head> head_of(Value logits) {
  constexpr int64_t kManyClasses = 64;
  if (!logits.batched() || logits.rank() != 3 || logits.shape()[2] < kManyClasses) return {};
  const bool biased = logits.op() == Op::Add && logits.input(0).shape() == logits.shape() &&
                      logits.input(1).shape() == Shape{logits.shape()[2]};
  const Value product = biased ? logits.input(0) : logits;
  if (product.op() != Op::MatMul) return {};
  const Value w = product.input(1);
  const Value table = before_transposition(w);
  const bool transposed = static_cast<bool>(table);
  return Head{product.input(0), transposed ? table : w, biased ? logits.input(1) : Value(),
              transposed};
}

// An accuracy gets the top classes from the loss, which has had the logits.
Value top_class_from_loss(Value scores) {
  const std::optional<Head> head = head_of(scores.op() == Op::Softmax ? scores.input(0) : scores);
  if (!head) return {};
  for (const Node& node : scores.graph().nodes()) {
    if (node.op != Op::SoftmaxCrossEntropy || node.inputs[0] != head->x) continue;
    const auto [transposed, biased] = node.get<Classifying>();
    if (node.inputs[2] == head->w && transposed == head->transposed &&
        (biased ? node.inputs[3] : Value()) == head->bias) {
      return node.output(1);
    }
  }
  return {};
}

// base + scale * (down times up), where all but `up` have the weights' leading axes.
struct LowRank {
  Value base;
  Value down;
  Value up;
  Value scale;  // May be empty.
};

std::optional<LowRank> low_rank_of(Value w) {
  if (w.op() == Op::Transpose && w.node().get<Axes>().back() == w.rank() - 1) {
    std::optional<LowRank> parts = low_rank_of(w.input(0));
    if (!parts) return {};
    for (Value* part : {&parts->base, &parts->down}) *part = transpose(*part, w.node().get<Axes>());
    return parts;
  }
  if (w.op() != Op::Add || w.input(0).shape() != w.shape()) return {};
  Value change = w.input(1);
  Value scale;
  if (change.op() == Op::Mul) {
    const int place = change.input(0).rank() == 0 ? 0 : 1;
    if (change.input(place).rank() != 0) return {};
    scale = change.input(place);
    change = change.input(1 - place);
  }
  if (change.op() != Op::MatMul || change.shape() != w.shape()) return {};
  return LowRank{w.input(0), change.input(0), change.input(1), scale};
}

}  // namespace

Value fuse_normalization(Value value, Rewriter& /*rewriter*/) {
  if (!value.batched()) return {};
  if (value.op() == Op::Div) return normalized(value.input(0), value.input(1));
  for (int place = 0; value.op() == Op::Mul && place < 2; ++place) {
    const Value factor = value.input(place);
    if (factor.op() != Op::Div || constant_of(factor.input(0)) != 1.F ||
        value.input(1 - place).shape() != value.shape()) {
      continue;
    }
    if (const Value y = normalized(value.input(1 - place), factor.input(1))) return y;
  }
  return {};
}

Value fuse_gelu(Value value, Rewriter& /*rewriter*/) {
  if (value.op() != Op::Mul || !value.batched() || value.input(0).op() != Op::Mul ||
      value.input(1).op() != Op::Add) {
    return {};
  }
  const Value x = value.input(0).input(0);
  const Op step = value.input(1).input(0).op();
  if (step != Op::Erf && step != Op::Tanh) return {};
  return value == plain_gelu(x, step == Op::Tanh) ? gelu(x, step == Op::Tanh) : Value();
}

Value fuse_cross_entropy(Value value, Rewriter& rewriter) {
  if (value.op() == Op::ArgMax) return top_class_from_loss(value.input(0));
  if (value.op() != Op::Sum || value.node().get<Axes>() != Axes{2}) return {};
  const Value terms = value.input(0);
  if (terms.op() != Op::Mul || terms.input(0).op() != Op::OneHot) return {};
  const Value logs = terms.input(1);
  if (logs.op() != Op::LogSoftmax || logs.shape() != terms.input(0).shape() ||
      rewriter.is_shared(logs)) {
    return {};
  }
  const std::optional<Head> head = head_of(logs.input(0));
  if (!head) return {};
  const Value labels = terms.input(0).input(0);
  const Classified classified =
      softmax_cross_entropy(head->x, labels, head->w, head->bias, head->transposed);
  return reshape(-classified.losses, value.shape());
}

// LoRA's x(W + AB) as xW + (xA)B, so that no gradient is as large as W.
Value split_low_rank(Value value, Rewriter& /*rewriter*/) {
  if ((value.op() != Op::MatMul && value.op() != Op::Gather) || !value.batched()) return {};
  const bool looks_up = value.op() == Op::Gather;
  const Value x = value.input(looks_up ? 1 : 0);
  const Value w = value.input(looks_up ? 0 : 1);
  const std::optional<LowRank> parts = low_rank_of(w.op() == Op::Reshape ? w.input(0) : w);
  if (!parts || !is_known(x.shape())) return {};
  const int64_t rank = parts->up.shape()[0];
  const int64_t width = parts->up.shape()[1];
  const int64_t heads = w.shape()[1] / width;
  const int64_t work = heads * rank * (w.shape()[0] + width);
  if (w.shape()[1] % width != 0 || 2 * work > w.type().size()) return {};

  const auto apply = [&](Value matrix) {
    matrix = reshape(matrix, {w.shape()[0], kUnknown});
    return looks_up ? gather(matrix, x) : matmul(x, matrix);
  };
  Shape by_head = value.shape();
  by_head.back() = heads;
  by_head.push_back(rank);
  const Value up = parts->scale ? parts->up * parts->scale : parts->up;
  const Value change = matmul(reshape(apply(parts->down), by_head), up);
  return apply(parts->base) + reshape(change, value.shape());
}

}  // namespace tahr::graph
