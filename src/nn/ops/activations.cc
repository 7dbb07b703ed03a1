// The activations, as functions with their parameters.

#include "nn/activations.h"

#include <array>
#include <cmath>

#include "graph/fused/fused_ops.h"
#include "nn/ops/function.h"

namespace tahr::nn::ops {
namespace {

Values as_named(const Given& given) {
  return {activate(std::string(given.function), given.floats())};
}

Values relu_of_any_type(const Given& given) {
  const Value x = given.operand("x");
  return {x.type().dtype == DType::Int32 ? maximum(x, 0) : relu(x)};
}

template <bool kLogarithm>
Values softmax(const Given& given) {
  const Value x = given.floats();
  const bool by_default = given.settings.find("axis") == nullptr;
  return {softmax_over(x, by_default ? graph::Axes{inner_axis(-1, x.rank())} : given.axes(x.rank()),
                       kLogarithm)};
}

Values sparsemax(const Given& given) {
  const Value x = given.floats();
  const graph::Axes order = swapped_axes(x.rank(), given.axis(x.rank(), -1), x.rank() - 1);
  return {transpose(activate("sparsemax", transpose(x, order)), order)};
}

Values gelu(const Given& given) {
  return {plain_gelu(given.floats(), given.option("approximate") != false)};
}

Values celu(const Given& given) {
  const double alpha = given.number("alpha", 1);
  const Value x = given.floats();
  return {relu(x) + (exp(minimum(x, 0) / alpha) - 1) * alpha};
}

Values relu_with_options(const Given& given) {
  const Config& most = given.option("max_value");
  return {rectify(given.floats(), given.number("negative_slope", 0),
                  most.is_null() ? std::nullopt : std::optional(most.as_number()),
                  given.number("threshold", 0))};
}

Values threshold(const Given& given) {
  const Value x = given.floats();
  return {select(greater(x, given.floats("threshold")), x, given.floats("default_value"))};
}

constexpr Function plain(std::string_view class_name) {
  return {"ops.nn", class_name, "x", "", as_named};
}

constexpr auto kFunctions = std::to_array<Function>({
    {"ops.nn", "Relu", "x", "", relu_of_any_type},
    plain("Relu6"),
    plain("Sigmoid"),
    plain("HardSigmoid"),
    plain("LogSigmoid"),
    plain("SparseSigmoid"),
    plain("Silu"),
    plain("HardSilu"),
    plain("Selu"),
    plain("Softplus"),
    plain("SparsePlus"),
    plain("Softsign"),
    plain("HardTanh"),
    plain("TanhShrink"),
    {"activations.activations", "Mish", "x", "", as_named},
    {"activations.activations", "ReLU", "x", "negative_slope max_value threshold",
     relu_with_options},
    {"ops.nn", "Softmax", "x", "axis", softmax<false>},
    {"ops.nn", "LogSoftmax", "x", "axis", softmax<true>},
    {"ops.nn", "Sparsemax", "x", "axis", sparsemax},
    {"ops.nn", "Gelu", "x", "approximate", gelu},
    {"ops.nn", "Celu", "x", "alpha", celu},
    {"ops.nn", "Threshold", "x", "threshold default_value", threshold},
    {"ops.nn", "Elu", "x", "alpha",
     [](const Given& g) { return Values{elu(g.floats(), g.number("alpha", 1))}; }},
    {"ops.nn", "LeakyRelu", "x", "negative_slope",
     [](const Given& g) { return Values{rectify(g.floats(), g.number("negative_slope", 0.2))}; }},
    {"ops.nn", "Glu", "x", "axis",
     [](const Given& g) { return Values{glu(g.floats(), g.axis(g.floats().rank(), -1))}; }},
    {"ops.nn", "HardShrink", "x", "threshold",
     [](const Given& g) { return Values{hard_shrink(g.floats(), g.number("threshold", 0.5))}; }},
    {"ops.nn", "SoftShrink", "x", "threshold",
     [](const Given& g) { return Values{soft_shrink(g.floats(), g.number("threshold", 0.5))}; }},
    {"ops.nn", "Squareplus", "x", "b",
     [](const Given& g) { return Values{squareplus(g.floats(), g.number("b", 4))}; }},
});

}  // namespace

std::span<const Function> activation_functions() { return kFunctions; }

}  // namespace tahr::nn::ops
