#include "support/builder.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tahr::test {

using graph::kBatch;
using graph::Value;

int64_t Builder::length() {
  if (size_ == Size::Wide) return pick(1, 3);
  return pick(1, size_ == Size::Small ? 5 : 13);
}

int64_t Builder::width() {
  if (size_ == Size::Small) return pick(1, 6);
  if (size_ == Size::Wide) return pick(0, 3) == 0 ? pick(390, 530) : pick(42, 200);
  return coin() ? pick(1, 41) : choose<int64_t>({1, 3, 8, 16, 17, 32});
}

Shape Builder::shape(int rank, bool batched) {
  Shape lengths;
  for (int axis = 0; axis < rank; ++axis) lengths.push_back(axis + 1 < rank ? length() : width());
  if (batched) lengths[0] = kBatch;
  return lengths;
}

Shape Builder::any_shape() {
  const int rank = static_cast<int>(pick(0, 4));
  return shape(rank, rank > 0 && pick(0, 2) > 0);
}

graph::Window Builder::window(const Shape& image, bool dilated) {
  graph::Window window{.padding = coin() ? graph::Padding::Same : graph::Padding::Valid};
  for (int axis = 0; axis < 2; ++axis) {
    do {
      window.size[axis] = pick(1, 5);
      window.strides[axis] = coin() ? 1 : pick(1, 4);
      window.dilations[axis] = dilated ? pick(1, 3) : 1;
    } while (window.output_length(axis, image[axis + 1]) < 1);
  }
  return window;
}

Value Builder::add_input(const graph::Type& type, Distribution distribution) {
  input_makers_.emplace_back(
      [type, distribution = std::move(distribution)](RandomStream& random, int64_t rows) {
        return random_tensor(random, type.with_rows(rows), distribution, type.dtype);
      });
  return graph_.input(type);
}

Value Builder::input(const Shape& shape, Distribution distribution) {
  return sources_.emplace_back(data(shape, std::move(distribution)));
}

Value Builder::variable(const Shape& shape, const Distribution& distribution) {
  return sources_.emplace_back(state(shape, distribution));
}

Value Builder::operand(const Shape& shape, const Distribution& distribution) {
  const bool batched = !shape.empty() && shape[0] == kBatch;
  return batched || pick(0, 3) == 0 ? input(shape, distribution) : variable(shape, distribution);
}

Value Builder::weights(const Shape& shape) {
  const int64_t fan_in = element_count(shape) / shape.back();
  return variable(shape, normal(1 / std::sqrt(static_cast<double>(fan_in))));
}

Value Builder::data(const Shape& shape, Distribution distribution) {
  return add_input({DType::Float32, shape}, std::move(distribution));
}

Value Builder::state(const Shape& shape, const Distribution& distribution) {
  variables_.push_back(std::make_shared<graph::Variable>(
      "v" + std::to_string(variables_.size()), random_tensor(random_, shape, distribution)));
  variable_distributions_.push_back(distribution);
  return graph_.variable(variables_.back());
}

Value Builder::indices(const Shape& shape, int64_t low, int64_t high) {
  return add_input({DType::Int32, shape}, integers(low, high));
}

Value Builder::keys() {
  using Limits = std::numeric_limits<int32_t>;
  return indices({kBatch, 2}, Limits::min(), Limits::max());
}

Value Builder::padded_tokens(int64_t steps, int64_t vocabulary) {
  input_makers_.emplace_back([=](RandomStream& random, int64_t rows) {
    Tensor tokens = random_tensor(random, {rows, steps}, integers(0, vocabulary - 1), DType::Int32);
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t padding = random.below(6) == 0 ? steps : random.below(steps);
      std::fill_n(&tokens.values<int32_t>()[row * steps], padding, 0);
    }
    return tokens;
  });
  return graph_.input({DType::Int32, {kBatch, steps}});
}

void Builder::update(Value variable, Value value) {
  updates_.push_back({variable.node().get<graph::VariablePtr>(), value});
}

void Builder::assign_variables() {
  for (size_t i = 0; i < variables_.size(); ++i) {
    variables_[i]->assign(
        random_tensor(random_, variables_[i]->shape(), variable_distributions_[i]));
  }
}

std::vector<Tensor> Builder::draw_inputs(int64_t rows) {
  std::vector<Tensor> inputs;
  inputs.reserve(input_makers_.size());
  for (const auto& make : input_makers_) inputs.push_back(make(random_, rows));
  return inputs;
}

Sample Builder::sample(int64_t rows, double margin) {
  constexpr int kMostDraws = 4;
  Sample best;
  for (int draw = 0; draw < kMostDraws && (draw == 0 || best.expected.margin < margin); ++draw) {
    Sample next{.inputs = draw_inputs(rows)};
    next.expected = interpret(graph_, next.inputs);
    if (draw == 0 || next.expected.margin > best.expected.margin) best = std::move(next);
  }
  return best;
}

}  // namespace tahr::test
