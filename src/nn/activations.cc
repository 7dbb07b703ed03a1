#include "nn/activations.h"

#include <array>

#include "core/fail.h"
#include "graph/fused/fused_ops.h"
#include "graph/ops.h"
#include "nn/array_ops.h"

namespace tahr::nn {
namespace {

using graph::Value;

Value hard_sigmoid(Value x) { return relu6(x + 3.0) / 6.0; }
Value hard_silu(Value x) { return x * hard_sigmoid(x); }
Value silu(Value x) { return x * sigmoid(x); }

// An element is in the support if the others' lead over it sums to less than 1, so nothing is
// sorted.
Value sparsemax(Value x) {
  const Value leads = relu(expand_dims(x, x.rank() - 1) - expand_dims(x, x.rank()));
  const Value support = greater(1, sum(leads, {-1}));
  const auto total = [](Value values) { return sum(values, {-1}, graph::Keep::Dims); };
  return select(support, x - (total(select(support, x, 0)) - 1) / total(support), 0);
}

Value sparse_plus(Value x) { return select(greater_equal(x, 1), x, square(relu(x + 1)) * 0.25); }

struct ActivationRow {
  std::string_view name;
  Value (*apply)(Value);
  bool elementwise = true;
};

constexpr auto kActivations = std::to_array<ActivationRow>({
    {"linear", [](Value x) { return x; }},
    {"relu", graph::relu},
    {"sigmoid", graph::sigmoid},
    {"tanh", graph::tanh},
    {"softmax", graph::softmax, false},
    {"log_softmax", graph::log_softmax, false},
    {"sparsemax", sparsemax, false},
    {"glu", [](Value x) { return glu(x, x.rank() - 1); }, false},
    {"celu", [](Value x) { return elu(x, 1); }},
    {"elu", [](Value x) { return elu(x, 1); }},
    {"exponential", graph::exp},
    {"gelu", [](Value x) { return plain_gelu(x, false); }},
    {"hard_shrink", [](Value x) { return hard_shrink(x, 0.5); }},
    {"hard_sigmoid", hard_sigmoid},
    {"hard_sigmoid_keras2", [](Value x) { return clip(x * 0.2 + 0.5, 0, 1); }},
    {"hard_silu", hard_silu},
    {"hard_swish", hard_silu},
    {"hard_tanh", [](Value x) { return clip(x, -1, 1); }},
    {"leaky_relu", [](Value x) { return rectify(x, 0.2); }},
    {"log_sigmoid", [](Value x) { return -softplus(-x); }},
    {"mish", [](Value x) { return x * tanh(softplus(x)); }},
    {"relu6", graph::relu6},
    {"selu", [](Value x) { return elu(x, 1.6732632423543772) * 1.0507009873554805; }},
    {"silu", silu},
    {"soft_shrink", [](Value x) { return soft_shrink(x, 0.5); }},
    {"softplus", softplus},
    {"softsign", [](Value x) { return x / (abs(x) + 1.0); }},
    {"sparse_plus", sparse_plus},
    {"sparse_sigmoid", [](Value x) { return clip(x + 1, 0, 2) * 0.5; }},
    {"squareplus", [](Value x) { return squareplus(x, 4); }},
    {"swish", silu},
    {"tanh_shrink", [](Value x) { return x - tanh(x); }},
});

const ActivationRow& row_named(const std::string& name) {
  return find_named(kActivations, {.name = name}, "activation");
}

}  // namespace

void read_activation(OptionReader& reader, std::string_view key, std::string& name) {
  Config value = name;
  reader.any(key, value, [&](const Config& given) {
    const Spec spec = Spec::parse(given.is_null() ? "linear" : given);
    if (spec.name.empty()) reject("it is required");
    if (!spec.bare) reject("expected an activation's name, got the object '{}'", spec.name);
    return name = find_named(kActivations, spec, "activation").name;
  });
}

Value activate(const std::string& name, Value x) { return row_named(name).apply(x); }

bool is_elementwise_activation(const std::string& name) { return row_named(name).elementwise; }

std::vector<std::string_view> activation_names() {
  std::vector<std::string_view> names;
  names.reserve(std::size(kActivations));
  for (const ActivationRow& row : kActivations) names.push_back(row.name);
  return names;
}

Value elu(Value x, double alpha) {
  // The branch not taken must stay finite, or its zero gradient would become NaN.
  const Value positive = greater(x, 0.0);
  return select(positive, x, (exp(select(positive, 0.0, x)) - 1.0) * alpha);
}

Value rectify(Value x, double slope, std::optional<double> most, double threshold) {
  if (slope != 0 && threshold == 0 && !most) return select(greater_equal(x, 0.0), x, x * slope);
  Value y = threshold == 0 ? relu(x) : select(greater(x, threshold), x, 0.0);
  if (most) y = threshold == 0 && *most == 6 ? relu6(x) : minimum(y, *most);
  return slope == 0 ? y : y - relu(threshold - x) * slope;
}

Value glu(Value x, int axis) {
  const int64_t length = x.shape()[axis];
  if (length == kUnknown) {
    const auto half = [&](int which) {
      return stand_in(graph::Intent::Part, {x}, x.shape(), {axis, which, 2});
    };
    return half(0) * sigmoid(half(1));
  }
  if (length % 2 != 0) reject("glu needs an axis of even length, got {}", length);
  return slice(x, axis, 0, length / 2) * sigmoid(slice(x, axis, length / 2, length));
}

Value hard_shrink(Value x, double threshold) { return select(greater(abs(x), threshold), x, 0); }
Value soft_shrink(Value x, double threshold) { return relu(x - threshold) - relu(-threshold - x); }
Value squareplus(Value x, double b) { return (x + sqrt(square(x) + b)) * 0.5; }

Value softplus(Value x) { return maximum(x, 0.0) + log1p(exp(-abs(x))); }

}  // namespace tahr::nn
