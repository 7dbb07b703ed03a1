#pragma once

#include <map>
#include <vector>

#include "collective/group.h"
#include "collective/shares.h"
#include "graph/variable.h"

namespace tahr::strategy {

/// Each replica's own weights and optimizer slots. The model's variables stand apart from them,
/// and show their mean as of the last average(). Whatever else changes one of the model's variables
/// changes it for every replica.
class Copies {
 public:
  /// There are `count` copies in all, shared among the processes.
  Copies(std::vector<graph::VariablePtr> variables, int64_t count, collective::Group& group);

  int64_t count() const { return count_; }
  const std::map<const graph::Variable*, std::vector<graph::VariablePtr>>& own() const {
    return own_;
  }

  /// Call before a step. Gives the copies whatever has been assigned to the model's variables.
  void begin_step();

  /// Gives the model this process's first copy, without communicating.
  void show_own();

  // Every process must call average() and keep_first().
  void average();
  void keep_first();

  /// One tensor for each copy, on the leader.
  std::vector<Tensor> gather();
  void scatter(const std::vector<Tensor>& copies);

 private:
  void adopt_changes();
  void note_versions();
  int owner_of(int64_t copy) const;

  std::vector<graph::VariablePtr> variables_;
  int64_t count_;
  collective::Group& group_;
  collective::IndexRange mine_;
  int64_t floats_ = 0;
  std::map<const graph::Variable*, std::vector<graph::VariablePtr>> own_;
  std::vector<uint64_t> versions_;
  bool is_averaged_ = true;
};

}  // namespace tahr::strategy
