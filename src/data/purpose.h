#pragma once

#include <tahr/data/load.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "data/loading/class_labels.h"

namespace tahr::data {

enum class Use {
  Any,       ///< Learns what the options lack, and reads labels if there are any.
  Train,     ///< As Any, but a table must have labels.
  Evaluate,  ///< Learns nothing, and a table must have labels.
  Predict,   ///< Learns nothing, and reads no label from a table.
  Survey,    ///< Learns what the options lack, and reads no label: for the shape of the input.
};

/// What settles the questions that a table or a text leaves open. Shapes are of one row.
struct ModelFacts {
  Shape input;  ///< Empty if the model has several.
  std::vector<Shape> outputs;
  int64_t classes = 0;          ///< 0 unless its one output chooses among classes.
  int64_t tokens = 0;           ///< The size of its vocabulary; 0 if it takes no tokens.
  bool takes_integers = false;  ///< Whether its one input is of integers.
  bool follows_data = false;    ///< Whether its input is to be as wide as the data makes it.
};

/// Why data is read.
struct Purpose {
  Use use = Use::Any;
  std::optional<ModelFacts> model;

  /// If the options include a model's saved ones: those that the user asked for. Only these are
  /// refused by data that they do not apply to.
  std::optional<DataOptions> asked;

  /// Whether rows may be stratified though the options do not ask for it.
  bool may_stratify = true;
  /// Whether a model's known classes keep their labels beside new class folders.
  bool keeps_labels = true;
  bool has_labels = true;  ///< If false, no column is taken for a label by its name.

  bool learns() const { return use != Use::Evaluate && use != Use::Predict; }
};

/// The label that makes the input the target too.
inline constexpr const char* kSelf = "self";

inline bool is_self_labelled(const DataOptions& options) {
  return options.table.label.size() == 1 && options.table.label[0] == kSelf;
}

/// Whether the last rows would make a poor validation set, and the options leave the choice open.
inline bool needs_stratifying(const Dataset& train, const Purpose& purpose,
                              const DataOptions& options) {
  if (options.stratify || !purpose.may_stratify || !purpose.learns()) return false;
  if (!purpose.model) return is_sorted_by_class(train);
  return purpose.model->classes > 0 && options.validation_split != 0 &&
         (is_sorted_by_class(train) || split_loses_a_class(train, options.validation_split));
}

/// The rows of a train part that fit() will train on.
inline Dataset training_rows(const Dataset& train, const DataOptions& options) {
  if (options.validation_split == 0) return train;
  const bool by_class = options.stratify.value_or(train.is_stratified());
  return train.stratified(by_class).split(options.validation_split).first;
}

/// As training_rows(), but as row numbers of the source.
inline std::vector<int64_t> training_places(const Dataset& train, const DataOptions& options) {
  const Dataset training = training_rows(train, options);
  std::vector<int64_t> places(training.size());
  for (int64_t row = 0; row < training.size(); ++row) places[row] = training.source_row(row);
  return places;
}

}  // namespace tahr::data
