#pragma once

#include <tahr/data/dataset.h>

#include <optional>
#include <string>
#include <vector>

namespace tahr::train {

/// What decides whether a model can learn through one of its outputs.
struct OutputKind {
  int64_t units = 0;  ///< Along the axis of classes.
  bool is_softmax = false;
  bool has_categorical_loss = false;
};

/// If training is certain to learn nothing, rejects rows that are from files. For a program's own
/// arrays, which may be one batch of many, it returns a warning instead.
std::optional<std::string> check_learnable(const Dataset& rows,
                                           const std::vector<OutputKind>& outputs, bool classifies);

/// A warning if a classifier's rows are so ordered that Dataset::split() would separate their
/// classes.
std::optional<std::string> check_split(const Dataset& rows, double fraction);

}  // namespace tahr::train
