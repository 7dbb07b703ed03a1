// A language model's head with its loss. A few hundred tokens at a time go through three rounds,
// in the first two of which each task has a part of the classes.

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "backend/cpu/kernels/gemm.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/reduce.h"
#include "backend/cpu/tokens/rules.h"
#include "backend/cpu/tokens/tokenwise.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kRounds = 3;
constexpr int64_t kBlock = 256;  // Classes whose logits lie together.
constexpr int64_t kSoftmaxFloats = sizeof(RunningSoftmax) / sizeof(float);

enum Input { kX, kLabels, kWeights, kBias, kGiven };
enum Output { kLosses, kTop, kXSlopes, kWeightSlopes, kBiasSlopes, kWork };

struct Layout {
  int64_t depth = 0;
  int64_t classes = 0;
  bool transposed = false;
  bool has_slopes = false;
  bool bfloat16 = false;
  int64_t most_tokens = 0;  // In a chunk.
  int64_t parts = 0;

  int64_t blocks() const { return ceil_div(classes, kBlock); }

  // The arrays of the kernel call's working memory, each with a fixed number of floats for a token.
  enum Array { kSoftmaxes, kLabelLogits, kOffsets, kPartialSlopes, kPowers, kEnd };

  int64_t offset_of(Array array) const {
    const int64_t sizes[] = {parts * kSoftmaxFloats, 1, blocks(), has_slopes ? parts * depth : 0,
                             (has_slopes ? blocks() : parts) * kBlock};
    int64_t offset = 0;
    for (int i = 0; i < array; ++i) offset += sizes[i] * most_tokens;
    return offset;
  }
};

// One task's work on one chunk of tokens.
class Chunk {
 public:
  Chunk(const Layout& layout, const Call& call)
      : layout_(layout),
        call_(call),
        depth_(layout.depth),
        first_(call.round / kRounds * even_share(call.rows, layout.most_tokens)),
        count_(std::min(even_share(call.rows, layout.most_tokens), call.rows - first_)) {}

  void run() const {
    if (count_ <= 0 && first_ > 0) return;
    switch (call_.round % kRounds) {
      case 0: return find_logits();
      case 1: return go_back();
      default: return finish();
    }
  }

 private:
  float* work(Layout::Array array) const { return call_.out(kWork) + layout_.offset_of(array); }

  RunningSoftmax* softmaxes_of(int64_t part) const {
    return reinterpret_cast<RunningSoftmax*>(work(Layout::kSoftmaxes)) + part * layout_.most_tokens;
  }

  float* powers_of(int64_t block) const {
    return work(Layout::kPowers) + (layout_.has_slopes ? block : call_.task) * count_ * kBlock;
  }

  int64_t first_block(int64_t part) const { return layout_.blocks() * part / layout_.parts; }
  int64_t width_of(int64_t block) const {
    return std::min(kBlock, layout_.classes - block * kBlock);
  }
  int64_t label_of(int64_t token) const { return as_ints(call_.in(kLabels))[first_ + token]; }
  bool has_class(int64_t token) const {
    return label_of(token) >= 0 && label_of(token) < layout_.classes;
  }

  MatrixView x() const { return {call_.in(kX) + first_ * depth_, depth_}; }

  // [depth, classes], from the block on.
  MatrixView weights_of(int64_t block) const {
    const float* data = call_.in(kWeights);
    return (layout_.transposed ? MatrixView{data, 1, depth_} : MatrixView{data, layout_.classes})
        .from(0, block * kBlock);
  }

  void find_logits() const {
    RunningSoftmax* softmaxes = softmaxes_of(call_.task);
    std::fill_n(softmaxes, count_, RunningSoftmax{std::numeric_limits<float>::lowest(), 0, 0});
    for (int64_t block = first_block(call_.task); block < first_block(call_.task + 1); ++block) {
      const int64_t start = block * kBlock;
      const int64_t width = width_of(block);
      float* logits = powers_of(block);
      gemm({.m = count_,
            .n = width,
            .k = depth_,
            .a = x(),
            .c = logits,
            .c_row = kBlock,
            .bias = call_.in(kBias) != nullptr ? call_.in(kBias) + start : nullptr,
            .bfloat16 = layout_.bfloat16,
            .next_b = block + 1 < layout_.blocks() ? weights_of(block + 1).data : nullptr},
           weights_of(block), call_.scratch);
      float* offsets = work(Layout::kOffsets) + block * count_;
      for (int64_t token = 0; token < count_; ++token, logits += kBlock) {
        const int64_t own = label_of(token) - start;
        if (own >= 0 && own < width) work(Layout::kLabelLogits)[token] = logits[own];
        add_to_softmax(logits, width, start, softmaxes[token]);
        offsets[token] = softmaxes[token].top;
      }
    }
  }

  RunningSoftmax whole_softmax(int64_t token) const {
    RunningSoftmax whole = softmaxes_of(0)[token];
    for (int64_t part = 1; part < layout_.parts; ++part) {
      RunningSoftmax other = softmaxes_of(part)[token];
      if (other.top > whole.top) std::swap(whole, other);
      whole.total += other.total * std::exp(other.top - whole.top);
    }
    return whole;
  }

