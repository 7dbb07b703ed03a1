#pragma once

#include <tahr/data/dataset.h>

#include <optional>
#include <string>
#include <vector>

#include "data/preprocessing/is_padding.h"

namespace tahr::data {

struct ValueRange {
  std::string what;  ///< "label" or "token".
  double lowest = 0;
  double highest = 0;  ///< Included: 9 for ten classes.
  bool whole = true;
  std::string why;               ///< Such as "the model has 10 classes". May be empty.
  std::optional<double> except;  ///< One more value that is allowed.
};

/// What a model takes for one input or target.
struct Slot {
  std::string name;  ///< The model's name for the slot, for messages. May be empty.
  Shape shape;       ///< Of one row, so without the batch axis. May hold kUnknown.
  DType dtype = DType::Float32;
  std::optional<ValueRange> range;
};

struct Layout {
  std::vector<Slot> inputs;
  std::vector<Slot> targets;  ///< Leave empty to predict: the data's targets are then ignored.
};

/// `wanted` with its unknown axes taken from the data. An axis of size 1 is supplied, dropped or
/// moved at either end of a row, so (28, 28) serves (28, 28, 1) and (1, 28, 28), and () serves
/// (1,). Any other difference, or no rows, is an InputError that names the data and both shapes.
Layout conform(const Dataset& dataset, Layout wanted);

/// Throws InputError naming the first row with a value that is NaN or infinite, outside its slot's
/// range, or more than its slot's type can hold. `layout` comes from conform(). Padding may
/// hold anything.
void check_rows(const Dataset& dataset, const Layout& layout, const IsPadding& is_padding = {});

/// Whether an input holds images of unscaled 8-bit pixels.
bool has_raw_pixels(const Dataset& dataset);

}  // namespace tahr::data
