#include "nn/tape/primitives.h"

#include <cmath>
#include <numbers>

#include "graph/rewrites/patterns.h"
#include "nn/layers/noise.h"
#include "nn/layers/spatial/sliding.h"

namespace tahr::nn {
namespace {

Value convolve_given(const ops::Given& given) {
  const Value filter = given.floats("filter");
  const int rank = filter.rank() - 2;
  if (rank < 1 || rank > 3) reject("a convolution slides along 1 to 3 axes, got {}", rank);
  const Slide slide{.layout = {.rank = rank},
                    .size = {filter.shape().begin(), filter.shape().begin() + rank},
                    .strides = as_sizes(given.required("strides"), rank, 1),
                    .dilations = as_sizes(given.required("dilations"), rank, 1),
                    .padding = given.required("padding").as_string()};
  if (slide.padding != "valid" && slide.padding != "same") {
    reject("padding: '{}' is not supported", slide.padding);
  }
  expect_rank(given.floats().shape(), rank + 2, "(batch, ..., channels)");
  if (given.flag("transposed")) {
    const Config& added = given.option("output_padding");
    return convolve_transposed(given.floats(), filter, slide,
                               added.is_null() ? Shape() : as_sizes(added, rank, 0));
  }
  return convolve(given.floats(), filter, slide);
}

Value drop_given(const ops::Given& given) {
  const Value rate = given.floats("rate");
  const std::optional<float> fixed = rate.rank() == 0 ? constant_of(rate) : std::nullopt;
  return drop_elements(given.floats(), given.floats("draws"),
                       fixed ? graph::Operand(*fixed) : rate);
}

Value draw(const ops::Given& given, ForwardContext& context) {
  const Shape shape = ops::integers(given.required("shape"));
  std::optional<int64_t> seed;
  if (given.has("seed")) seed = given.option("seed").as_int();
  std::string before = context.draw_as(seed ? given.required("generator").as_string() : "");
  const Value draws = given.function == "normal" ? normal_draws(context, shape, seed)
                                                 : context.uniform(shape, seed);
  context.draw_as(std::move(before));
  return draws;
}

ops::Values logits(Value p) {
  // A gradient may have to end at a mark, or be taken there, so the mark must not be bypassed.
  if (p.op() == graph::Op::Mark && !logits(p.input(0)).empty()) {
    const Value safe = clip(p, 1e-30, 1 - 0x1p-24);
    return {p.input(0).op() == graph::Op::Sigmoid ? log(safe) - log1p(-safe) : log(safe)};
  }
  const bool has_logits = p.op() == graph::Op::Softmax || p.op() == graph::Op::Sigmoid;
  return has_logits ? ops::Values{p.input(0)} : ops::Values();
}

// Each of `rows` [..., width] is added to the row of a table that `indices` [...] names.
Value scatter_add(Value rows, Value indices, int64_t count, const Replication& replicas) {
  if (rows.rank() < 2 || Shape(rows.shape().begin(), rows.shape().end() - 1) != indices.shape()) {
    reject("rows of shape {} do not fit indices of shape {}", to_string(rows.shape()),
           to_string(indices.shape()));
  }
  const graph::Type table{DType::Float32, {count, rows.shape().back()}};
  const Value sums = rows.graph()
                         .add(graph::Op::ScatterAdd, {rows, cast(indices, DType::Int32)}, {}, table)
                         .output();
  return rows.batched() ? replicas.batch_sum(sums) : sums;
}

// Each replica puts its rows in their places among zeros, and those arrays are added.
Value all_rows(Value x, Value places, int64_t count, const Replication& replicas) {
  const auto gathered = [&](Value part) {
    const Value rows = reshape(cast(part, DType::Float32), {graph::kBatch, x.type().size()});
    const Value whole =
        reshape(scatter_add(rows, places, count, replicas), x.type().with_rows(count));
    return cast(whole, x.type().dtype);
  };
  if (!graph::is_integer(x)) return gathered(x);
  // Integers are gathered in two halves, each of which a float holds exactly.
  const Value unit = x.graph().constant(Tensor::of<int32_t>({}, {1 << 16}));
  return gathered(floor_quotient(x, unit)) * unit + gathered(floor_remainder(x, unit));
}

Value add_along(Value x, Value indices, int64_t length) {
  if (x.shape() != indices.shape() || x.rank() < (x.batched() ? 2 : 1)) {
    reject_mixing("adding along the batch axis");
  }
  graph::Type sums = x.type();
  sums.shape.back() = length;
  return x.graph().add(graph::Op::TakeAlongGrad, {x, indices}, {}, sums).output();
}

// The discrete Fourier transform, as products with the matrix of sines and cosines.
ops::Values fourier(const ops::Given& given) {
  const Value real = given.floats("real");
  const Value imaginary = given.floats("imaginary");
  const int64_t length = real.shape().back();
  check_size({length, length});
  Tensor cosines(DType::Float32, {length, length});
  Tensor sines(DType::Float32, {length, length});
  for (int64_t i = 0; i < length * length; ++i) {
    const auto turns = static_cast<double>(i / length * (i % length) % length);
    const double angle = -2 * std::numbers::pi * turns / static_cast<double>(length);
    cosines.values<float>()[i] = static_cast<float>(std::cos(angle));
    sines.values<float>()[i] = static_cast<float>(std::sin(angle));
  }
  const auto times = [&](Value x, const Tensor& waves) {
    return matmul(x, given.graph.constant(waves));
  };
  return {times(real, cosines) - times(imaginary, sines),
          times(real, sines) + times(imaginary, cosines)};
}

Value normalize_given(const ops::Given& given) {
  Value factor = 1 / sqrt(given.floats("variance") + given.required("epsilon").as_number());
  if (given.has("scale")) factor = factor * given.floats("scale");
  const Value y = (given.floats() - given.floats("mean")) * factor;
  return given.has("offset") ? y + given.floats("offset") : y;
}

// The operands are [..., steps, heads, depth], all with as many heads.
Value attend(const ops::Given& given) {
  const Value query = given.floats("query");
  const Value key = given.floats("key");
  const Value scale = given.has("scale") ? given.floats("scale")
                                         : given.graph.scalar(1 / std::sqrt(query.shape().back()));
  Value scores = einsum("...tnh,...snh->...nts", {query * scale, key});
  if (given.has("bias")) scores = scores + given.floats("bias");
  Value allowed = given.has("mask") ? truth(given.operand("mask")) : Value();
  if (given.flag("is_causal")) {
    const Value earlier =
        band(query, key, 0, static_cast<double>(graph::kFarEnd), query.rank() - 3);
    allowed = allowed ? allowed * earlier : earlier;
  }
  const Value shares =
      allowed ? masked_softmax(scores, allowed, {scores.rank() - 1}, false) : softmax(scores);
  return einsum("...nts,...snh->...tnh", {shares, given.floats("value")});
}

}  // namespace

ops::Values apply_primitive(const ops::Given& given, ForwardContext& context,
                            const Replication& replicas) {
  const std::string_view name = given.function;
  const auto shape = [&] { return ops::integers(given.required("shape")); };
  if (name == "rows") return {replicas.batch_rows(given.graph) * given.number("times", 1)};
  if (name == "join") return {replicas.batch_mean(given.floats())};
  if (name == "view") return {reshape(given.operand("x"), shape())};
  if (name == "spread") return {broadcast(given.operand("x"), shape())};
  if (name == "uniform" || name == "normal") return {draw(given, context)};
  if (name == "logits") return logits(given.floats());
  if (name == "dropout") return {drop_given(given)};
  if (name == "fourier") return fourier(given);
  if (name == "batch_normalization") return {normalize_given(given)};
  if (name == "dot_product_attention") return {attend(given)};
  if (name == "conv") return {convolve_given(given)};
  const auto integers = [&](const char* key) { return cast(given.operand(key), DType::Int32); };
  const auto count = [&](const char* key) { return given.required(key).as_int(); };
  if (name == "all_rows") {
    return {all_rows(given.operand("x"), integers("places"), count("count"), replicas)};
  }
  if (name == "gather") return {gather(given.operand("table"), integers("indices"))};
  if (name == "scatter_add") {
    return {scatter_add(given.floats("rows"), integers("indices"), count("count"), replicas)};
  }
  if (name == "add_along") return {add_along(given.floats(), integers("indices"), count("length"))};
  if (name == "batch_mean") {
    const std::vector<int64_t> axes = ops::integers(given.required("axis"));
    return {mean(given.floats(), graph::Axes(axes.begin(), axes.end()), graph::Keep::Dims)};
  }
  const ops::Function* function = ops::find_function(name);
  if (function == nullptr) reject("the op '{}' is not supported", name);
  return function->apply(given);
}

}  // namespace tahr::nn
