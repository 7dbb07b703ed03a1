#include "backend/cpu/tables/table_gradients.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/reduce.h"
#include "backend/cpu/lower/rules.h"
#include "backend/cpu/tables/table_pass.h"
#include "core/switches.h"

namespace tahr::backend::cpu {
namespace {

using collective::IndexRange;
using collective::PackedRows;
using collective::share_of;
using collective::SparseRows;

constexpr int64_t kLeastTableFloats = 4096;  // A smaller table costs less than sorting does.
constexpr int kMostDigitBits = 11;

int64_t tasks_for(int64_t floats) { return std::clamp<int64_t>(floats / 8192, 1, 256); }

std::string name_for(std::string_view action, const Shape& table) {
  return fmt::format("{} [{} x {}]", action, table[0], table[1]);
}

// A batch's look-ups, sorted by row. In memory: the count of distinct rows, their numbers, where
// each one's look-ups start, and the look-ups' positions in the batch.
struct SortedLookUps {
  int64_t most = 0;
  int64_t table_rows = 0;

  int64_t size() const { return 2 + 3 * most; }
  int64_t scratch() const { return most + (1 << kMostDigitBits) + 1; }

  static int32_t* rows(int32_t* data) { return data + 1; }
  int32_t* starts(int32_t* data) const { return data + 1 + most; }
  int32_t* positions(int32_t* data) const { return data + 2 + 2 * most; }

  // A radix sort, which keeps each row's look-ups in the batch's order.
  void write(std::span<const int32_t> indices, int32_t* data, int32_t* spare) const {
    const auto row_at = [&](int32_t position) {
      return static_cast<int32_t>(std::clamp<int64_t>(indices[position], 0, table_rows - 1));
    };
    const auto bits = static_cast<int>(std::bit_width<uint64_t>(table_rows));
    const int64_t passes = ceil_div(bits, kMostDigitBits);
    const int64_t digit_bits = ceil_div(bits, passes);
    const std::span places(spare + most, (1 << digit_bits) + 1);
    std::span from(positions(data), indices.size());
    std::span to(spare, indices.size());
    if (passes % 2 == 1) std::swap(from, to);
    std::iota(from.begin(), from.end(), 0);
    for (int64_t pass = 0; pass < passes; ++pass) {
      const auto digit_at = [&](int32_t position) {
        return (row_at(position) >> (pass * digit_bits)) & ((1 << digit_bits) - 1);
      };
      std::ranges::fill(places, 0);
      for (const int32_t position : from) ++places[digit_at(position) + 1];
      std::partial_sum(places.begin(), places.end(), places.begin());
      for (const int32_t position : from) to[places[digit_at(position)]++] = position;
      std::swap(from, to);
    }
    int32_t count = 0;
    for (int32_t i = 0; i < std::ssize(from); ++i) {
      if (i > 0 && row_at(from[i]) == rows(data)[count - 1]) continue;
      rows(data)[count] = row_at(from[i]);
      starts(data)[count++] = i;
    }
    data[0] = count;
    starts(data)[count] = static_cast<int32_t>(indices.size());
  }

