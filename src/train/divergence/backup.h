#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/variable.h"

namespace tahr::train {

/// Can give a variable back the value that it had at the last renew(). It copies only what is about
/// to change, so a table of which steps change a few rows is never copied whole.
class Backup final : private graph::Variable::Watcher {
 public:
  explicit Backup(graph::VariablePtr variable);
  Backup(const Backup&) = delete;
  Backup& operator=(const Backup&) = delete;
  ~Backup() override { variable_->remove_watcher(*this); }

  /// Makes the variable's present value the one to keep.
  void renew();
  void restore();

  /// Calls `visit` for each run of elements that may have changed.
  using Visit = std::function<void(std::span<const float> kept, std::span<const float> present)>;
  void for_each_change(const Visit& visit) const;

 private:
  void before_change() override;
  void before_change(std::span<const int32_t> rows) override;

  int64_t width() const { return variable_->memory().size() / variable_->shape()[0]; }
  void write_rows(std::span<float> table) const;

  graph::VariablePtr variable_;
  Tensor whole_;
  bool is_whole_kept_ = false;
  std::vector<int32_t> rows_;
  std::vector<float> row_values_;
  std::vector<bool> is_row_kept_;
};

}  // namespace tahr::train
