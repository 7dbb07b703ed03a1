#include <fmt/core.h>

#include <algorithm>

#include "backend/cpu/tokens/attention.h"
#include "backend/cpu/tokens/rules.h"
#include "backend/cpu/tokens/token_list.h"
#include "graph/fused/fused_ops.h"

namespace tahr::backend::cpu {
namespace {

// The places of a kernel call's inputs.
enum Input { kQuery, kKey, kValue, kBias, kMask, kSpans, kRandom, kQueries, kKeys, kMixture };

// An operand [batch or 1, heads or 1, queries or 1, keys or 1].
struct PairLayout {
  PairLayout() = default;
  explicit PairLayout(Value x) {
    if (!x) return;
    const Shape& shape = x.shape();
    row = x.batched() ? x.type().size() : 0;
    strides.head = shape[1] > 1 ? shape[2] * shape[3] : 0;
    strides.query = shape[2] > 1 ? shape[3] : 0;
    strides.key = shape[3] > 1 ? 1 : 0;
  }

  PairArray at(const float* data, int64_t index) const {
    PairArray array = strides;
    array.data = data + index * row;
    return array;
  }

  int64_t row = 0;
  PairArray strides;
};

struct Layout {
  AttentionShape shape;
  TokenList queries;
  TokenList keys;
  PairLayout bias;
  PairLayout mask;
  PairLayout spans;

  // The row's queries from the one numbered `first` in the batch to before `end`.
  AttentionRow row_of(const Call& call, int64_t row, int64_t first, int64_t end) const {
    const TokenList listed = keys.at(call.in(kKeys));
    const int64_t first_key = listed.first_of(row) * shape.groups;
    const int32_t* places = queries.at(call.in(kQueries)).places();
    return {.row = row,
            .query_places = {places + first, places + end},
            .key_places = listed.places_of(row),
            .query = call.in(kQuery) + first * shape.heads * shape.depth,
            .key = call.in(kKey) + first_key * shape.depth,
            .value = call.in(kValue) + first_key * shape.width,
            .bias = bias.at(call.in(kBias), row),
            .mask = mask.at(call.in(kMask), row),
            .spans = spans.at(call.in(kSpans), row),
            .random_keys = shape.attending.dropped ? as_ints(call.in(kRandom)) + 2 * row : nullptr,
            .scratch = call.scratch};
  }
};

constexpr int64_t kTaskQueries = 512;

void run_forward(const Layout& layout, int64_t parts, const Call& call) {
  const int64_t heads = layout.shape.heads;
  const TokenList queries = layout.queries.at(call.in(kQueries));
  const int64_t row = call.task / parts / heads;
  if (row >= queries.rows()) return;
  const int64_t first = queries.first_of(row) + call.task % parts * kTaskQueries;
  const int64_t end = std::min(first + kTaskQueries, queries.first_of(row + 1));
  if (first >= end) return;
  attend(layout.shape, layout.row_of(call, row, first, end), call.task / parts % heads,
         call.out(0) + first * heads * layout.shape.width, call.out(1) + first * heads * 2);
}

void run_backward(const Layout& layout, const Call& call) {
  const AttentionShape& shape = layout.shape;
  const TokenList queries = layout.queries.at(call.in(kQueries));
  const int64_t row = call.task / shape.groups;
  if (row >= queries.rows()) return;
  const int64_t first = queries.first_of(row);
  const int64_t query = first * shape.heads;
  const int64_t key = layout.keys.at(call.in(kKeys)).first_of(row) * shape.groups;
  const auto out = [&](int position, int64_t offset) {
    return call.out(position) != nullptr ? call.out(position) + offset : nullptr;
  };
  attend_backward(shape, layout.row_of(call, row, first, queries.first_of(row + 1)),
                  call.task % shape.groups,
                  {.mixture = call.in(kMixture) + query * shape.width,
                   .statistics = call.in(kMixture + 1) + query * 2,
                   .given = call.in(kMixture + 2) + query * shape.width,
                   .query = out(0, query * shape.depth),
                   .key = out(1, key * shape.depth),
                   .value = out(2, key * shape.width),
                   .bias = out(3, row * shape.heads * shape.query_steps * shape.key_steps)});
}

}  // namespace

void lower_attention(Lowering& lowering, const Node& node) {
  const auto& attending = node.get<graph::Attending>();
  const graph::AttentionExtras extras = graph::attention_extras(node);
  const Value spans = attending.masked ? node.inputs.end()[-3] : Value();
  const Value queries = node.inputs.end()[-2];
  const Value keys = node.inputs.back();
  Layout layout = {.queries = TokenList::of(queries),
                   .keys = TokenList::of(keys),
                   .bias = PairLayout(extras.bias),
                   .mask = PairLayout(extras.mask),
                   .spans = PairLayout(spans)};
  const Shape& query = node.inputs[0].shape();
  const Shape& value = node.inputs[2].shape();
  layout.shape = {attending,        query[1], value[1], query[2], value[2], layout.queries.steps,
                  layout.keys.steps};

  KernelCall kernel_call = {
      .name = fmt::format("{} [{} heads of {}, {} x {}]", to_string(node.op), query[1], query[2],
                          layout.queries.steps, layout.keys.steps),
      .cycles = multiply_cycles(static_cast<double>(lowering.max_rows()) * layout.keys.steps *
                                query[1] * (query[2] + value[2])),
      .scratch = layout.shape.scratch(),
  };
  for (const Value input : {node.inputs[0], node.inputs[1], node.inputs[2], extras.bias,
                            extras.mask, spans, extras.keys, queries, keys}) {
    kernel_call.inputs.push_back(lowering.read(input));
  }
  for (int i = 0; i < node.types.size(); ++i)
    kernel_call.outputs.push_back(lowering.write(node.output(i)));

  if (node.op == Op::Attention) {
    for (int i = 0; i < 2; ++i) {
      if (kernel_call.outputs[i] == kNone)
        kernel_call.outputs[i] = lowering.new_batch(node.types[i].size());
    }
    const int64_t parts = ceil_div(queries.node().get<int64_t>(), kTaskQueries);
    kernel_call.tasks = layout.queries.max_rows * query[1] * parts;
    kernel_call.run = [=](const Call& call) { run_forward(layout, parts, call); };
  } else {
    for (int i = 0; i < 3; ++i)
      kernel_call.inputs.push_back(lowering.read(node.inputs[attending.inputs() + i]));
    kernel_call.outputs.resize(4, kNone);
    kernel_call.tasks = layout.queries.max_rows * value[1];
    kernel_call.cycles *= 2.5;
    kernel_call.run = [=](const Call& call) { run_backward(layout, call); };
  }
  lowering.add(std::move(kernel_call));
}

}  // namespace tahr::backend::cpu
