// The ops that take a line or a few of StableHLO, and the choice of a rule for the rest.

#include <cmath>

#include "backend/xla/lower/rules.h"
#include "core/fail.h"
#include "core/random.h"

namespace tahr::backend::xla {
namespace {

using namespace hlo;
using graph::Op;

Axes widen(const graph::Axes& axes) { return {axes.begin(), axes.end()}; }

Array with_last_axis(Array x) {
  Shape shape = x.shape();
  shape.push_back(1);
  return reshape(x, shape);
}

Array elementwise(const Site& site) {
  const Array a = site.input(0);
  const Array b = site.node.inputs.size() > 1 ? site.input(1) : Array();
  switch (site.node.op) {
    case Op::Neg: return unary("negate", a);
    case Op::Abs: return unary("abs", a);
    case Op::Sign: return unary("sign", a);
    case Op::Exp: return unary("exponential", a);
    case Op::Log: return unary("log", a);
    case Op::Log1p: return unary("log_plus_one", a);
    case Op::Sqrt: return unary("sqrt", a);
    case Op::Tanh: return unary("tanh", a);
    case Op::Sigmoid: return unary("logistic", a);
    case Op::Relu: return binary("maximum", a, 0);
    case Op::Relu6: return clamp(a, 0, 6);
    case Op::Sin: return unary("sine", a);
    case Op::Cos: return unary("cosine", a);
    case Op::Atan: return binary("atan2", a, 1);
    case Op::Erf: return a.code().emit("chlo.erf", {a}, {a.type()})[0];
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div:
    case Op::Quotient: return a / b;
    case Op::Pow: return binary("power", a, b);
    case Op::Maximum: return binary("maximum", a, b);
    case Op::Minimum: return binary("minimum", a, b);
    case Op::Greater: return indicator(compare(a, "GT", b));
    case Op::GreaterEqual: return indicator(compare(a, "GE", b));
    case Op::Equal: return indicator(compare(a, "EQ", b));
    case Op::Select: return select(compare(a, "NE", 0), b, site.input(2));
    default: fail("no StableHLO for {}", to_string(site.node.op));
  }
}

Array sum_of(const Site& site) {
  const bool mixes_rows = site.node.inputs[0].batched() && !site.node.output().batched();
  const Array x = mixes_rows ? site.replica.real_rows(site.input(0)) : site.input(0);
  return reshape(sum(x, widen(site.node.get<graph::Axes>())), site.shape());
}

Arrays moments(const Site& site) {
  const Array x = site.input(0);
  const int64_t places = site.node.inputs[0].type().size() / x.shape().back();
  const auto mean_of = [&](Array batch) {
    return sum(site.replica.real_rows(batch), axes_from(0, x.rank() - 1)) /
           (site.replica.rows() * static_cast<double>(places));
  };
  const Array mean = mean_of(x);
  const Array deviation = x - mean;
  return {mean, mean_of(deviation * deviation)};
}

Array argmax(Array x) {
  const int last = x.rank() - 1;
  const Array wins =
      binary("or", compare(x, "EQ", with_last_axis(max(x, {last}))), compare(x, "NE", x));
  const Array places = iota(x.code(), {Element::Int32, x.shape()}, last);
  return min(select(wins, places, static_cast<double>(x.shape()[last] - 1)), {last});
}

Array top_k(Array x, const Shape& shape) {
  // XLA orders floats by their bits, which tells apart the signs of zero and of NaN.
  if (x.element() == Element::Float32) {
    x = select(compare(x, "NE", x), NAN, select(compare(x, "EQ", 0), 0, x));
  }
  return x.code().emit("chlo.top_k", {x}, {{x.element(), shape}, {Element::Int32, shape}},
                       fmt::format("k = {} : i64", shape.back()))[1];
}

// The places that TakeAlong's `indices` name, in the flattened array of that `shape`.
Array flat_places(Array indices, const Shape& shape) {
  const auto length = static_cast<double>(shape.back());
  const int64_t lines = element_count(shape) / shape.back();
  const Array given = reshape(indices, {lines, indices.shape().back()});
  const Array within = clamp(select(compare(given, "LT", 0), given + length, given), 0, length - 1);
  return reshape(iota(given.code(), given.type(), 0) * length + within, indices.shape());
}

Array take_along(Array x, Array indices) {
  return gather(reshape(x, {element_count(x.shape())}), 0, flat_places(indices, x.shape()));
}

Array take_along_grad(Array dy, Array indices, const Shape& shape) {
  return reshape(scatter_add(with_last_axis(dy), flat_places(indices, shape), element_count(shape)),
                 shape);
}

Array softmax(Array x, bool logarithm) {
  const Axes last = {x.rank() - 1};
  const Array shifted = x - with_last_axis(max(x, last));
  const Array powers = unary("exponential", shifted);
  const Array total = with_last_axis(sum(powers, last));
  return logarithm ? shifted - unary("log", total) : powers / total;
}

Array one_hot(Array indices, const Shape& shape) {
  const Array places = iota(indices.code(), {Element::Int32, shape}, indices.rank());
  return indicator(compare(places, "EQ", with_last_axis(indices)));
}

Array scatter_rows(const Site& site) {
  // A recurrent layer behind a look-up has summed its table's gradient already.
  if (const Array summed = site.replica[site.node.output()]) return summed;
  const int64_t count = site.shape()[0];
  const bool is_batch = site.node.inputs[0].batched();
  return scatter_add(is_batch ? site.replica.real_rows(site.input(0)) : site.input(0),
                     clamp(site.input(1), 0, static_cast<double>(count - 1)), count);
}

// As in core/random.h.
Array random_bits(Array key0, Array key1, Operand index) {
  const auto stir = [](Array x, int bits) {
    return binary("xor", x, binary("shift_right_logical", x, bits));
  };
  const Array x = binary("xor", stir(index + key0, 16) * kBitsMultiplier1, key1);
  return stir(stir(x, 15) * kBitsMultiplier2, 16);
}

Array random_uniform(const Site& site) {
  Code& code = site.replica.code();
  const Array keys = bitcast(site.input(0), Element::UInt32);
  const Array key0 = slice(keys, 1, 0, 1);
  const Array key1 = slice(keys, 1, 1, 2);
  const auto stream = static_cast<uint32_t>(site.node.get<int64_t>());
  const Array index = iota(code, {Element::UInt32, {1, site.node.types[0].size()}}, 1);
  const Array bits =
      random_bits(random_bits(key0, key1, stream), random_bits(key1, key0, ~stream), index);
  return reshape(convert(binary("shift_right_logical", bits, 8), Element::Float32) * 0x1p-24,
                 site.shape());
}

Array product(const Site& site) {
  const Array a = site.input(0);
  const int64_t last = a.rank() - 1;
  Contraction contraction = {{last}, {site.node.op == Op::MatMul ? 0 : 1}};
  if (site.node.op == Op::MatMulWeightGrad) contraction = {axes_from(0, last), axes_from(0, last)};
  if (site.node.op == Op::BatchMatMul) {
    const auto [swaps_a, swaps_b] = site.node.get<graph::Transposes>();
    contraction = {{swaps_a ? last - 1 : last}, {swaps_b ? last : last - 1}, last - 1};
  }
  return dot(a, site.input(1), contraction, site.arithmetic);
}

Array move_elements(const Site& site) {
  const graph::Node& node = site.node;
  const Array x = site.input(0);
  switch (node.op) {
    case Op::Reshape: return reshape(x, site.shape());
    case Op::Broadcast: return broadcast(x, site.shape());
    case Op::Transpose: return transpose(x, widen(node.get<graph::Axes>()));
    case Op::Reverse: return reverse(x, {node.get<int64_t>()});
    case Op::Concat: {
      Arrays parts;
      for (const graph::Value part : node.inputs) parts.push_back(site.replica[part]);
      return concat(parts, static_cast<int>(node.get<int64_t>()));
    }
    default: {
      const auto [axis, begin, end] = node.get<graph::Range>();
      return node.op == Op::Slice ? slice(x, axis, begin, end)
                                  : pad(x, axis, begin, site.shape()[axis] - end);
    }
  }
}

}  // namespace

Arrays lower_op(const Site& site) {
  const graph::Node& node = site.node;
  const Array x = site.input(0);
  switch (node.op) {
    case Op::Mark:
    case Op::StopGradient: return {x};
    case Op::Cast: return {convert(x, element_of(node.types[0].dtype))};
    case Op::Reshape:
    case Op::Broadcast:
    case Op::Transpose:
    case Op::Concat:
    case Op::Slice:
    case Op::Pad:
    case Op::Reverse: return {move_elements(site)};

    case Op::Sum: return {sum_of(site)};
    case Op::Max: return {reshape(max(x, widen(node.get<graph::Axes>())), site.shape())};
    case Op::Moments: return moments(site);
    case Op::ArgMax: return {argmax(x)};
    case Op::TopK: return {top_k(x, site.shape())};
    case Op::Softmax:
    case Op::LogSoftmax: return {softmax(x, node.op == Op::LogSoftmax)};

    case Op::OneHot: return {one_hot(x, site.shape())};
    case Op::Gather: return {gather(x, 0, site.input(1))};
    case Op::ScatterAdd: return {scatter_rows(site)};
    case Op::TakeAlong: return {take_along(x, site.input(1))};
    case Op::TakeAlongGrad: return {take_along_grad(x, site.input(1), site.shape())};
    case Op::RandomUniform: return {random_uniform(site)};

    case Op::MatMul:
    case Op::MatMulInputGrad:
    case Op::MatMulWeightGrad:
    case Op::BatchMatMul: return {product(site)};
    case Op::Conv: return {lower_conv(site)};
    case Op::ConvInputGrad: return {lower_conv_input_grad(site)};
    case Op::ConvFilterGrad: return {lower_conv_filter_grad(site)};
    case Op::MaxPool: return lower_max_pool(site);
    case Op::MaxPoolGrad: return {lower_max_pool_grad(site)};
    case Op::Resize:
    case Op::ResizeGrad: return {lower_resize(site)};
    case Op::Warp:
    case Op::WarpGrad: return {lower_warp(site)};
    case Op::Attention:
    case Op::AttentionGrad: return lower_attention(site);
    case Op::Scan: return lower_scan(site);
    case Op::Recurrent: return lower_recurrent(site);
    case Op::RecurrentGrad: return lower_recurrent_grad(site);
    default: return {elementwise(site)};
  }
}

}  // namespace tahr::backend::xla
