#include "train/learnable.h"

#include <algorithm>

#include "core/advice.h"
#include "core/fail.h"
#include "data/loading/class_labels.h"
#include "data/sources/source.h"

namespace tahr::train {
namespace {

std::optional<std::string> why_stuck(const OutputKind& output) {
  if (output.units != 1) return std::nullopt;
  if (output.is_softmax) {
    return "a softmax of one unit always gives 1; use a sigmoid with binary_crossentropy, or a "
           "unit for each class";
  }
  if (!output.has_categorical_loss) return std::nullopt;
  return "a categorical loss of one unit is always 0; use binary_crossentropy, or a unit for each "
         "class";
}

}  // namespace

std::optional<std::string> check_learnable(const Dataset& rows,
                                           const std::vector<OutputKind>& outputs,
                                           bool classifies) {
  std::optional<std::string> cause;
  for (const OutputKind& output : outputs) {
    if (!cause) cause = why_stuck(output);
  }
  if (!cause) cause = data::why_nothing_is_learned(rows, classifies);
  if (!cause) return std::nullopt;
  std::string message = fmt::format("the model cannot learn from {}: {}", rows.name(), *cause);
  if (rows.source().schema().is_from_files) throw InputError(message);
  return message;
}

std::optional<std::string> check_split(const Dataset& rows, double fraction) {
  if (rows.is_stratified()) return std::nullopt;
  const bool is_sorted = data::is_sorted_by_class(rows);
  if (!is_sorted && !data::split_loses_a_class(rows, fraction)) return std::nullopt;
  return fmt::format(
      "validation_split holds out the last rows of {}, and {}; shuffle the rows first{}",
      rows.name(),
      is_sorted ? "as they are sorted by class, training and validation see different classes"
                : "with them every row of some class",
      advice(", or split them by class (data.stratify=true, Dataset::stratified())", ""));
}

}  // namespace tahr::train
