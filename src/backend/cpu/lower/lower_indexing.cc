#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels/reduce.h"
#include "backend/cpu/kernels/row_sums.h"
#include "backend/cpu/lower/rules.h"
#include "core/dtype_dispatch.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kRowsAhead = 8;  // A large table's rows are not in cache.

RowSums layout_of(Value table) { return {table.shape()[0], table.shape()[1]}; }

// A kernel call that runs `function(call, count)` for the `count` elements of `like`.
template <typename Function>
void add_for_each(Lowering& lowering, const Node& node, Value like, BufferId to,
                  Function function) {
  const int64_t size = like.type().size();
  const bool batched = like.batched();
  KernelCall kernel_call = {
      .name = fmt::format("{} [{}]", to_string(node.op), node.types[0].size()),
      .kind = call_kind(like),
      .outputs = {to},
      .run = [=](const Call& call) { function(call, size * (batched ? call.rows : 1)); },
      .cycles = 10.0 * size,
  };
  for (const Value input : node.inputs) kernel_call.inputs.push_back(lowering.read(input));
  lowering.add(std::move(kernel_call));
}

// Adds the lanes' sums of some of the table's rows to `totals`.
void add_up_lanes(const RowSums& sums, const float* lanes, int64_t count, int64_t stride,
                  int64_t begin, int64_t end, float* totals) {
  for (const float* lane = lanes; lane < lanes + count * stride; lane += stride) {
    for (int64_t row = begin; row < end; ++row) {
      const float* part = sums.find(lane, row);
      const float* later = sums.find(lane, std::min(row + 16, end - 1));
      for (int64_t i = 0; later != nullptr && i < sums.width; i += 16)
        __builtin_prefetch(later + i);
      if (part != nullptr) accumulate(part, sums.width, totals + row * sums.width);
    }
  }
}

}  // namespace

void lower_cast(Lowering& lowering, const Node& node) {
  const bool to_float = node.types[0].dtype == DType::Float32;
  add_for_each(lowering, node, node.inputs[0], lowering.write(node.output()),
               [=](const Call& call, int64_t count) {
                 if (to_float) {
                   std::copy_n(as_ints(call.in(0)), count, call.out(0));
                 } else {
                   std::transform(call.in(0), call.in(0) + count, as_ints(call.out(0)),
                                  convert<int32_t, float>);
                 }
               });
}

void lower_one_hot(Lowering& lowering, const Node& node) {
  const int64_t depth = node.types[0].shape.back();
  add_for_each(lowering, node, node.inputs[0], lowering.write(node.output()),
               [=](const Call& call, int64_t count) {
                 std::fill_n(call.out(0), count * depth, 0.F);
                 for (int64_t i = 0; i < count; ++i) {
                   const int32_t index = as_ints(call.in(0))[i];
                   if (index >= 0 && index < depth) call.out(0)[i * depth + index] = 1;
                 }
               });
}

void lower_gather(Lowering& lowering, const Node& node) {
  const RowSums table = layout_of(node.inputs[0]);
  add_for_each(lowering, node, node.inputs[1], lowering.write(node.output()),
               [=](const Call& call, int64_t count) {
                 const auto row = [&](int64_t i) {
                   return call.in(0) + table.clamp(as_ints(call.in(1))[i]) * table.width;
                 };
                 for (int64_t i = 0; i < count; ++i) {
                   const float* later = row(std::min(i + kRowsAhead, count - 1));
                   __builtin_prefetch(later);
                   __builtin_prefetch(later + table.width - 1);
                   std::copy_n(row(i), table.width, call.out(0) + i * table.width);
                 }
               });
}

void lower_take_along(Lowering& lowering, const Node& node) {
  const bool is_gradient = node.op == Op::TakeAlongGrad;
  const int64_t length = (is_gradient ? node.output() : node.inputs[0]).shape().back();
  const int64_t taken = node.inputs[1].shape().back();
  add_for_each(lowering, node, node.inputs[1], lowering.write(node.output()),
               [=](const Call& call, int64_t count) {
                 const float* x = call.in(0);
                 const int32_t* indices = as_ints(call.in(1));
                 float* y = call.out(0);
                 if (is_gradient) std::fill_n(y, count / taken * length, 0.F);
                 for (int64_t first = 0, row = 0; first < count; first += taken, row += length) {
                   for (int64_t i = first; i < first + taken; ++i) {
                     const int64_t index = indices[i] + (indices[i] < 0 ? length : 0);
                     const int64_t place = row + std::clamp<int64_t>(index, 0, length - 1);
                     if (is_gradient) {
                       y[place] += x[i];
                     } else {
                       std::memcpy(y + i, x + place, sizeof(float));
                     }
                   }
                 }
               });
}

BufferId row_sums_for(Lowering& lowering, const Node& scatter, BufferId first_row) {
  const RowSums sums = layout_of(scatter.output());
  const int64_t stride =
      sums.size(std::min(sums.table_rows, lowering.max_rows() * scatter.inputs[1].type().size()));
  const BufferId lanes = lowering.new_lanes(stride, sums.cleared(), stride / 3);
  const int64_t task_rows = std::max<int64_t>(16384 / sums.width, ceil_div(sums.table_rows, 256));
  lowering.add({
      .name = fmt::format("add up sparse rows [{} x {}]", sums.table_rows, sums.width),
      .inputs = {lanes, first_row},
      .outputs = {lowering.write(scatter.output())},
      .run =
          [=](const Call& call) {
            const int64_t begin = call.task * task_rows;
            const int64_t end = std::min(begin + task_rows, sums.table_rows);
            std::fill(call.out(0) + begin * sums.width, call.out(0) + end * sums.width, 0.F);
            if (begin == 0 && first_row != kNone) accumulate(call.in(1), sums.width, call.out(0));
            add_up_lanes(sums, call.in(0), call.lanes, stride, begin, end, call.out(0));
          },
      .tasks = ceil_div(sums.table_rows, task_rows),
      .cycles = 8 * pass_cycles(sums.table_rows * sums.width),
  });
  return lanes;
}

void lower_scatter(Lowering& lowering, const Node& node) {
  const RowSums sums = layout_of(node.output());
  if (!node.inputs[1].batched()) {
    return add_for_each(lowering, node, node.inputs[1], lowering.write(node.output()),
                        [=](const Call& call, int64_t count) {
                          std::fill_n(call.out(0), sums.table_rows * sums.width, 0.F);
                          for (int64_t i = 0; i < count; ++i) {
                            const int64_t row = sums.clamp(as_ints(call.in(1))[i]);
                            accumulate(call.in(0) + i * sums.width, sums.width,
                                       call.out(0) + row * sums.width);
                          }
                        });
  }
  add_for_each(lowering, node, node.inputs[1], row_sums_for(lowering, node),
               [=](const Call& call, int64_t count) {
                 for (int64_t i = 0; i < count; ++i) {
                   accumulate(call.in(0) + i * sums.width, sums.width,
                              sums.at(call.out(0), as_ints(call.in(1))[i]));
                 }
               });
}

}  // namespace tahr::backend::cpu
