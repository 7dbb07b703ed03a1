#include "nn/step/feed.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "graph/ops.h"
#include "nn/model/network.h"

namespace tahr::nn {
namespace {

using graph::kBatch;
using graph::Op;
using graph::Value;

Shape batch_of(Shape row) {
  row.insert(row.begin(), kBatch);
  return row;
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// `expected` with its unknown axes bound, if `given` is that but for axes of length 1.
std::optional<Shape> conform(const Shape& given, Shape expected) {
  if (fits(given, expected)) return given;
  const Shape lengths = without_ones(given);
  if (!fits(lengths, without_ones(expected))) return std::nullopt;
  auto next = lengths.begin();
  for (int64_t& length : expected) {
    if (length != 1) length = *next++;
  }
  return expected;
}

std::string row_of(const Shape& shape) { return to_string(Shape(shape.begin() + 1, shape.end())); }

void bound_sources(Value indices, int64_t rows, std::set<Value>& seen,
                   std::vector<std::optional<Bounds>>& bounds) {
  if (!seen.insert(indices).second) return;
  const Op op = indices.op();
  if (op == Op::Input) {
    std::optional<Bounds>& bound = bounds[indices.node().get<int64_t>()];
    if (bound && bound->high < rows) return;
    bound = {.high = rows - 1.0,
             .whole = true,
             .what = "token",
             .why = fmt::format("the Embedding's input_dim is {}", rows)};
  } else if (op == Op::Cast || op == Op::Reshape || op == Op::Transpose || op == Op::Concat) {
    for (const Value source : indices.node().inputs) bound_sources(source, rows, seen, bounds);
  }
}

}  // namespace

Value feed_input(graph::Graph& graph, const Shape& row, const graph::Type& expected) {
  const std::optional<Shape> shape = conform(batch_of(row), expected.shape);
  if (!shape) {
    reject("the model takes rows of shape {}, but the data's have shape {}", row_of(expected.shape),
           to_string(row));
  }
  return reshape(graph.input({expected.dtype, batch_of(row)}), *shape);
}

Bounds label_bounds(int64_t classes, std::optional<int64_t> ignored) {
  return {.high = classes - 1.0,
          .whole = true,
          .what = "label",
          .why = fmt::format("the model has {} class{}", classes, classes > 1 ? "es" : ""),
          .except = ignored};
}

Value feed_target(graph::Graph& graph, const Shape& row, const Shape& prediction,
                  const Objective& objective, std::optional<Bounds>& bounds) {
  const TargetKind kind = objective.loss ? objective.loss->target : TargetKind::Distributions;
  const Shape given = batch_of(row);
  const int axis = place_of_axis(objective.loss ? objective.loss->class_axis : -1, prediction);
  const int64_t classes = prediction[axis];
  Shape per_class = prediction;
  per_class.erase(per_class.begin() + axis);
  const auto feed = [&](DType dtype, const Shape& shape) {
    return reshape(graph.input({dtype, given}), shape);
  };

  const bool has_values = conform(given, prediction).has_value();
  if (has_values && kind != TargetKind::ClassNumbers) {
    if (kind == TargetKind::Probabilities) {
      bounds = {.high = 1, .what = "label", .why = "the loss is binary cross-entropy"};
    }
    return feed(DType::Float32, prediction);
  }
  const bool has_classes = conform(given, per_class).has_value();
  if (has_classes && (kind == TargetKind::ClassNumbers || kind == TargetKind::Distributions)) {
    bounds = label_bounds(classes, objective.loss ? objective.loss->ignored_class : std::nullopt);
    return feed(DType::Int32, per_class);
  }
  std::string_view hint;
  if (has_values) hint = "; one-hot labels need categorical_crossentropy";
  if (has_classes) hint = "; class numbers need sparse_categorical_crossentropy";
  reject("labels of shape {} do not fit the model's output '{}' of shape {}{}{}", to_string(row),
         objective.output, row_of(prediction),
         objective.loss ? " with " + objective.loss->name : "", hint);
}

Value feed_weights(graph::Graph& graph, const Shape& row) {
  return graph.input({DType::Float32, batch_of(row)});
}

void bound_tokens(const ForwardContext& context, std::vector<std::optional<Bounds>>& bounds) {
  for (const auto& [table, indices] : context.look_ups()) {
    std::set<Value> seen;
    bound_sources(indices, table->shape[0], seen, bounds);
  }
}

}  // namespace tahr::nn
