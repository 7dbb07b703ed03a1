#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/reduce.h"
#include "backend/cpu/lower/rules.h"

namespace tahr::backend::cpu {
namespace {

int64_t product_of(const Shape& shape, size_t begin, size_t end) {
  return element_count({shape.begin() + begin, shape.begin() + end});
}

int32_t first_maximum(const float* x, int64_t length) {
  int32_t best = 0;
  for (int32_t i = 1; i < length && !std::isnan(x[best]); ++i) {
    if (x[i] > x[best] || std::isnan(x[i])) best = i;
  }
  return best;
}

// Leaves the places of the `k` largest at the start of `places`, which has room for `length`.
template <typename T>
void rank_largest(const T* x, int64_t length, int64_t k, int32_t* places) {
  const auto exceeds = [](T a, T b) { return a > b || (std::isnan(a) && !std::isnan(b)); };
  std::iota(places, places + length, 0);
  std::partial_sort(places, places + k, places + length, [&](int32_t i, int32_t j) {
    return i < j ? !exceeds(x[j], x[i]) : exceeds(x[i], x[j]);
  });
}

// The steps of a Tile call, or all `count` of a Whole one.
std::pair<int64_t, int64_t> steps_in(const Call& call, bool batched, int64_t count) {
  return batched ? std::pair(call.begin, call.end - call.begin) : std::pair(int64_t{0}, count);
}

// A kernel call that runs `function(x, count, y)` on `count` runs along the last axis.
template <typename Function>
void add_along_last_axis(Lowering& lowering, const Node& node, Function function) {
  const Value x = node.inputs[0];
  const int64_t length = x.shape().back();
  const int64_t count = x.type().size() / length;
  const int64_t results = node.op == Op::ArgMax ? 1 : length;
  const bool batched = x.batched();
  lowering.add({
      .name = fmt::format("{} [{}]", to_string(node.op), length),
      .kind = call_kind(x),
      .inputs = {lowering.read(x)},
      .outputs = {lowering.write(node.output())},
      .run =
          [=](const Call& call) {
            const auto [first, runs] = steps_in(call, batched, count);
            function(call.in(0) + first * length, runs, call.out(0) + first * results);
          },
      .cycles = 20 * pass_cycles(x.type().size()) + 50.0 * count,
      .steps = {count, kMostLanes},
  });
}

// Adds up the rows of `x`, `size` elements each, into `total`.
void add_row_sum(Lowering& lowering, BufferId x, int64_t size, BufferId total) {
  const BufferId lanes = lowering.lanes_summed_into(total, size);
  lowering.add({
      .name = fmt::format("Sum of rows [{}]", size),
      .kind = KernelCall::Kind::Tile,
      .inputs = {x},
      .outputs = {lanes},
      .run =
          [=](const Call& call) {
            for (int64_t row = 0; row < call.rows; ++row) {
              accumulate(call.in(0) + row * size, size, call.out(0));
            }
          },
      .cycles = pass_cycles(size),
  });
}

}  // namespace

// One kernel call for each run of adjacent axes, innermost first.
void lower_reduction(Lowering& lowering, const Node& node) {
  const Value x = node.inputs[0];
  const bool batched = x.batched();
  const Reduction reduction = node.op == Op::Sum ? Reduction::Sum : Reduction::Max;
  const bool of_integers = is_integer_arithmetic(node);
  const Op op = node.op;
  graph::Axes axes = node.get<graph::Axes>();
  const bool sums_rows = batched && axes.front() == 0;
  if (sums_rows) axes.erase(axes.begin());

  Shape shape = x.type().with_rows(1);
  BufferId from = lowering.read(x);
  while (!axes.empty()) {
    const size_t end = axes.back() + 1;
    size_t begin = end;
    for (; !axes.empty() && axes.back() + 1 == begin; axes.pop_back()) --begin;
    const int64_t outer = product_of(shape, 0, begin);
    const int64_t length = product_of(shape, begin, end);
    const int64_t inner = product_of(shape, end, shape.size());
    std::fill(shape.begin() + begin, shape.begin() + end, 1);

    BufferId to = lowering.write(node.output());
    if (!axes.empty() || sums_rows) {
      to = batched ? lowering.new_batch(outer * inner) : lowering.new_whole(outer * inner);
    }
    lowering.add({
        .name = fmt::format("{} of {} [{}]", to_string(node.op), length, outer * inner),
        .kind = call_kind(x),
        .inputs = {from},
        .outputs = {to},
        .run =
            [=](const Call& call) {
              const auto [first, blocks] = steps_in(call, batched, outer);
              const float* in = call.in(0) + first * length * inner;
              float* out = call.out(0) + first * inner;
              if (of_integers) {
                reduce_integers(op, as_ints(in), blocks, length, inner, as_ints(out));
              } else {
                reduce(reduction, in, blocks, length, inner, out);
              }
            },
        .cycles = pass_cycles(outer * length * inner) + 10.0 * outer,
        .steps = {outer},
    });
    from = to;
  }
  if (sums_rows) add_row_sum(lowering, from, element_count(shape), lowering.write(node.output()));
}

void lower_moments(Lowering& lowering, const Node& node) {
  const Value x = node.inputs[0];
  const int64_t channels = x.shape().back();
  const int64_t places = x.type().size() / channels;
  const BufferId lanes = lowering.new_lanes(moments_offset(2, channels));
  lowering.add({
      .name = fmt::format("Moments [{}]", channels),
      .kind = KernelCall::Kind::Tile,
      .inputs = {lowering.read(x)},
      .outputs = {lanes},
      .run =
          [=](const Call& call) {
            add_to_moments(call.in(0) + call.begin * channels, call.end - call.begin, channels,
                           call.out(0));
          },
      .cycles = 2 * pass_cycles(x.type().size()),
      .steps = {places},
  });
  lowering.add({
      .name = "combine moments",
      .inputs = {lanes},
      .outputs = {lowering.write(node.output(0)), lowering.write(node.output(1))},
      .run =
          [=](const Call& call) {
            const auto or_scratch = [&](float* out) { return out != nullptr ? out : call.scratch; };
            finish_moments(call.in(0), call.lanes, channels, or_scratch(call.out(0)),
                           or_scratch(call.out(1)));
          },
      .scratch = channels,
  });
}

void lower_softmax(Lowering& lowering, const Node& node) {
  const int64_t length = node.inputs[0].shape().back();
  const bool logarithm = node.op == Op::LogSoftmax;
  add_along_last_axis(lowering, node, [=](const float* x, int64_t count, float* y) {
    softmax(x, count, length, logarithm, y);
  });
}

void lower_argmax(Lowering& lowering, const Node& node) {
  const int64_t length = node.inputs[0].shape().back();
  add_along_last_axis(lowering, node, [=](const float* x, int64_t count, float* y) {
    for (int64_t i = 0; i < count; ++i) as_ints(y)[i] = first_maximum(x + i * length, length);
  });
}

void lower_top_k(Lowering& lowering, const Node& node) {
  const Value x = node.inputs[0];
  const int64_t k = node.get<int64_t>();
  const int64_t length = x.shape().back();
  const int64_t count = x.type().size() / length;
  const bool batched = x.batched();
  const bool of_integers = x.type().dtype == DType::Int32;
  lowering.add({
      .name = fmt::format("TopK, {} of {}", k, length),
      .kind = call_kind(x),
      .inputs = {lowering.read(x)},
      .outputs = {lowering.write(node.output())},
      .run =
          [=](const Call& call) {
            int32_t* places = as_ints(call.scratch);
            for (int64_t i = 0; i < count * (batched ? call.rows : 1); ++i) {
              if (of_integers) {
                rank_largest(as_ints(call.in(0)) + i * length, length, k, places);
              } else {
                rank_largest(call.in(0) + i * length, length, k, places);
              }
              std::copy_n(places, k, as_ints(call.out(0)) + i * k);
            }
          },
      .cycles = (4.0 * length + 50.0 * k) * count,
      .scratch = length,
  });
}

}  // namespace tahr::backend::cpu
