#include <fmt/core.h>

#include <array>
#include <utility>

#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/product.h"
#include "backend/cpu/lower/rules.h"
#include "core/switches.h"
#include "graph/rewrites/patterns.h"

namespace tahr::backend::cpu {
namespace {

// A stack of matrices, where it lies in the memory of `value`.
struct Stack {
  Value value;
  Shape strides;  // For a batch, the first is a row's size.

  explicit Stack(Value given) : value(given), strides(given.type().with_rows(1)) {
    int64_t stride = 1;
    for (auto axis = strides.rbegin(); axis != strides.rend(); ++axis)
      stride *= std::exchange(*axis, stride);
  }

  void permute(const graph::Axes& order) {
    const Shape before = strides;
    for (size_t axis = 0; axis < order.size(); ++axis) strides[axis] = before[order[axis]];
  }

  MatrixView matrix(bool transposed) const {
    const MatrixView view = {nullptr, strides[strides.size() - 2], strides.back()};
    return transposed ? view.transposed() : view;
  }

  // The offset of each matrix in one row of the batch, or in the whole value if it is no batch.
  std::vector<int64_t> offsets(const Shape& lengths) const {
    std::vector<int64_t> all = {0};
    for (auto axis = std::ssize(lengths) - 3; axis >= 0; --axis) {
      const size_t inner = all.size();
      for (size_t i = inner; i < inner * lengths[axis]; ++i)
        all.push_back(all[i - inner] + strides[axis]);
    }
    return all;
  }
};

// Heads are read where the projections left them, as long as each matrix has one contiguous side.
Stack operand_of(Value value) {
  if (value.op() != Op::Transpose || !enabled("strided-product")) return Stack(value);
  Stack inner(value.input(0));
  inner.permute(value.node().get<graph::Axes>());
  const MatrixView view = inner.matrix(false);
  return view.row == 1 || view.column == 1 ? inner : Stack(value);
}

}  // namespace

bool is_transposed_by_product(const Lowering& lowering, const Node& transpose) {
  const Value product = transpose.inputs[0];
  return product.op() == Op::BatchMatMul && lowering.has_one_user(product) &&
         transpose.get<graph::Axes>().back() == product.rank() - 1 && enabled("strided-product");
}

void lower_batch_matmul(Lowering& lowering, const Node& last) {
  const Node& node = last.op == Op::Transpose ? last.inputs[0].node() : last;
  const auto transposes = node.get<graph::Transposes>();
  const Stack a = operand_of(node.inputs[0]);
  const Stack b = operand_of(node.inputs[1]);
  Stack c(last.output());
  if (last.op == Op::Transpose) c.permute(graph::inverse(last.get<graph::Axes>()));

  const Shape shape = node.types[0].with_rows(1);
  const Shape& left = node.inputs[0].shape();
  const Product first = {.m = shape[shape.size() - 2],
                         .n = shape.back(),
                         .k = left[left.size() - (transposes.a ? 2 : 1)],
                         .a = a.matrix(transposes.a),
                         .c_row = c.matrix(false).row};
  const MatrixView right = b.matrix(transposes.b);
  const bool packs = right.column != 1;
  const bool batched = node.output().batched();
  const std::array offsets = {a.offsets(shape), b.offsets(shape), c.offsets(shape)};
  const std::array sizes = {a.strides[0], b.strides[0], c.strides[0]};
  const int64_t size = packed_size(first.k, first.n);
  lowering.add({
      .name = fmt::format("BatchMatMul [{} of {} x {} x {}]", offsets[0].size(), first.m, first.k,
                          first.n),
      .kind = call_kind(node.output()),
      .inputs = {lowering.read(a.value), lowering.read(b.value)},
      .outputs = {lowering.write(c.value)},
      .run =
          [=](const Call& call) {
            Product product = first;
            for (int64_t row = 0; row < (batched ? call.rows : 1); ++row) {
              for (size_t i = 0; i < offsets[0].size(); ++i) {
                const float* from = call.in(1) + row * sizes[1] + offsets[1][i];
                if (packs)
                  pack({from, right.row, right.column}, first.k, first.n, panel_width(first.n),
                       call.scratch);
                product.a.data = call.in(0) + row * sizes[0] + offsets[0][i];
                product.b = packs ? packed_panels(first.k, first.n, call.scratch)
                                  : plain_panels(first.n, right.row, from);
                product.c = call.out(0) + row * sizes[2] + offsets[2][i];
                multiply(product);
              }
            }
          },
      .cycles = static_cast<double>(offsets[0].size()) * (100 + multiply_cycles(first.m * size)),
      .scratch = packs ? size : 0,
  });
}

}  // namespace tahr::backend::cpu