  void go_back() const {
    if (!layout_.has_slopes) return;
    float* tops = call_.scratch + kGemmScratch;
    float* factors = tops + count_;
    const float* given = call_.in(kGiven) + first_;
    for (int64_t token = 0; token < count_; ++token) {
      const RunningSoftmax whole = whole_softmax(token);
      tops[token] = whole.top;
      factors[token] = has_class(token) ? given[token] / whole.total : 0;
    }
    for (int64_t block = first_block(call_.task); block < first_block(call_.task + 1); ++block) {
      const int64_t width = width_of(block);
      const float* offsets = work(Layout::kOffsets) + block * count_;
      float* slopes = powers_of(block);
      for (int64_t token = 0; token < count_; ++token, slopes += kBlock) {
        scale(slopes, width, factors[token] * std::exp(offsets[token] - tops[token]));
        const int64_t own = label_of(token) - block * kBlock;
        if (own >= 0 && own < width) slopes[own] -= given[token];
      }
      pass_on(block, {powers_of(block), kBlock});
    }
  }

  // Adds the gradients that follow from the gradient of a block's logits.
  void pass_on(int64_t block, MatrixView slopes) const {
    const int64_t start = block * kBlock;
    const int64_t width = width_of(block);
    if (call_.out(kXSlopes) != nullptr) {
      gemm({.m = count_,
            .n = depth_,
            .k = width,
            .a = slopes,
            .c = work(Layout::kPartialSlopes) + call_.task * count_ * depth_,
            .c_row = depth_,
            .accumulate = block > first_block(call_.task),
            .bfloat16 = layout_.bfloat16,
            .next_b = block + 1 < layout_.blocks() ? weights_of(block + 1).data : nullptr},
           weights_of(block).transposed(), call_.scratch);
    }
    if (float* sums = call_.out(kWeightSlopes)) {
      const bool by_class = layout_.transposed;
      gemm({.m = by_class ? width : depth_,
            .n = by_class ? depth_ : width,
            .k = count_,
            .a = (by_class ? slopes : x()).transposed(),
            .c = sums + (by_class ? start * depth_ : start),
            .c_row = by_class ? depth_ : layout_.classes,
            .accumulate = first_ > 0,
            .bfloat16 = layout_.bfloat16},
           by_class ? x() : slopes, call_.scratch);
    }
    if (float* sums = call_.out(kBiasSlopes)) {
      if (first_ == 0) std::fill_n(sums + start, width, 0.F);
      for (int64_t token = 0; token < count_; ++token) {
        accumulate(slopes.from(token, 0).data, width, sums + start);
      }
    }
  }

  void finish() const {
    const int64_t begin = count_ * call_.task / layout_.parts;
    const int64_t end = count_ * (call_.task + 1) / layout_.parts;
    for (int64_t token = begin; token < end; ++token) {
      const RunningSoftmax whole = whole_softmax(token);
      const float below_top = has_class(token) ? whole.top - work(Layout::kLabelLogits)[token] : 0;
      const float loss = below_top + std::log(whole.total) * (has_class(token) ? 1.F : 0.F);
      if (call_.out(kLosses) != nullptr) call_.out(kLosses)[first_ + token] = loss;
      if (call_.out(kTop) != nullptr) as_ints(call_.out(kTop))[first_ + token] = whole.top_class;
    }
    if (call_.out(kXSlopes) == nullptr) return;
    sum_parts(work(Layout::kPartialSlopes) + begin * depth_, layout_.parts, count_ * depth_,
              (end - begin) * depth_, call_.out(kXSlopes) + (first_ + begin) * depth_);
  }

  const Layout& layout_;
  const Call& call_;
  int64_t depth_;
  int64_t first_;
  int64_t count_;
};

}  // namespace

void lower_cross_entropy(Lowering& lowering, const Node& node) {
  constexpr int64_t kMostLogits = 12 << 20;
  const auto [transposed, biased] = node.get<graph::Classifying>();
  const Value w = node.inputs[2];
  Layout layout = {.depth = node.inputs[0].shape().back(),
                   .classes = w.shape()[transposed ? 0 : 1],
                   .transposed = transposed,
                   .has_slopes = node.op == Op::SoftmaxCrossEntropyGrad,
                   .bfloat16 = lowering.rounds(w)};
  layout.most_tokens = round_up(
      std::min(lowering.max_rows(), std::clamp<int64_t>(kMostLogits / layout.classes, 128, 384)),
      kMostLanes);
  layout.parts = static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(layout.blocks() / 4, 2, 16))));
  layout.parts = std::min(layout.parts, layout.blocks());

  KernelCall kernel_call = {
      .name = fmt::format("{} [{} x {}]", to_string(node.op), layout.depth, layout.classes),
      .inputs = {lowering.read(node.inputs[0]), lowering.read(node.inputs[1]), lowering.read(w),
                 biased ? lowering.read(node.inputs[3]) : kNone,
                 layout.has_slopes ? lowering.read(node.inputs.back()) : kNone},
      .run = [=](const Call& call) { Chunk(layout, call).run(); },
      .tasks = layout.parts,
      .rounds = kRounds * ceil_div(lowering.max_rows(), layout.most_tokens),
      .cycles = multiply_cycles(static_cast<double>(lowering.max_rows()) * w.type().size()) *
                (layout.has_slopes ? 3 : 1),
      .scratch = kGemmScratch + 2 * layout.most_tokens,
  };
  for (int i = 0; i < node.types.size(); ++i)
    kernel_call.outputs.push_back(lowering.write(node.output(i)));
  kernel_call.outputs.resize(kWork, kNone);
  kernel_call.outputs.push_back(lowering.new_whole(layout.offset_of(Layout::kEnd)));
  lowering.add(std::move(kernel_call));
}

}  // namespace tahr::backend::cpu
