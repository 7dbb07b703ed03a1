#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "backend/cpu/kernels/gemm.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/reduce.h"
#include "backend/cpu/lower/rules.h"
#include "core/switches.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kGoodHeight = 48;  // Rows of a product that pay for streaming its weights.

// A side of a product: fixed, or so many for each row of the batch.
struct Side {
  int64_t length = 0;
  bool per_row = false;

  int64_t at(int64_t rows) const { return per_row ? length * rows : length; }
};

Side height_of(Value x) { return {x.type().size() / x.shape().back(), x.batched()}; }

// Weights that every tile can afford to pass over. Larger ones need the whole batch at once.
bool suits_tiles(Value x, int64_t weights) {
  return x.batched() && weights <= 16384 * std::min<int64_t>(height_of(x).length, 16);
}

// A product of whole arrays, cut into tasks along all three sides.
struct Split {
  Side m;
  int64_t n = 0;
  Side k;
  MatrixView a;  // The strides only.
  MatrixView b;
  int64_t m_parts = 1;
  int64_t n_block = 0;
  int64_t k_parts = 1;
  bool sparse = enabled("sparse-product");

  // Halving the longest side adds the least memory traffic. A cut across k costs extra, for its
  // partial results, unless they have few rows.
  void cut(int64_t rows) {
    constexpr double kLeastTaskCycles = 100e3;
    const double cycles = multiply_cycles(static_cast<double>(m.at(rows)) * n * k.at(rows));
    n_block = n;
    for (int64_t count = 1; count < 64 && cycles / count > 2 * kLeastTaskCycles; count *= 2) {
      const int64_t height = m.at(rows) / m_parts;
      const int64_t depth = k.at(rows) / k_parts * 32 / std::clamp<int64_t>(height, 32, 128);
      const int64_t longest = std::max({height, n_block, depth});
      if (longest < (count < 8 ? 64 : 128) + 1) break;
      if (longest == n_block) {
        n_block = round_up(ceil_div(n_block, 2), panel_width(n));
      } else {
        (longest == height ? m_parts : k_parts) *= 2;
      }
    }
  }

  int64_t tasks() const { return m_parts * ceil_div(n, n_block) * k_parts; }

  // Neighbouring tasks share rows of the weights, as they do in the weights' update.
  int64_t k_part_of(int64_t task) const {
    return b.column == 1 ? task / m_parts / ceil_div(n, n_block) : task / m_parts % k_parts;
  }

  int64_t first_column_of(int64_t task) const {
    return n_block *
           (b.column == 1 ? task / m_parts % ceil_div(n, n_block) : task / m_parts / k_parts);
  }

  void run(const Call& call, bool relu) const {
    const int64_t height = m.at(call.rows);
    const int64_t depth = k.at(call.rows);
    const auto right_factor = [&](int64_t task) {
      return MatrixView{call.in(1), b.row, b.column}.from(depth * k_part_of(task) / k_parts,
                                                          first_column_of(task));
    };
    const int64_t m_part = call.task % m_parts;
    const int64_t k_part = k_part_of(call.task);
    const int64_t i = height * m_part / m_parts;
    const int64_t j = first_column_of(call.task);
    const int64_t p = depth * k_part / k_parts;
    const Product product = {
        .m = height * (m_part + 1) / m_parts - i,
        .n = std::min(n_block, n - j),
        .k = depth * (k_part + 1) / k_parts - p,
        .a = MatrixView{call.in(0), a.row, a.column}.from(i, p),
        .c = call.out(0) + (k_part * height + i) * n + j,
        .c_row = n,
        .bias = call.in(2) != nullptr && k_part == 0 ? call.in(2) + j : nullptr,
        .relu = relu && k_parts == 1,
        .may_skip_zeros = sparse,
        .next_b = call.task + 1 < tasks() ? right_factor(call.task + 1).data : nullptr,
    };
    gemm(product, right_factor(call.task), call.scratch);
  }
};

