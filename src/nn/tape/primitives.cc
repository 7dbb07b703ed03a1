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
  return convolve(given.floats(), filter, slide);
}

Value drop_given(const ops::Given& given) {
  const Value rate = given.floats("rate");
  const std::optional<float> fixed = rate.rank() == 0 ? constant_of(rate) : std::nullopt;
  return drop_elements(given.floats(), given.floats("draws"),
                       fixed ? graph::Operand(*fixed) : rate);
}

Value draw(const ops::Given& given, ForwardContext& pass) {
  const Shape shape = ops::integers(given.required("shape"));
  std::optional<int64_t> seed;
  if (given.has("seed")) {
    seed = given.option("seed").as_int();
    pass.draw_as(given.required("generator").as_string());
  }
  return given.function == "normal" ? normal_draws(pass, shape, seed) : pass.uniform(shape, seed);
}

ops::Values logits(Value p) {
  const bool has_logits = p.op() == graph::Op::Softmax || p.op() == graph::Op::Sigmoid;
  return has_logits ? ops::Values{p.input(0)} : ops::Values();
}

// As products with the matrix of waves.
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

ops::Values apply_primitive(const ops::Given& given, ForwardContext& pass,
                            const Replication& replicas) {
  const std::string_view name = given.function;
  const auto shape = [&] { return ops::integers(given.required("shape")); };
  if (name == "rows") return {replicas.batch_rows(given.graph) * given.number("times", 1)};
  if (name == "join") return {replicas.batch_mean(given.floats())};
  if (name == "view") return {reshape(given.operand("x"), shape())};
  if (name == "spread") return {broadcast(given.operand("x"), shape())};
  if (name == "uniform" || name == "normal") return {draw(given, pass)};
  if (name == "logits") return logits(given.floats());
  if (name == "dropout") return {drop_given(given)};
  if (name == "fourier") return fourier(given);
  if (name == "batch_normalization") return {normalize_given(given)};
  if (name == "dot_product_attention") return {attend(given)};
  if (name == "conv") return {convolve_given(given)};
  if (name == "batch_mean") {
    const std::vector<int64_t> axes = ops::integers(given.required("axis"));
    return {mean(given.floats(), graph::Axes(axes.begin(), axes.end()), graph::Keep::Dims)};
  }
  const ops::Function* function = ops::find_function(name);
  if (function == nullptr) reject("the op '{}' is not supported", name);
  return function->apply(given);
}

}  // namespace tahr::nn
