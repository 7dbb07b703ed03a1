#pragma once

#include <tahr/core/config.h>
#include <tahr/train/fit.h>

#include <cstdint>
#include <string>
#include <vector>

namespace tahr {

/// How well a model recognizes each class. Every row counts once, whatever its weight.
struct ClassReport {
  /// A ratio of nothing to nothing is 0, as in scikit-learn.
  struct Scores {
    std::string name;
    double precision = 0;
    double recall = 0;
    double f1 = 0;
    int64_t support = 0;  ///< The rows that have this label.
  };

  std::vector<Scores> classes;  ///< By label.
  Scores macro_average;         ///< Over the classes that occur, as labels or as predictions.
  Scores weighted_average;      ///< By support.

  /// confusion[label][prediction] counts rows. Empty for more than 1,000 classes.
  std::vector<std::vector<int64_t>> confusion;
};

/// Throws InputError unless the model's one output chooses a class for each row.
ClassReport class_report(const Model& model, const Dataset& data,
                         const InferenceOptions& options = {});

/// A table of the scores and, for up to 40 classes, the confusion matrix.
std::string to_string(const ClassReport& report);

/// {classes: [{name, precision, recall, f1, support}], macro_average, weighted_average,
/// confusion_matrix}
Config to_config(const ClassReport& report);

}  // namespace tahr
