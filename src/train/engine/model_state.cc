#include "train/engine/model_state.h"

#include <algorithm>

#include "graph/filled.h"
#include "nn/model/model_impl.h"
#include "storage/text/json.h"

namespace tahr::train {

ModelState::ModelState(Model& model) : model_(model) {
  nn::ModelImpl& impl = model.impl();
  for (const nn::Weight* weight : impl.drawn_weights()) variables_.push_back(weight->variable);
  std::ranges::copy(impl.optimizer->slots(impl.network->trainable_weights()),
                    std::back_inserter(variables_));
}

Config ModelState::numbers() const {
  nn::Optimizer& optimizer = *model_.impl().optimizer;
  Config scalars;
  for (const nn::Scalar& scalar : optimizer.scalars()) scalars[scalar.name()] = scalar.get();
  return Config::Map{{"iterations", optimizer.iterations()}, {"scalars", scalars}};
}

void ModelState::set_numbers(const Config& numbers) {
  nn::Optimizer& optimizer = *model_.impl().optimizer;
  optimizer.set_iterations(numbers.at("iterations").as_int());
  for (nn::Scalar& scalar : optimizer.scalars()) {
    if (const Config* value = numbers.at("scalars").find(scalar.name()))
      scalar.set(value->as_number());
  }
}

void ModelState::broadcast_variables(collective::Group& group, int root) {
  // A new optimizer's slots are the same everywhere, and sending them would give them memory.
  std::vector<int64_t> are_used;
  are_used.reserve(variables_.size());
  for (const auto& variable : variables_) are_used.push_back(graph::Filled::of(*variable) ? 0 : 1);
  group.maximum(are_used);
  for (size_t i = 0; i < variables_.size(); ++i) {
    if (are_used[i] == 0) continue;
    const std::span<float> values = variables_[i]->edit();
    group.broadcast(values.data(), values.size_bytes(), root);
  }
}

void ModelState::broadcast_numbers(collective::Group& group, int root) {
  std::string text = storage::to_json(numbers());
  group.broadcast(text, root);
  set_numbers(storage::parse_json(text, "the optimizer"));
}

bool ModelState::variables_changed() const {
  return !std::ranges::equal(variables_, marked_versions_, {}, &graph::Variable::version);
}

void ModelState::share_changed_variables(collective::Group& group) {
  // For each variable, the maximum finds the lowest rank that has changed it, or 0 if none has.
  std::vector<int64_t> reversed_ranks(variables_.size());
  for (size_t i = 0; i < variables_.size(); ++i) {
    if (variables_[i]->version() != marked_versions_[i])
      reversed_ranks[i] = group.size() - group.rank();
  }
  group.maximum(reversed_ranks);
  for (size_t i = 0; i < variables_.size(); ++i) {
    if (reversed_ranks[i] == 0) continue;
    const std::span<float> values = variables_[i]->edit();
    group.broadcast(values.data(), values.size_bytes(), group.size() - reversed_ranks[i]);
  }
}

std::vector<double> ModelState::scalars() const {
  std::vector<double> values = {static_cast<double>(model_.impl().optimizer->iterations())};
  for (const nn::Scalar& scalar : model_.impl().optimizer->scalars())
    values.push_back(scalar.get());
  return values;
}

void ModelState::mark() {
  marked_versions_.resize(variables_.size());
  std::ranges::transform(variables_, marked_versions_.begin(), &graph::Variable::version);
  marked_scalars_ = scalars();
}

}  // namespace tahr::train
