// A language model's head with its loss. A few hundred tokens at a time go through four rounds,
// in which a task has by turns a part of the classes and a part of the tokens.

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

constexpr int64_t kUsualBlock = 256;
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
  int64_t block = 0;  // Classes whose logits lie together.

  int64_t rounds() const { return has_slopes ? 4 : 2; }
  int64_t blocks() const { return ceil_div(classes, block); }

  // Each part has its own gradient of x to add up, so parts are narrow only for many tokens.
  void cut_classes(int64_t tokens) {
    const int64_t usual = ceil_div(classes, kUsualBlock);
    const int64_t most =
        std::max(std::clamp<int64_t>(usual / 4, 2, 16), std::min<int64_t>(tokens / 256, 64));
    parts = std::min(usual, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most))));
    // Wider blocks, if that gives all the parts as many.
    const int64_t each = (usual + parts / 2) / parts;
    block = std::max(kUsualBlock, round_up(ceil_div(classes, parts * each), 64));
    parts = std::min(parts, blocks());
  }

  // The arrays of the kernel call's working memory, each with a fixed number of floats for a token.
  enum Array { kSoftmaxes, kLabelLogits, kOffsets, kPartialSlopes, kPowers, kEnd };

  int64_t offset_of(Array array) const {
    const int64_t sizes[] = {parts * kSoftmaxFloats, 1, blocks(), has_slopes ? parts * depth : 0,
                             (has_slopes ? blocks() : parts) * block};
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
        first_(call.round / layout.rounds() * even_share(call.rows, layout.most_tokens)),
        count_(std::min(even_share(call.rows, layout.most_tokens), call.rows - first_)) {}

  void run() const {
    if (count_ <= 0 && first_ > 0) return;
    switch (call_.round % layout_.rounds()) {
      case 0: return find_logits();
      case 1: return find_losses();
      case 2: return go_back();
      default: return add_up_slopes();
    }
  }

 private:
  float* work(Layout::Array array) const { return call_.out(kWork) + layout_.offset_of(array); }

  RunningSoftmax* softmaxes_of(int64_t part) const {
    return reinterpret_cast<RunningSoftmax*>(work(Layout::kSoftmaxes)) + part * layout_.most_tokens;
  }

  float* powers_of(int64_t block) const {
    return work(Layout::kPowers) +
           (layout_.has_slopes ? block : call_.task) * count_ * layout_.block;
  }

  int64_t first_block(int64_t part) const { return layout_.blocks() * part / layout_.parts; }
  int64_t width_of(int64_t block) const {
    return std::min(layout_.block, layout_.classes - block * layout_.block);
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
        .from(0, block * layout_.block);
  }

  void find_logits() const {
    RunningSoftmax* softmaxes = softmaxes_of(call_.task);
    std::fill_n(softmaxes, count_, RunningSoftmax{std::numeric_limits<float>::lowest(), 0, 0});
    for (int64_t block = first_block(call_.task); block < first_block(call_.task + 1); ++block) {
      const int64_t start = block * layout_.block;
      const int64_t width = width_of(block);
      float* logits = powers_of(block);
      gemm({.m = count_,
            .n = width,
            .k = depth_,
            .a = x(),
            .c = logits,
            .c_row = layout_.block,
            .bias = call_.in(kBias) != nullptr ? call_.in(kBias) + start : nullptr,
            .bfloat16 = layout_.bfloat16,
            .next_b = block + 1 < layout_.blocks() ? weights_of(block + 1).data : nullptr},
           weights_of(block), call_.scratch);
      float* offsets = work(Layout::kOffsets) + block * count_;
      for (int64_t token = 0; token < count_; ++token, logits += layout_.block) {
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
    float* tops = call_.scratch + kGemmScratch;
    float* factors = tops + count_;
    const float* given = call_.in(kGiven) + first_;
    for (int64_t token = 0; token < count_; ++token) {
      const RunningSoftmax whole = softmaxes_of(0)[token];
      tops[token] = whole.top;
      factors[token] = has_class(token) ? given[token] / whole.total : 0;
    }
    for (int64_t block = first_block(call_.task); block < first_block(call_.task + 1); ++block) {
      const int64_t width = width_of(block);
      const float* offsets = work(Layout::kOffsets) + block * count_;
      float* slopes = powers_of(block);
      for (int64_t token = 0; token < count_; ++token, slopes += layout_.block) {
        scale(slopes, width, factors[token] * std::exp(offsets[token] - tops[token]));
        const int64_t own = label_of(token) - block * layout_.block;
        if (own >= 0 && own < width) slopes[own] -= given[token];
      }
      pass_on(block, {powers_of(block), layout_.block});
    }
  }

  // Adds the gradients that follow from the gradient of a block's logits.
  void pass_on(int64_t block, MatrixView slopes) const {
    const int64_t start = block * layout_.block;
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

  int64_t first_token(int64_t part) const { return count_ * part / layout_.parts; }

  // Leaves each token's whole softmax in the place of its first part's.
  void find_losses() const {
    for (int64_t token = first_token(call_.task); token < first_token(call_.task + 1); ++token) {
      const RunningSoftmax whole = softmaxes_of(0)[token] = whole_softmax(token);
      const float below_top = has_class(token) ? whole.top - work(Layout::kLabelLogits)[token] : 0;
      const float loss = below_top + std::log(whole.total) * (has_class(token) ? 1.F : 0.F);
      if (call_.out(kLosses) != nullptr) call_.out(kLosses)[first_ + token] = loss;
      if (call_.out(kTop) != nullptr) as_ints(call_.out(kTop))[first_ + token] = whole.top_class;
    }
  }

  void add_up_slopes() const {
    if (call_.out(kXSlopes) == nullptr) return;
    const int64_t begin = first_token(call_.task);
    const int64_t end = first_token(call_.task + 1);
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
  layout.cut_classes(lowering.max_rows());

  KernelCall kernel_call = {
      .name = fmt::format("{} [{} x {}]", to_string(node.op), layout.depth, layout.classes),
      .inputs = {lowering.read(node.inputs[0]), lowering.read(node.inputs[1]), lowering.read(w),
                 biased ? lowering.read(node.inputs[3]) : kNone,
                 layout.has_slopes ? lowering.read(node.inputs.back()) : kNone},
      .run = [=](const Call& call) { Chunk(layout, call).run(); },
      .tasks = layout.parts,
      .rounds = layout.rounds() * ceil_div(lowering.max_rows(), layout.most_tokens),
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
