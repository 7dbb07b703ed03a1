#include "strategy/copies.h"

#include <algorithm>
#include <utility>

#include "collective/sums/sum.h"
#include "core/fail.h"
#include "core/memory.h"

namespace tahr::strategy {

Copies::Copies(std::vector<graph::VariablePtr> variables, int64_t count, collective::Group& group)
    : variables_(std::move(variables)),
      count_(count),
      group_(group),
      mine_(collective::share_of(count, group.rank(), group.size())) {
  for (const graph::VariablePtr& variable : variables_) floats_ += variable->value().size();
  const double bytes = 4.0 * static_cast<double>(floats_) * static_cast<double>(mine_.size() + 1);
  if (bytes > static_cast<double>(memory_limit())) {
    reject("the variables of {} replicas need {}, and this machine has {} of memory", mine_.size(),
           format_bytes(bytes), format_bytes(static_cast<double>(memory_limit())));
  }
  for (const graph::VariablePtr& variable : variables_) {
    for (int64_t copy = 0; copy < mine_.size(); ++copy) {
      own_[variable.get()].push_back(
          std::make_shared<graph::Variable>(variable->name(), variable->value()));
    }
  }
  note_versions();
}

void Copies::note_versions() {
  versions_.clear();
  for (const graph::VariablePtr& variable : variables_) versions_.push_back(variable->version());
}

void Copies::adopt_changes() {
  for (size_t i = 0; i < variables_.size(); ++i) {
    const graph::Variable& variable = *variables_[i];
    if (std::exchange(versions_[i], variable.version()) == variable.version()) continue;
    for (const graph::VariablePtr& copy : own_[&variable]) copy->assign(variable.value());
  }
}

void Copies::begin_step() {
  adopt_changes();
  is_averaged_ = false;
}

void Copies::show_own() {
  adopt_changes();
  for (const graph::VariablePtr& variable : variables_)
    variable->assign(own_[variable.get()][0]->value());
  note_versions();
}

// Averages one variable at a time, to need little memory.
void Copies::average() {
  adopt_changes();
  int64_t differ = is_averaged_ ? 0 : 1;
  group_.maximum({&differ, 1});
  if (differ == 0) return;
  const auto sum = collective::make_sum(group_, {.replicas = count_});
  for (const graph::VariablePtr& variable : variables_) {
    const std::span<float> mean = variable->edit();
    const auto reduction = sum->plan({.size = std::ssize(mean)});
    for (int64_t copy = 0; copy < mine_.size(); ++copy) {
      std::ranges::copy(own_[variable.get()][copy]->value().values<float>(),
                        reduction->input(copy));
    }
    for (int64_t task = 0; task < reduction->tasks(); ++task) reduction->prepare(task);
    reduction->start();
    reduction->finish();
    std::transform(reduction->output(), reduction->output() + mean.size(), mean.begin(),
                   [&](float total) { return total / static_cast<float>(count_); });
  }
  note_versions();
  is_averaged_ = true;
}

void Copies::keep_first() {
  show_own();
  for (const graph::VariablePtr& variable : variables_) {
    group_.broadcast(variable->edit().data(), variable->value().byte_size());
  }
}

int Copies::owner_of(int64_t copy) const { return static_cast<int>(copy * group_.size() / count_); }

std::vector<Tensor> Copies::gather() {
  adopt_changes();
  std::vector<Tensor> copies;
  for (int64_t copy = 0; copy < count_; ++copy) {
    const bool is_mine = owner_of(copy) == group_.rank();
    Tensor flat(DType::Float32, {is_mine || group_.leads() ? floats_ : 0});
    auto next = flat.values<float>().begin();
    for (size_t i = 0; is_mine && i < variables_.size(); ++i) {
      const graph::Variable& own = *own_[variables_[i].get()][copy - mine_.begin];
      next = std::ranges::copy(own.value().values<float>(), next).out;
    }
    group_.transfer(flat.data(), floats_ * sizeof(float), owner_of(copy), 0);
    if (group_.leads()) copies.push_back(std::move(flat));
  }
  return copies;
}

void Copies::scatter(const std::vector<Tensor>& copies) {
  for (int64_t copy = 0; copy < count_; ++copy) {
    const bool is_mine = owner_of(copy) == group_.rank();
    Tensor flat =
        group_.leads() ? copies.at(copy) : Tensor(DType::Float32, {is_mine ? floats_ : 0});
    if (group_.leads() && flat.size() != floats_) {
      reject("the checkpoint's replicas have {} values each, and the model's have {}", flat.size(),
             floats_);
    }
    group_.transfer(flat.data(), floats_ * sizeof(float), 0, owner_of(copy));
    auto next = flat.values<float>().begin();
    for (size_t i = 0; is_mine && i < variables_.size(); ++i) {
      const std::span<float> values = own_[variables_[i].get()][copy - mine_.begin]->edit();
      std::copy_n(next, values.size(), values.begin());
      next += std::ssize(values);
    }
  }
  note_versions();
}

}  // namespace tahr::strategy
