#include "graph/rewrites/rewrite_rules.h"

#include <algorithm>
#include <array>
#include <utility>

#include "graph/image_ops.h"
#include "graph/lengths.h"
#include "graph/ops.h"
#include "graph/rewrites/fusing_rules.h"
#include "graph/rewrites/patterns.h"

namespace tahr::graph {
namespace {

// `like`'s op on other inputs.
Value redo(Value like, std::vector<Value> inputs) {
  const Node& node = like.node();
  return node.graph->add(node.op, std::move(inputs), node.attributes).output();
}

bool is_transposed_batch(Value value) { return value.op() == Op::Transpose && value.batched(); }

// A stretch of memory that a view walks through.
struct Run {
  int64_t length;
  int64_t stride;
};

// The runs of a view after a transposition. Empty if an axis cuts across the runs.
std::vector<Run> transposed_runs(std::vector<Run> runs, Value transposed) {
  std::vector<std::vector<Run>> by_axis;
  auto run = runs.begin();
  for (int64_t left : transposed.input(0).type().with_rows(1)) {
    for (by_axis.emplace_back(); left > 1;) {
      const int64_t taken = std::min(left, run->length);
      if (left % taken != 0 || run->length % taken != 0) return {};
      left /= taken;
      run->length /= taken;
      by_axis.back().push_back({taken, run->stride * run->length});
      if (run->length == 1) ++run;
    }
  }
  std::vector<Run> joined;
  for (const int axis : transposed.node().get<Axes>()) {
    for (const Run& next : by_axis[axis]) {
      if (joined.empty() || joined.back().stride != next.length * next.stride) {
        joined.push_back(next);
      } else {
        joined.back() = {joined.back().length * next.length, next.stride};
      }
    }
  }
  return joined;
}

// The value that `value` is a mere reshape of, if transpositions with reshapes between them cancel.
Value before_cancelling_moves(Value value) {
  std::vector<Value> transposes;
  for (Value x = value; x.op() == Op::Transpose || x.op() == Op::Reshape; x = x.input(0)) {
    if (!is_known(x.input(0).shape())) return {};
    if (x.op() != Op::Transpose) continue;
    transposes.insert(transposes.begin(), x);
    std::vector<Run> runs = {{x.type().size(), 1}};
    for (const Value later : transposes) {
      if (!runs.empty()) runs = transposed_runs(runs, later);
    }
    if (runs.size() == 1 && transposes.size() > 1) return x.input(0);
  }
  return {};
}

// Makes channels_first layers share the channels-last layout that they compute in.
Value merge_transposes(Value value, Rewriter& rewriter) {
  if (value.op() != Op::Transpose) return {};
  const Value x = value.input(0);
  Axes permutation = value.node().get<Axes>();
  if (x.op() == Op::Transpose) {
    for (int& axis : permutation) axis = x.node().get<Axes>()[axis];
    const Value merged = transpose(x.input(0), permutation);
    if (rewriter.is_shared(x)) rewriter.mark_shared(x.input(0));
    return merged == x.input(0) ? merged : rewriter.improve(merged);
  }
  const Value source = before_cancelling_moves(value);
  if (!source) return {};
  rewriter.mark_shared(source);
  return reshape(source, value.shape());
}

// Moves a transposition after the ops that do not mind it, to where it meets its inverse.
Value sink_transposes(Value value, Rewriter& rewriter) {
  if (!is_elementwise(value.op()) && value.op() != Op::Concat) return {};
  std::vector<Value> inputs = value.node().inputs;
  const auto found = std::ranges::find_if(inputs, is_transposed_batch);
  if (found == inputs.end()) return {};
  const Axes permutation = found->node().get<Axes>();
  for (Value& input : inputs) {
    if (input.rank() == 0) continue;
    Shape shape = input.shape();
    shape.insert(shape.begin(), value.rank() - input.rank(), 1);
    input = rewriter.improve(transpose(reshape(input, shape), inverse(permutation)));
  }
  const Value inner = value.op() == Op::Concat
                          ? concat(inputs, permutation[value.node().get<int64_t>()])
                          : redo(value, inputs);
  // An input in another layout is now transposed itself, and sinking that would undo this.
  const bool mixed = std::ranges::any_of(inputs, is_transposed_batch);
  return rewriter.improve(transpose(mixed ? inner : rewriter.improve(inner), permutation));
}

// A Pad before a convolution is dropped, and the convolution supplies those zeros itself.
Value fold_padding(Value value, Rewriter& rewriter) {
  if (value.op() != Op::Conv || value.input(0).op() != Op::Pad) return {};
  const Value padded = value.input(0);
  const Range& range = padded.node().get<Range>();
  const int axes = window_axes(padded.shape());
  const int axis = range.axis - (padded.rank() - 1 - axes);
  Window window = value.node().get<Window>();
  if (axis < 0 || axis >= axes || window.padding != Padding::Valid) return {};
  window.before[axis] += range.begin;
  window.after[axis] += padded.shape()[range.axis] - range.end;
  if (std::max(window.before[axis], window.after[axis]) >= window.reach(axis)) return {};
  return rewriter.improve(conv(padded.input(0), value.input(1), window));
}

// A 1x1 convolution with large weights becomes a product, which a back end has better ways to cut.
Value pointwise_as_product(Value value, Rewriter& rewriter) {
  if (value.op() != Op::Conv) return {};
  constexpr int64_t kLargeFilter = 64 << 10;
  const Window& window = value.node().get<Window>();
  const Value filter = value.input(1);
  const Shape matrix = {value.input(0).shape().back(), value.shape().back()};
  if (window.size != Window().size || window.strides != Window().strides ||
      filter.type().size() != element_count(matrix) || filter.type().size() < kLargeFilter) {
    return {};
  }
  return rewriter.improve(matmul(value.input(0), reshape(filter, matrix)));
}

bool is_bias(Value value) {
  return value.op() == Op::Add && value.input(0).shape() == value.shape() &&
         is_per_channel(value.input(1));
}

// The maximum over all of a convolution's outputs is a pool, whose gradient is very sparse. Only
// equal patches tie there, so it does not matter that one of them takes the share of all.
Value maximum_as_pool(Value value, Rewriter& rewriter) {
  if (value.op() != Op::Max) return {};
  const Value x = value.input(0);
  Value source = x.op() == Op::Relu ? x.input(0) : x;
  if (is_bias(source)) source = source.input(0);
  if (source.op() != Op::Conv || !is_known(x.shape())) return {};
  const int axes = window_axes(x.shape());
  Window window;
  Shape pooled = x.shape();
  for (int axis = 0; axis < axes; ++axis) {
    window.size[axis] = window.strides[axis] = std::exchange(pooled[x.rank() - 1 - axes + axis], 1);
  }
  return pooled == value.shape() ? rewriter.improve(max_pool(x, window)) : Value();
}

// Max-pooling commutes with ReLU and with a bias. They then see fewer values, and the pool's
// sparse gradient arrives straight at the convolution.
Value pool_first(Value value, Rewriter& rewriter) {
  if (value.op() != Op::MaxPool || value.output() != 0) return {};
  const Value x = value.input(0);
  if (rewriter.is_shared(x) || (x.op() != Op::Relu && !is_bias(x))) return {};
  std::vector<Value> inputs = x.node().inputs;
  inputs[0] = rewriter.improve(redo(value, {inputs[0]}));
  return rewriter.improve(redo(x, inputs));
}

// Dropout commutes with ReLU. With the ReLU last, its output tells the gradient of both.
Value relu_last(Value value, Rewriter& rewriter) {
  if (!is_mask(value)) return {};
  const Value scaled = value.input(1);
  if (scaled.op() != Op::Mul || constant_of(scaled.input(1)).value_or(0) <= 0) return {};
  const Value x = scaled.input(0);
  if (x.op() != Op::Relu || rewriter.is_shared(x) || rewriter.is_shared(scaled)) return {};
  return relu(select(value.input(0), x.input(0) * scaled.input(1), 0));
}

// A linear map of a table's rows is a look-up in the mapped table.
Value fold_embedding(Value value, Rewriter& rewriter) {
  const bool adds_bias = is_bias(value) && !rewriter.is_shared(value.input(0));
  if ((value.op() != Op::MatMul && !adds_bias) || value.input(0).op() != Op::Gather) return {};
  const Value table = value.input(0).input(0);
  const Value indices = value.input(0).input(1);
  if (!is_known(indices.shape()) || value.input(1).rank() > 2 ||
      table.shape()[0] > rewriter.rows() * indices.type().size()) {
    return {};
  }
  return gather(redo(value, {table, value.input(1)}), indices);
}

// A fixed scale and shift of each channel, which BatchNormalization is at inference, go into the
// weights and bias of the convolution or product before them.
Value fold_normalization(Value value, Rewriter& rewriter) {
  if (value.op() != Op::Add && value.op() != Op::Sub && value.op() != Op::Mul) return {};
  const auto is_fixed = [&](Value operand) {
    return operand.rank() > 0 && is_per_channel(operand) &&
           operand.shape().back() == value.shape().back() && rewriter.is_static(operand);
  };
  const auto flat = [](Value operand) { return reshape(operand, {operand.shape().back()}); };
  const Value x = value.input(0);
  if (!x.batched() || x.shape() != value.shape() || rewriter.is_shared(x) ||
      !is_fixed(value.input(1))) {
    return {};
  }
  const bool has_bias =
      x.op() == Op::Add && x.input(0).shape() == x.shape() && is_fixed(x.input(1));
  const Value linear = has_bias ? x.input(0) : x;
  if ((linear.op() != Op::Conv && linear.op() != Op::MatMul) || rewriter.is_shared(linear)) {
    return {};
  }
  const Value operand = flat(value.input(1));
  if (value.op() == Op::Mul) {
    const Value scaled = redo(linear, {linear.input(0), linear.input(1) * operand});
    return has_bias ? scaled + flat(x.input(1)) * operand : scaled;
  }
  if (has_bias) return linear + redo(value, {flat(x.input(1)), operand});
  return value.op() == Op::Sub ? linear + -operand : Value();
}

}  // namespace

std::span<const RewriteRule> rewrite_rules() {
  static constexpr std::array<RewriteRule, 14> kRules = {{
      {"attention", fuse_attention, RewriteRule::kFirst},
      {"normalize", fuse_normalization, RewriteRule::kFirst},
      {"gelu", fuse_gelu, RewriteRule::kFirst},
      {"cross-entropy", fuse_cross_entropy, RewriteRule::kFirst},
      {"low-rank", split_low_rank, RewriteRule::kFirst},
      {"merge-transposes", merge_transposes, RewriteRule::kFirst | RewriteRule::kSecond},
      {"sink-transposes", sink_transposes},
      {"fold-padding", fold_padding},
      {"pointwise-as-product", pointwise_as_product},
      {"maximum-as-pool", maximum_as_pool},
      {"pool-first", pool_first},
      {"relu-last", relu_last},
      {"fold-embedding", fold_embedding},
      {"fold-normalization", fold_normalization},
  }};
  return kRules;
}

}  // namespace tahr::graph
