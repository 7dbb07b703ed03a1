// The cross-entropies, as functions with a value for each row or element.

#include <array>

#include "nn/layers/support.h"
#include "nn/measures/crossentropy.h"
#include "nn/model/network.h"
#include "nn/ops/function.h"

namespace tahr::nn::ops {
namespace {

void expect_alike(Value target, Value output) {
  if (fits(target.shape(), output.shape())) return;
  reject("labels of shape {} do not fit an output of shape {}", to_string(target.shape()),
         to_string(output.shape()));
}

Value with_classes_last(const Given& given, Value x) {
  return move_axis(x, given.axis(x.rank(), -1), x.rank() - 1);
}

Value probabilities(const Given& given) {
  const Value output = with_classes_last(given, given.floats("output"));
  return given.flag("from_logits") ? softmax(output) : output;
}

Values categorical(const Given& given) {
  expect_alike(given.floats("target"), given.floats("output"));
  return {categorical_crossentropy(with_classes_last(given, given.floats("target")),
                                   probabilities(given), given.number("epsilon", kEpsilon))};
}

Values sparse_categorical(const Given& given) {
  const Value p = probabilities(given);
  Value labels = cast(given.operand("target"), DType::Int32);
  if (labels.rank() == p.rank() && labels.shape().back() == 1)
    labels = drop_axis(labels, p.rank() - 1);
  const Value y = one_hot(labels, p.shape().back());
  expect_alike(y, p);
  return {categorical_crossentropy(y, p, given.number("epsilon", kEpsilon))};
}

Values binary(const Given& given) {
  const Value y = given.floats("target");
  const Value output = given.floats("output");
  expect_alike(y, output);
  return {binary_crossentropy(y, given.flag("from_logits") ? sigmoid(output) : output,
                              given.number("epsilon", kEpsilon))};
}

constexpr auto kFunctions = std::to_array<Function>({
    {"ops.nn", "BinaryCrossentropy", "target output", "from_logits", binary},
    {"ops.nn", "CategoricalCrossentropy", "target output", "from_logits axis", categorical},
    {"ops.nn", "SparseCategoricalCrossentropy", "target output", "from_logits axis",
     sparse_categorical},
});

}  // namespace

std::span<const Function> loss_functions() { return kFunctions; }

}  // namespace tahr::nn::ops
