#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "backend/cpu/kernels/gemm.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/reduce.h"
#include "backend/cpu/kernels/sparse_product.h"
#include "backend/cpu/lower/rules.h"
#include "core/switches.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kGoodHeight = 48;  // Rows of a product that pay for streaming its weights.
constexpr int64_t kTileTokens = 128;
constexpr int64_t kTileWeights = 256 << 10;  // The most that a tile of tokens passes over.
constexpr int64_t kBlockColumns = 256;

// A side of a product: fixed, or a fixed length for each row of the batch.
struct Side {
  int64_t length = 0;
  bool per_row = false;

  int64_t at(int64_t rows) const { return per_row ? length * rows : length; }
};

Side height_of(Value x) { return {x.type().size() / x.shape().back(), x.batched()}; }

// Whether the weights are so few that every tile can afford to pass over them. Larger ones need the
// whole batch at once.
bool suits_tiles(Value x, int64_t weights) {
  return x.batched() && weights <= 16384 * std::min<int64_t>(height_of(x).length, 16);
}

// Whether a product's weights are many enough to gain from bfloat16, and may be rounded to it.
bool is_rounded(const Lowering& lowering, const Node& node, int64_t weights) {
  constexpr int64_t kFewWeights = 16384;
  return weights > kFewWeights && lowering.rounds(node.inputs[1]) &&
         (node.op != Op::MatMulWeightGrad || lowering.rounds(node.inputs[0]));
}

