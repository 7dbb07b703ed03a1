#include "nn/step/forward_context.h"

#include <algorithm>

#include "core/random.h"
#include "graph/ops.h"
#include "nn/array_ops.h"
#include "nn/step/replication.h"

namespace tahr::nn {

using graph::Value;

namespace {

// On a tape, each call of a shared layer has weights of its own that hold the same variables.
auto is_value_of(const Weight& weight) {
  return [&weight](const ForwardContext::WeightValue& assigned) {
    return assigned.weight == &weight ||
           (weight.variable && assigned.weight->variable == weight.variable);
  };
}

}  // namespace

Value ForwardContext::batch_mean(Value mean) const {
  return replication_ != nullptr ? replication_->batch_mean(mean) : mean;
}

Value ForwardContext::synchronized_mean(Value mean) const {
  return replication_ != nullptr ? replication_->synchronized_mean(mean) : mean;
}

Value ForwardContext::read(const Weight& weight) {
  if (kind_ == Kind::Shapes) return graph_.input({DType::Float32, weight.shape});
  const auto assigned = std::ranges::find_if(assignments_, is_value_of(weight));
  return assigned != assignments_.end() ? assigned->value : graph_.variable(weight.variable);
}

void ForwardContext::assign(const Weight& weight, Value value) {
  std::erase_if(assignments_, is_value_of(weight));
  assignments_.push_back({&weight, value});
}

Value ForwardContext::look_up(const Weight& table, Value indices) {
  look_ups_.push_back({&table, indices});
  return gather(read(table), indices);
}

Value ForwardContext::uniform(const Shape& shape, std::optional<int64_t> seed) {
  int64_t stream = draws_++;
  if (seed) stream = static_cast<int64_t>(derive_key(*seed, seeded_draws_[drawer_]++) >> 33);
  return graph::random_uniform(row_keys_, shape, stream);
}

Value ForwardContext::drop_out(Value x, double rate, const Shape& mask_shape,
                               std::optional<int64_t> seed) {
  if (!training() || rate == 0) return x;
  return drop_elements(x, uniform(mask_shape, seed), rate);
}

}  // namespace tahr::nn
