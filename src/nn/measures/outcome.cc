#include "nn/measures/outcome.h"

#include <numeric>

#include "core/fail.h"
#include "nn/errors.h"

namespace tahr::nn {
namespace {

using graph::kBatch;
using graph::Value;

Shape row_of(Value batch) { return {batch.shape().begin() + 1, batch.shape().end()}; }

}  // namespace

MetricSums row_mean(Value sum) {
  return {{sum}, [](std::span<const double> totals, double rows) { return totals[0] / rows; }};
}

int place_of_axis(int64_t axis, const Shape& prediction) {
  const int64_t place = axis < 0 ? axis + std::ssize(prediction) : axis;
  if (place < 1 || place >= std::ssize(prediction)) {
    reject("the axis {} of a loss or metric is not within a row of an output with {} axes", axis,
           prediction.size());
  }
  return static_cast<int>(place);
}

bool has_class_numbers(const Outcome& outcome) {
  return outcome.target.type().dtype == DType::Int32;
}

Value expected_values(const Outcome& outcome) {
  if (!has_class_numbers(outcome)) return outcome.target;
  return one_hot(outcome.target, outcome.prediction.shape().back());
}

Value expected_classes(const Outcome& outcome) {
  return has_class_numbers(outcome) ? cast(outcome.target, DType::Float32)
                                    : top_class(outcome.target);
}

Value top_class(Value scores) { return cast(argmax(scores), DType::Float32); }

Value aligned(Value weights, Value values) {
  Shape lengths = row_of(weights);
  std::erase(lengths, 1);
  Shape shape = {kBatch};
  auto next = lengths.begin();
  for (const int64_t length : row_of(values)) {
    if (length != 1 && next != lengths.end() && *next != length) break;
    shape.push_back(length == 1 || next == lengths.end() ? 1 : *next++);
  }
  if (next != lengths.end()) {
    throw ShapeError(fmt::format(
        "sample weights or a mask of shape {} for each row do not fit a loss or metric that has "
        "values of shape {} for each row",
        to_string(row_of(weights)), to_string(row_of(values))));
  }
  return reshape(weights, shape);
}

Value weigh(Value values, Value weights) {
  if (!weights) return values;
  const Value each = aligned(weights, values);
  return select(each, values * each, 0.0);
}

Value both(Value a, Value b, Value values) {
  if (!a || !b) return a ? a : b;
  return aligned(a, values) * aligned(b, values);
}

Value without_padding(Value target, Value weights) {
  if (!weights) return target;
  const Value kept = select(aligned(weights, target), cast(target, DType::Float32), 0.0);
  return cast(kept, target.type().dtype);
}

Value sum_of_row_means(Value values) {
  graph::Axes within_row(values.rank() - 1);
  std::iota(within_row.begin(), within_row.end(), 1);
  return sum(mean(values, within_row));
}

MetricSums weighted_mean(Value values, Value weights) {
  if (!weights) return row_mean(sum_of_row_means(values));
  return {{sum_of_row_means(weigh(values, weights)), sum_of_row_means(weights)},
          [](std::span<const double> totals, double) { return ratio(totals[0], totals[1]); }};
}

Value histogram(Value bins, Value weights, int64_t count) {
  constexpr int64_t kMostBins = int64_t{1} << 22;
  if (count > kMostBins) reject("a metric needs {} counters; the limit is {}", count, kMostBins);
  graph::Graph& graph = bins.graph();
  const Value shares = broadcast(weights ? aligned(weights, bins) : graph.scalar(1), bins.shape());
  const int64_t size = bins.type().size();
  return graph
      .add(graph::Op::ScatterAdd,
           {reshape(shares, {kBatch, size, 1}), cast(reshape(bins, {kBatch, size}), DType::Int32)},
           {}, {DType::Float32, {count, 1}})
      .output();
}

Value along_last_axis(Value like, const std::vector<double>& numbers, std::string_view option) {
  if (numbers.size() == 1) return like.graph().scalar(numbers[0]);
  if (std::ssize(numbers) != like.shape().back()) {
    reject("{} has {} numbers, but the output has {} classes", option, numbers.size(),
           like.shape().back());
  }
  return like.graph().constant(
      Tensor::of<float>({std::ssize(numbers)}, std::vector<float>(numbers.begin(), numbers.end())));
}

}  // namespace tahr::nn