// A packed copy saves some of each kernel call's time, but a large model cannot spare the memory.
bool packs_once(const Lowering& lowering, Value w) {
  constexpr int64_t kMostFrozen = 64 << 20;
  if (!lowering.trains() || !lowering.is_frozen(w) || !enabled("pack-frozen")) return false;
  int64_t frozen = 0;
  for (const Node& node : w.graph().nodes()) {
    if (node.op == Op::Variable && lowering.is_frozen(node.output()))
      frozen += node.types[0].size();
  }
  return frozen <= kMostFrozen;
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
  bool sparse = false;
  bool bfloat16 = false;
  bool is_packed = false;   // Whether B is packed.
  int64_t most_height = 0;  // If not 0, only as many of the m_parts run as this asks for.

  // Tokens are many, but how many is known only in a run. Each task packs its own block of B, so
  // the height is cut last. False if that gives too few tasks.
  bool cut_for_tokens(int64_t rows) {
    const int64_t blocks =
        round_up(std::max<int64_t>(ceil_div(n, kBlockColumns), m.per_row ? 4 : 1),
                 n > kBlockColumns ? 2 : 1);
    n_block = std::max<int64_t>(128, round_up(ceil_div(n, blocks), panel_width(n)));
    most_height = m.per_row ? 512 : 192;
    m_parts = ceil_div(m.at(rows), most_height);
    return m.per_row || tasks() >= 8;
  }

  // Halving the longest side adds the least memory traffic. A cut across k costs extra, for its
  // partial results, unless they have few rows.
  void cut(int64_t rows) {
    constexpr double kLeastTaskCycles = 100e3;
    const double cycles = multiply_cycles(static_cast<double>(m.at(rows)) * n * k.at(rows));
    n_block = n;
    m_parts = 1;
    most_height = 0;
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

  struct Parts {
    int64_t count;
    bool may_skip_zeros;
  };

  // Padding can leave a large batch too few tokens for a large team. A dense product's rows have
  // the same bits however they are cut, so it takes the parts that the team would finish first.
  Parts parts_for(const Call& call) const {
    if (most_height == 0) return {m_parts, sparse};
    const int64_t height = m.at(call.rows);
    int64_t best = ceil_div(height, most_height);
    if (best <= 2 || best == m_parts) return {best, sparse};
    const MatrixView all = {call.in(0), a.row, a.column};
    if (sparse && is_sparse_enough({.m = height, .n = n_block, .k = k.at(call.rows), .a = all})) {
      return {best, true};
    }
    constexpr int64_t kLeastHeight = 208;
    const auto waves = [&](int64_t parts) {
      return ceil_div(parts * ceil_div(n, n_block), call.threads);
    };
    for (int64_t parts = best + 1; parts <= std::min(m_parts, height / kLeastHeight); ++parts) {
      if (waves(parts) * best < waves(best) * parts) best = parts;
    }
    return {best, false};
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
    const auto [parts, may_skip_zeros] = parts_for(call);
    if (m_part >= parts) return;
    const int64_t k_part = k_part_of(call.task);
    const int64_t i = height * m_part / parts;
    const int64_t j = first_column_of(call.task);
    const int64_t p = depth * k_part / k_parts;
    const int64_t next = call.task + (m_part + 1 < parts ? 1 : m_parts - m_part);
    Product product = {
        .m = height * (m_part + 1) / parts - i,
        .n = std::min(n_block, n - j),
        .k = depth * (k_part + 1) / k_parts - p,
        .a = MatrixView{call.in(0), a.row, a.column}.from(i, p),
        .c = call.out(0) + (k_part * height + i) * n + j,
        .c_row = n,
        .bias = call.in(2) != nullptr && k_part == 0 ? call.in(2) + j : nullptr,
        .relu = relu && k_parts == 1,
        .may_skip_zeros = may_skip_zeros,
        .bfloat16 = bfloat16,
        .next_b = next < tasks() ? right_factor(next).data : nullptr,
    };
    if (!is_packed) return gemm(product, right_factor(call.task), call.scratch);
    product.b = packed_panels(depth, n, call.in(1) + j * depth);
    gemm_from_afar(product, nullptr);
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

// `kernel_call` has the name, the inputs (A, B and a bias or kNone) and the output.
void add_whole_product(Lowering& lowering, KernelCall kernel_call, Split split, bool relu) {
  const int64_t rows = lowering.max_rows();
  split.sparse = lowering.skips_zeros();
  if (!lowering.rows_are_tokens() || !split.cut_for_tokens(rows)) split.cut(rows);
  if (split.k_parts > 1) {
    const BufferId partial = lowering.new_whole(split.k_parts * split.m.at(rows) * split.n);
    add_partial_sum(lowering, split, relu, partial, std::exchange(kernel_call.outputs[0], partial));
  }
  kernel_call.run = [=](const Call& call) { split.run(call, relu); };
  kernel_call.tasks = split.tasks();
  kernel_call.cycles =
      multiply_cycles(static_cast<double>(split.m.at(rows)) * split.n * split.k.at(rows));
  kernel_call.scratch = kGemmScratch;
  lowering.add(std::move(kernel_call));
}

// Packs a k by n matrix, once for all its readers.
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

BufferId pack_transposed(Lowering& lowering, Value matrix) {
  const int64_t k = matrix.shape()[1];
  return add_packing(lowering, matrix, MatrixView{.row = k}.transposed(), {k}, matrix.shape()[0]);
}

void lower_matmul(Lowering& lowering, const Affine& affine) {
  const Value x = affine.linear->inputs[0];
  const Value w = affine.linear->inputs[1];
  const Side m = height_of(x);
  const int64_t k = x.shape().back();
  const int64_t n = affine.result.shape().back();
  const MatrixView weights =
      affine.linear->op == Op::MatMul ? MatrixView{.row = n} : MatrixView{.row = k}.transposed();
  const bool relu = affine.relu;
  KernelCall kernel_call = {
      .name = fmt::format("{} [{} x {}]{}", to_string(affine.linear->op), k, n, affine.suffix()),
      .inputs = {lowering.read(x), lowering.read(w), lowering.read(affine.bias)},
      .outputs = {lowering.write(affine.result)},
  };
  const bool of_tokens = lowering.rows_are_tokens();
  const bool rounds = is_rounded(lowering, *affine.linear, k * n);
  if (rounds || !(of_tokens ? m.length * k * n <= kTileWeights : suits_tiles(x, k * n))) {
    Split split = {m, n, {k}, {.row = k}, weights};
    split.bfloat16 = rounds;
    split.is_packed = of_tokens && !rounds && packs_once(lowering, w);
    if (split.is_packed) kernel_call.inputs[1] = add_packing(lowering, w, weights, {k}, n);
    return add_whole_product(lowering, std::move(kernel_call), split, relu);
  }
  kernel_call.kind = KernelCall::Kind::Tile;
  kernel_call.inputs[1] = add_packing(lowering, w, weights, {k}, n);
  kernel_call.run = [=](const Call& call) {
    const Product product = {.m = m.at(call.rows),
                             .n = n,
                             .k = k,
                             .a = {call.in(0), k},
                             .b = packed_panels(k, n, call.in(1)),
                             .c = call.out(0),
                             .c_row = n,
                             .bias = call.in(2),
                             .relu = relu};
    return of_tokens ? gemm_from_afar(product, nullptr) : multiply(product);
  };
  kernel_call.cycles = multiply_cycles(m.length * packed_size(k, n));
  kernel_call.min_rows = ceil_div(6, m.length);
  kernel_call.best_rows = ceil_div(of_tokens ? kTileTokens : kGoodHeight, m.length);
  lowering.add(std::move(kernel_call));
}

void lower_weight_gradient(Lowering& lowering, const Node& node) {
  const Value x = node.inputs[0];
  const Side depth = height_of(x);
  const int64_t m = node.types[0].shape[0];
  const int64_t n = node.types[0].shape[1];
  KernelCall kernel_call = {
      .name = gradient_name(node),
      .inputs = {lowering.read(x), lowering.read(node.inputs[1]), kNone},
      .outputs = {lowering.write(node.output())},
  };
  if (!suits_tiles(x, m * n)) {
    Split split = {{m}, n, depth, MatrixView{.row = m}.transposed(), {.row = n}};
    split.bfloat16 = is_rounded(lowering, node, m * n);
    return add_whole_product(lowering, std::move(kernel_call), split, false);
  }
  kernel_call.kind = KernelCall::Kind::Tile;
  kernel_call.outputs[0] = lowering.lanes_summed_into(kernel_call.outputs[0], m * n);
  kernel_call.run = [=](const Call& call) {
    gemm({.m = m,
          .n = n,
          .k = depth.at(call.rows),
          .a = MatrixView{call.in(0), m}.transposed(),
          .c = call.out(0),
          .c_row = n,
          .accumulate = true},
         {call.in(1), n}, call.scratch);
  };
  kernel_call.cycles = multiply_cycles(depth.length * packed_size(m, n));
  kernel_call.min_rows = ceil_div(12, depth.length);
  kernel_call.best_rows =
      ceil_div(lowering.rows_are_tokens() ? kTileTokens : kGoodHeight, depth.length);
  kernel_call.scratch = kGemmScratch;
  lowering.add(std::move(kernel_call));
}

std::optional<Producer> weight_gradient_producer(Lowering& lowering, const Node& node) {
  const Value x = node.inputs[0];
  const Side depth = height_of(x);
  const int64_t most_depth = depth.at(lowering.max_rows());
  const int64_t m = node.types[0].shape[0];
  const int64_t n = node.types[0].shape[1];
  if (!x.batched() || suits_tiles(x, m * n)) return {};
  const bool bfloat16 = is_rounded(lowering, node, m * n);
  // A block passes over all of its columns of the packed dy. Where those would outgrow the cache,
  // blocks are narrow and tall.
  const bool is_deep = lowering.rows_are_tokens() || bfloat16;
  if (!is_deep && (n > 4096 || most_depth * n > (1 << 20))) return {};
  const int64_t columns = is_deep ? round_up(even_share(n, kBlockColumns), panel_width(n)) : n;
  const int64_t rows =
      is_deep ? std::min<int64_t>(96, round_up(ceil_div(m * ceil_div(n, columns), 8), 24))
              : std::clamp<int64_t>(12288 / n / 24 * 24, 24, 96);
  // There must be blocks for several threads.
  if (m * ceil_div(n, columns) < 4 * rows || (is_deep && rows < 48)) return {};

  const bool sparse = lowering.skips_zeros();
  const Value dy = node.inputs[1];
  return Producer{
      .name = gradient_name(node),
      .inputs = {lowering.read(x),
                 bfloat16 ? lowering.read(dy) : add_packing(lowering, dy, {.row = n}, depth, n)},
      .block_rows = rows,
      .block_columns = columns,
      .scratch = kGemmScratch,
      .cycles = multiply_cycles(static_cast<double>(m) * n * most_depth),
      .run =
          [=](const Call& call, const Producer::Block& block, float* values, Prefetcher& next) {
            const int64_t k = depth.at(call.rows);
            const MatrixView a = MatrixView{call.in(0) + block.row, m}.transposed();
            if (block.row + block.rows < m)
              a.from(rows, 0).prefetch(rows, is_deep ? std::min<int64_t>(k, 256) : k, next);
            next.spread_over(block.rows * block.columns * k);
            const Product product = {.m = block.rows,
                                     .n = block.columns,
                                     .k = k,
                                     .a = a,
                                     .b = packed_panels(k, n, call.in(1) + block.column * k),
                                     .c = values,
                                     .c_row = block.columns,
                                     .may_skip_zeros = sparse,
                                     .bfloat16 = bfloat16,
                                     .prefetcher = &next};
            if (bfloat16) return gemm(product, {call.in(1) + block.column, n}, call.scratch);
            return is_deep ? gemm_from_afar(product, call.scratch) : gemm(product, call.scratch);
          },
  };
}

}  // namespace tahr::backend::cpu
