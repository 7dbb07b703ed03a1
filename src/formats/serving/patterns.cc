// A graph shares equal nodes. So a value is a function of x if writing that function of x gives the
// value again, and the patterns need not repeat the layers' formulas.

#include "formats/serving/patterns.h"

#include <array>
#include <string_view>

#include "graph/ops.h"
#include "graph/rewrites/patterns.h"
#include "nn/activations.h"

namespace tahr::formats::serving {
namespace {

using graph::Op;
using graph::Value;

/// Follows inputs, a digit each, through elementwise ops on floats. Empty if it meets another.
Value follow(Value value, std::string_view path) {
  for (const char digit : path) {
    const size_t position = digit - '0';
    if (!is_elementwise(value.op()) || position >= value.node().inputs.size()) return {};
    value = value.input(static_cast<int>(position));
    if (is_integer(value)) return {};
  }
  return value;
}

std::optional<float> constant_at(Value value, std::string_view path) {
  const Value found = follow(value, path);
  return found && found.rank() == 0 ? constant_of(found) : std::nullopt;
}

struct NamedActivation {
  const char* name;
  Function function;
  Op last;
  std::string_view path_to_x;
};

constexpr auto kActivations = std::to_array<NamedActivation>({
    {"relu", kRelu, Op::Relu, "0"},
    {"relu6", kRelu6, Op::Relu6, "0"},
    {"elu", kElu, Op::Select, "1"},
    {"selu", kSelu, Op::Mul, "01"},
    {"gelu", kGelu, Op::Mul, "00"},
    {"softplus", kSoftplus, Op::Add, "00"},
    {"softsign", kSoftsign, Op::Div, "0"},
});

Value before_reshape(Value value) { return value.op() == Op::Reshape ? value.input(0) : value; }

/// Whether each channel of `value` is its own windows' sums, times `weight`.
bool is_window_sums(Value value, float weight) {
  if (value.op() != Op::Conv) return false;
  const Value filter = value.input(1);
  const auto& window = value.node().get<graph::Window>();
  return filter.op() == Op::Broadcast && constant_of(filter.input(0)) == weight &&
         filter.shape()[filter.rank() - 2] == 1 &&
         value.shape().back() == value.input(0).shape().back() &&
         window == graph::Window{window.size, window.strides, {1, 1}, window.padding};
}

Value vector_along_last_axis(Value value) {
  const Value vector = value.input(1);
  const int64_t width = value.shape().back();
  const bool fits = value.input(0).shape() == value.shape() && is_per_channel(vector) &&
                    vector.rank() > 0 && width > 0 && vector.shape().back() == width;
  return fits ? reshape(vector, {width}) : Value();
}

}  // namespace

std::optional<Activation> as_activation(Value value) {
  for (const NamedActivation& row : kActivations) {
    const Value x = value.op() == row.last ? follow(value, row.path_to_x) : Value();
    if (x && nn::activate(row.name, x) == value) return Activation{row.function, x};
  }
  const std::optional<float> slope = constant_at(value, "21");
  if (slope && nn::rectify(value.input(1), *slope) == value) {
    return Activation{kLeakyRelu, value.input(1), slope};
  }
  return {};
}

Value sum_behind_mean(Value value) {
  if (value.op() != Op::Div || value.input(0).shape() != value.shape()) return {};
  const Value total = before_reshape(value.input(0));
  if (total.op() != Op::Sum || !total.batched()) return {};
  const Value plain = mean(total.input(0), total.node().get<graph::Axes>(), graph::Keep::Dims);
  return plain.input(1) == before_reshape(value.input(1)) ? total : Value();
}

Value sums_behind_pooling(Value value) {
  if (value.op() == Op::Conv) {
    const auto& window = value.node().get<graph::Window>();
    const auto share = static_cast<float>(1.0 / (window.size[0] * window.size[1]));
    return window.padding == graph::Padding::Valid && is_window_sums(value, share) ? value
                                                                                   : Value();
  }
  if (value.op() != Op::Div || !is_window_sums(value.input(0), 1)) return {};
  const Value sums = value.input(0);
  const Value ones = stop_gradient(select(sums.input(0), 1.0, 1.0));
  const Value counts = conv(ones, sums.input(1), sums.node().get<graph::Window>());
  return value.input(1) == counts ? sums : Value();
}

std::optional<LayerNormalization> as_layer_normalization(Value value) {
  const Value shift = bias_of(value);
  const Value scaled = shift ? value.input(0) : value;
  if (scaled.op() != Op::Mul || scaled.rank() < 2) return {};
  const Value scale = vector_along_last_axis(scaled);
  const Value x = follow(scaled, "000");
  const std::optional<float> epsilon = constant_at(scaled, "01101");
  if (!scale || !x || !epsilon || x.shape() != value.shape()) return {};
  const Value deviations = x - mean(x, {-1}, graph::Keep::Dims);
  const Value variance = mean(square(deviations), {-1}, graph::Keep::Dims);
  if (scaled.input(0) != deviations * (1 / sqrt(variance + *epsilon))) return {};
  return LayerNormalization{x, scale, shift, *epsilon};
}

Value bias_of(Value value) {
  return value.op() == Op::Add && value.rank() > 0 ? vector_along_last_axis(value) : Value();
}

}  // namespace tahr::formats::serving
