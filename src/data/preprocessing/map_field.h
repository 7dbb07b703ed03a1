#pragma once

#include <tahr/data/compose.h>

#include <map>

#include "data/sources/source.h"

namespace tahr::data {

/// The same rows, with one input replaced by what `function` makes of it, which `result` describes.
Dataset map_field(const Dataset& dataset, size_t input, Field result, RowFunction function);

/// The same rows, whose fields are changed in training alone. The functions keep the shapes, and
/// all get the same seed for a row. `schema` describes the result.
Dataset map_in_training(const Dataset& dataset, Schema schema,
                        std::map<size_t, RowFunction> by_field);

}  // namespace tahr::data