  // Packs the sums of the rows whose first look-up is in the task's share.
  void add_up(int32_t* data, const float* terms, int64_t width, int64_t task, int64_t tasks,
              float* packed) const {
    const int32_t count = data[0];
    if (task == 0) std::copy_n(rows(data), count, PackedRows(packed, count).rows);
    const int32_t* first = starts(data);
    const int32_t* position = positions(data);
    const IndexRange share = share_of(first[count], task, tasks);
    for (int64_t i = std::lower_bound(first, first + count, share.begin) - first;
         first[i] < share.end; ++i) {
      float* sum = packed + SparseRows::packed_size(count, 0) + i * width;
      std::copy_n(terms + position[first[i]] * width, width, sum);
      for (int32_t k = first[i] + 1; k < first[i + 1]; ++k) {
        accumulate(terms + position[k] * width, width, sum);
      }
    }
  }
};

}  // namespace

int64_t TableGradients::most_indices(const Node& scatter) {
  lowering_.set_position(scatter.id);
  const Value indices = scatter.inputs[1];
  return indices.type().size() * (indices.batched() ? lowering_.max_rows() : 1);
}

bool TableGradients::is_sparse(Value value, const Shape& table) {
  const Node& node = source_of(value).node();
  if (node.types[0].shape != table) return false;
  switch (node.op) {
    case Op::Add: return is_sparse(node.inputs[0], table) && is_sparse(node.inputs[1], table);
    case Op::ScatterAdd:
      // Where a batch meets most rows, lanes sum them while they are in cache.
      return enabled("sparse-rows") && element_count(table) >= kLeastTableFloats &&
             !is_part_of_recurrent(lowering_, node) &&
             (table[0] > most_indices(node) || lowering_.rows_are_tokens());
    default: return false;
  }
}

TableGradients::Packed TableGradients::new_packed(int64_t most_rows, const Shape& table) {
  most_rows = std::min(most_rows, table[0]);
  return {lowering_.new_whole(SparseRows::packed_size(most_rows, table[1])), most_rows};
}

TableGradients::Packed TableGradients::packed(Value value) {
  value = source_of(value);
  if (const auto known = packed_.find(value); known != packed_.end()) return known->second;
  const Node& node = value.node();
  const Packed result = node.op == Op::ScatterAdd ? scatter(node)
                        : node.op == Op::Add      ? add(node)
                                                  : sum_over_replicas(node);
  return packed_[value] = result;
}

TableGradients::Packed TableGradients::scatter(const Node& node) {
  const Shape& table = node.types[0].shape;
  const int64_t width = table[1];
  const SortedLookUps sorted = {most_indices(node), table[0]};
  const int64_t size = node.inputs[1].type().size();
  const bool batched = node.inputs[1].batched();
  const BufferId order = lowering_.new_whole(sorted.size());
  lowering_.add({
      .name = name_for("sort look-ups", table),
      .inputs = {lowering_.read(node.inputs[1])},
      .outputs = {order},
      .run =
          [=](const Call& call) {
            sorted.write(std::span(as_ints(call.in(0)), size * (batched ? call.rows : 1)),
                         as_ints(call.out(0)), as_ints(call.scratch));
          },
      .cycles = 20.0 * sorted.most,
      .scratch = sorted.scratch(),
  });
  const Packed result = new_packed(sorted.most, table);
  const int64_t tasks = tasks_for(sorted.most * width);
  lowering_.add({
      .name = name_for("add up by rows", table),
      .inputs = {order, lowering_.read(node.inputs[0])},
      .outputs = {result.buffer},
      .run =
          [=](const Call& call) {
            sorted.add_up(as_ints(call.buffers[0]), call.in(1), width, call.task, tasks,
                          call.out(0));
          },
      .tasks = tasks,
      .cycles = 10.0 * sorted.most + 4 * pass_cycles(sorted.most * width),
  });
  return result;
}

TableGradients::Packed TableGradients::add(const Node& node) {
  const Shape& table = node.types[0].shape;
  const Packed a = packed(node.inputs[0]);
  const Packed b = packed(node.inputs[1]);
  const Packed result = new_packed(a.most_rows + b.most_rows, table);
  lowering_.set_position(node.id);
  lowering_.add({
      .name = name_for("merge rows", table),
      .inputs = {a.buffer, b.buffer},
      .outputs = {result.buffer},
      .run =
          [width = table[1]](const Call& call) {
            collective::add(SparseRows::unpack(call.in(0), width),
                            SparseRows::unpack(call.in(1), width), call.out(0));
          },
      .cycles = 4 * pass_cycles(result.most_rows * table[1]),
  });
  return result;
}

TableGradients::Packed TableGradients::pack_used_rows(Value dense, int position) {
  const Shape& table = dense.shape();
  const int64_t rows = table[0];
  const int64_t width = table[1];
  const int64_t tasks = tasks_for(rows * width);
  lowering_.set_position(position);
  const BufferId are_used = lowering_.new_whole(rows);
  lowering_.add({
      .name = name_for("find the rows in use", table),
      .inputs = {lowering_.read(dense)},
      .outputs = {are_used},
      .run =
          [=](const Call& call) {
            const IndexRange share = share_of(rows, call.task, tasks);
            for (int64_t row = share.begin; row < share.end; ++row) {
              const std::span values(call.in(0) + row * width, width);
              as_ints(call.out(0))[row] = collective::is_zero(values) ? 0 : 1;
            }
          },
      .tasks = tasks,
      .cycles = 2 * pass_cycles(rows * width),
  });
  const Packed result = new_packed(rows, table);
  lowering_.add({
      .name = name_for("pack rows", table),
      .inputs = {lowering_.read(dense), are_used},
      .outputs = {result.buffer},
      .run =
          [=](const Call& call) {
            const int32_t* is_used = as_ints(call.in(1));
            PackedRows next(call.out(0), std::count(is_used, is_used + rows, 1));
            for (int32_t row = 0; row < rows; ++row) {
              if (is_used[row] == 0) continue;
              *next.rows++ = row;
              next.values = std::copy_n(call.in(0) + row * width, width, next.values);
            }
          },
      .cycles = pass_cycles(rows * width),
  });
  return result;
}

TableGradients::Packed TableGradients::sum_over_replicas(const Node& node) {
  const Shape& table = node.types[0].shape;
  const Value part = node.inputs[0];
  const Packed input = is_sparse(part, table) ? packed(part) : pack_used_rows(part, node.id);
  // The reducer holds the result, so its size here is only an estimate.
  const Packed result = new_packed(input.most_rows, table);
  lowering_.set_position(node.id);
  lowering_.add_exchange(name_for("sum over the replicas, by rows", table), input.buffer,
                         result.buffer, {element_count(table), table[1]});
  return result;
}

bool TableGradients::take(const Node& node) {
  const Value value = node.output();
  const Shape& table = value.shape();
  const bool takes_columns = node.op == Op::Slice && node.get<graph::Range>().axis == 1;
  const Value source = takes_columns ? node.inputs[0] : value;
  const bool is_packed = is_summed_by_rows(source.node()) || is_sparse(source, source.shape());
  const Packed rows = is_packed ? packed(source) : Packed();
  lowering_.set_position(node.id);
  if (!is_packed) return false;

  const int64_t width = table[1];
  if (fusion_.can_produce_in_chains(value, rows.buffer)) {
    const int64_t column = takes_columns ? node.get<graph::Range>().begin : 0;
    fusion_.produce_in_chain(value,
                             {.name = name_for("sparse rows", table),
                              .inputs = {rows.buffer},
                              .block_rows = ceil_div(TablePass::kBlockFloats, width),
                              .block_columns = width,
                              .cycles = pass_cycles(element_count(table)),
                              .sparse = {rows.most_rows, source.shape()[1], {{value, column}}}});
    return true;
  }
  if (takes_columns) return false;
  const int64_t tasks = tasks_for(element_count(table));
  lowering_.add({
      .name = name_for("expand rows", table),
      .inputs = {rows.buffer},
      .outputs = {lowering_.write(value)},
      .run =
          [=, count = table[0]](const Call& call) {
            const IndexRange share = share_of(count, call.task, tasks);
            SparseRows::unpack(call.in(0), width).expand(share, call.out(0) + share.begin * width);
          },
      .tasks = tasks,
      .cycles = 4 * pass_cycles(element_count(table)),
  });
  return true;
}

}  // namespace tahr::backend::cpu
