#pragma once

#include <tahr/nn/model.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "train/learnable.h"

// What a model's input and output stand for, as its loss and its layers show.

namespace tahr::train {

struct Classifier {
  int64_t scores = 1;   ///< The number of scores in a row of the output.
  float threshold = 0;  ///< A lone score above this means class 1.

  int64_t classes() const { return std::max<int64_t>(scores, 2); }
  int64_t label(std::span<const float> row) const {
    return scores == 1 ? static_cast<int64_t>(row[0] > threshold)
                       : std::ranges::max_element(row) - row.begin();
  }
};

/// Nothing unless the model's one output chooses a class for each row.
std::optional<Classifier> as_classifier(const Model& model);

/// Throws InputError if the model is no classifier, and so can have no class report.
Classifier expect_classifier(const Model& model);

/// The kind of each output that has a loss.
std::vector<OutputKind> output_kinds(const Model& model);

/// The classes' names by label: those saved with the model, or else `others`. A class without a
/// name has its number.
std::vector<std::string> class_names_of(const Model& model, int64_t classes,
                                        const std::vector<std::string>& others = {});

/// The size of the table that the first input is looked up in, if it is.
std::optional<int64_t> token_count(const Model& model);

}  // namespace tahr::train
