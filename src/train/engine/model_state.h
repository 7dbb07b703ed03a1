#pragma once

#include <tahr/nn/model.h>

#include <vector>

#include "collective/group.h"
#include "graph/variable.h"

namespace tahr::train {

/// All that training changes in a model, and the means to keep it the same on every process.
class ModelState {
 public:
  /// The model must have an optimizer.
  explicit ModelState(Model& model);

  /// The weights, then the optimizer's slots.
  const std::vector<graph::VariablePtr>& variables() const { return variables_; }

  /// The optimizer's step count and scalars.
  Config numbers() const;
  void set_numbers(const Config& numbers);

  void broadcast_variables(collective::Group& group, int root);
  void broadcast_numbers(collective::Group& group, int root);

  /// Notes the state, so that the queries below can tell what a callback changes.
  void mark();
  bool variables_changed() const;
  bool scalars_changed() const { return scalars() != marked_scalars_; }

  /// Sends each changed variable to all the processes, from the first process on which it changed.
  void share_changed_variables(collective::Group& group);

 private:
  std::vector<double> scalars() const;

  Model& model_;
  std::vector<graph::VariablePtr> variables_;
  std::vector<uint64_t> marked_versions_;
  std::vector<double> marked_scalars_;
};

}  // namespace tahr::train