void add_partial_sum(Lowering& lowering, const Split& split, bool relu, BufferId from,
                     BufferId to) {
  constexpr int64_t kTaskFloats = 4096;
  const int64_t size = split.m.at(lowering.max_rows()) * split.n;
  lowering.add({
      .name = "add up partial products",
      .inputs = {from},
      .outputs = {to},
      .run =
          [=](const Call& call) {
            const int64_t stride = split.m.at(call.rows) * split.n;
            const int64_t begin = call.task * kTaskFloats;
            if (begin >= stride) return;
            const int64_t count = std::min(kTaskFloats, stride - begin);
            sum_parts(call.in(0) + begin, split.k_parts, stride, count, call.out(0) + begin);
            if (relu) rectify(call.out(0) + begin, count);
          },
      .tasks = ceil_div(size, kTaskFloats),
      .cycles = pass_cycles(size * split.k_parts),
  });
}

// `step` has the name, the inputs (A, B and a bias or kNone) and the output.
void add_whole_product(Lowering& lowering, KernelCall step, Split split, bool relu) {
  const int64_t rows = lowering.max_rows();
  split.cut(rows);
  if (split.k_parts > 1) {
    const BufferId partial = lowering.new_whole(split.k_parts * split.m.at(rows) * split.n);
    add_partial_sum(lowering, split, relu, partial, std::exchange(step.outputs[0], partial));
  }
  step.run = [=](const Call& call) { split.run(call, relu); };
  step.tasks = split.tasks();
  step.cycles = multiply_cycles(static_cast<double>(split.m.at(rows)) * split.n * split.k.at(rows));
  step.scratch = kGemmScratch;
  lowering.add(std::move(step));
}

// Packs a k by n matrix, once for all who read it.
BufferId add_packing(Lowering& lowering, Value matrix, MatrixView strides, Side k, int64_t n) {
  const int64_t size = packed_size(k.at(lowering.max_rows()), n);
  const BufferId packed = lowering.new_whole(size);
  const int64_t block = round_up(std::max<int64_t>(1, 16384 * n / size), panel_width(n));
  const int64_t width = panel_width(n);
  lowering.add({
      .name = fmt::format("pack [{} x {}]", k.at(lowering.max_rows()), n),
      .inputs = {lowering.read(matrix)},
      .outputs = {packed},
      .run =
          [=](const Call& call) {
            const int64_t j = call.task * block;
            const int64_t depth = k.at(call.rows);
            pack(MatrixView{call.in(0), strides.row, strides.column}.from(0, j), depth,
                 std::min(block, n - j), width, call.out(0) + j * depth);
          },
      .tasks = ceil_div(n, block),
      .cycles = 2 * pass_cycles(size),
  });
  return packed;
}

std::string gradient_name(const Node& node) {
  return fmt::format("MatMulWeightGrad [{} x {}]", node.types[0].shape[0], node.types[0].shape[1]);
}

}  // namespace

void lower_matmul(Lowering& lowering, const Affine& affine) {
  const Value x = affine.linear->inputs[0];
  const Value w = affine.linear->inputs[1];
  const Side m = height_of(x);
  const int64_t k = x.shape().back();
  const int64_t n = affine.result.shape().back();
  const MatrixView weights =
      affine.linear->op == Op::MatMul ? MatrixView{.row = n} : MatrixView{.row = k}.transposed();
  const bool relu = affine.relu;
  KernelCall step = {
      .name = fmt::format("{} [{} x {}]{}", to_string(affine.linear->op), k, n, affine.suffix()),
      .inputs = {lowering.read(x), lowering.read(w), lowering.read(affine.bias)},
      .outputs = {lowering.write(affine.result)},
  };
  if (!suits_tiles(x, k * n)) {
    return add_whole_product(lowering, std::move(step), {m, n, {k}, {.row = k}, weights}, relu);
  }
  step.kind = KernelCall::Kind::Tile;
  step.inputs[1] = add_packing(lowering, w, weights, {k}, n);
  step.run = [=](const Call& call) {
    multiply({.m = m.at(call.rows),
              .n = n,
              .k = k,
              .a = {call.in(0), k},
              .b = packed_panels(k, n, call.in(1)),
              .c = call.out(0),
              .c_row = n,
              .bias = call.in(2),
              .relu = relu});
  };
  step.cycles = multiply_cycles(m.length * packed_size(k, n));
  step.min_rows = ceil_div(6, m.length);
  step.best_rows = ceil_div(kGoodHeight, m.length);
  lowering.add(std::move(step));
}

