#include "nn/activations.h"

#include <array>
#include <numbers>

#include "core/fail.h"
#include "graph/ops.h"

namespace tahr::nn {
namespace {

using graph::Value;

Value elu(Value x, double alpha) {
  // The branch not taken must stay finite, or its zero gradient would become NaN.
  const Value positive = greater(x, 0.0);
  return select(positive, x, (exp(select(positive, 0.0, x)) - 1.0) * alpha);
}

Value relu6(Value x) { return minimum(relu(x), 6.0); }
Value hard_sigmoid(Value x) { return relu6(x + 3.0) / 6.0; }
Value hard_silu(Value x) { return x * hard_sigmoid(x); }
Value silu(Value x) { return x * sigmoid(x); }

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
    {"elu", [](Value x) { return elu(x, 1); }},
    {"exponential", graph::exp},
    {"gelu", [](Value x) { return x * 0.5 * (erf(x * (1 / std::numbers::sqrt2)) + 1.0); }},
    {"hard_sigmoid", hard_sigmoid},
    {"hard_silu", hard_silu},
    {"hard_swish", hard_silu},
    {"leaky_relu", [](Value x) { return select(greater_equal(x, 0.0), x, x * 0.2); }},
    {"mish", [](Value x) { return x * tanh(softplus(x)); }},
    {"relu6", relu6},
    {"selu", [](Value x) { return elu(x, 1.6732632423543772) * 1.0507009873554805; }},
    {"silu", silu},
    {"softplus", softplus},
    {"softsign", [](Value x) { return x / (abs(x) + 1.0); }},
    {"swish", silu},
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

Value softplus(Value x) { return maximum(x, 0.0) + log1p(exp(-abs(x))); }

}  // namespace tahr::nn
