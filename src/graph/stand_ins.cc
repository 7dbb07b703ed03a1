#include "graph/stand_ins.h"

#include <algorithm>
#include <numeric>

#include "graph/lengths.h"
#include "graph/ops.h"

namespace tahr::graph {
namespace {

/// The products of the lengths before, between and after the unknown ones.
std::vector<double> stretches(const Shape& shape) {
  std::vector<double> products = {1};
  for (const int64_t length : shape) {
    if (length == kUnknown) products.push_back(1);
    if (length > 0) products.back() *= static_cast<double>(length);
  }
  return products;
}

}  // namespace

Value stand_in(Intent intent, std::vector<Value> operands, const Shape& shape,
               std::vector<int64_t> numbers) {
  const Value x = operands.at(0);
  const StandIn meaning = {intent, std::move(numbers)};
  return x.graph().add(Op::StandIn, std::move(operands), meaning, {x.type().dtype, shape}).output();
}

bool is_stand_in(Value value, Intent intent) {
  return value.op() == Op::StandIn && value.node().get<StandIn>().intent == intent;
}

bool tells_lengths(const Shape& from, const Shape& to) {
  return std::ranges::count(to, kUnknown) < 2 || stretches(from) == stretches(to);
}

Value merge_axes(Value x, int first, int count) {
  Shape shape = x.shape();
  const Shape merged(shape.begin() + first, shape.begin() + first + count);
  shape.erase(shape.begin() + first + 1, shape.begin() + first + count);
  if (merged[0] != kBatch) {
    shape[first] = is_known(merged) ? element_count(merged) : kUnknown;
    if (count == 1 || is_known(x.shape())) return reshape(x, shape);
  }
  std::vector<int64_t> sources;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 0) continue;
    constexpr int kWhatIsLeft = -1;
    const int from = axis < first ? axis : axis + count - 1;
    sources.insert(sources.end(), {0, axis == first ? kWhatIsLeft : from});
  }
  return stand_in(Intent::Reshape, {x}, shape, std::move(sources));
}

Value split_axis(Value x, Value like, int first, int count) {
  Shape shape = x.shape();
  const auto parts = like.shape().begin() + first;
  shape.insert(shape.erase(shape.begin() + first), parts, parts + count);
  if (count == 1 || (*parts != kBatch && is_known(shape))) return reshape(x, shape);
  std::vector<int64_t> sources;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 0) continue;
    const bool is_after = axis >= first + count;
    sources.insert(sources.end(),
                   {axis >= first && !is_after ? 1 : 0, is_after ? axis - count + 1 : axis});
  }
  return stand_in(Intent::Reshape, {x, like}, shape, std::move(sources));
}

Value filled(Value like, int rank, double value) {
  const Shape shape(like.shape().begin(), like.shape().begin() + rank);
  if (is_known(shape)) return broadcast(like.graph().scalar(value), shape);
  Axes others(like.rank() - rank);
  std::iota(others.begin(), others.end(), rank);
  return select(max(cast(like, DType::Float32), others), value, value);
}

}  // namespace tahr::graph