void lower_weight_gradient(Lowering& lowering, const Node& node) {
  const Value x = node.inputs[0];
  const Side depth = height_of(x);
  const int64_t m = node.types[0].shape[0];
  const int64_t n = node.types[0].shape[1];
  KernelCall step = {
      .name = gradient_name(node),
      .inputs = {lowering.read(x), lowering.read(node.inputs[1]), kNone},
      .outputs = {lowering.write(node.output())},
  };
  if (!suits_tiles(x, m * n)) {
    const Split split = {{m}, n, depth, MatrixView{.row = m}.transposed(), {.row = n}};
    return add_whole_product(lowering, std::move(step), split, false);
  }
  step.kind = KernelCall::Kind::Tile;
  step.outputs[0] = lowering.lanes_summed_into(step.outputs[0], m * n);
  step.run = [=](const Call& call) {
    gemm({.m = m,
          .n = n,
          .k = depth.at(call.rows),
          .a = MatrixView{call.in(0), m}.transposed(),
          .c = call.out(0),
          .c_row = n,
          .accumulate = true},
         {call.in(1), n}, call.scratch);
  };
  step.cycles = multiply_cycles(depth.length * packed_size(m, n));
  step.min_rows = ceil_div(12, depth.length);
  step.best_rows = ceil_div(kGoodHeight, depth.length);
  step.scratch = kGemmScratch;
  lowering.add(std::move(step));
}

std::optional<Producer> weight_gradient_producer(Lowering& lowering, const Node& node) {
  const Value x = node.inputs[0];
  const Side depth = height_of(x);
  const int64_t most_depth = depth.at(lowering.max_rows());
  const int64_t m = node.types[0].shape[0];
  const int64_t n = node.types[0].shape[1];
  // Each block passes over all of the packed dy, and there must be blocks for several threads.
  const int64_t block_rows = std::clamp<int64_t>(12288 / n / 24 * 24, 24, 96);
  if (!x.batched() || suits_tiles(x, m * n) || m < 4 * block_rows || n > 4096 ||
      most_depth * n > (1 << 20)) {
    return {};
  }
  const bool sparse = enabled("sparse-product");
  return Producer{
      .name = gradient_name(node),
      .inputs = {lowering.read(x), add_packing(lowering, node.inputs[1], {.row = n}, depth, n)},
      .block = block_rows * n,
      .scratch = kGemmScratch,
      .cycles = multiply_cycles(static_cast<double>(m) * n * most_depth),
      .run =
          [=](const Call& call, int64_t begin, int64_t end, float* values, Prefetcher& next) {
            const int64_t k = depth.at(call.rows);
            const MatrixView a = MatrixView{call.in(0) + begin / n, m}.transposed();
            if (end < m * n) a.from(block_rows, 0).prefetch(block_rows, k, next);
            next.spread_over((end - begin) * k);
            gemm({.m = (end - begin) / n,
                  .n = n,
                  .k = k,
                  .a = a,
                  .b = packed_panels(k, n, call.in(1)),
                  .c = values,
                  .c_row = n,
                  .may_skip_zeros = sparse,
                  .prefetcher = &next},
                 call.scratch);
          },
  };
}

}  // namespace tahr::backend::cpu
