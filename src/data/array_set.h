#pragma once

#include <tahr/data/load.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/parts.h"

namespace tahr::data {

/// An array that has been found but not yet read.
struct StoredArray {
  std::string name;  ///< Its member or file, for messages.
  std::string key;   ///< Tells its role: "x", "y1", "x_train".
  std::function<Shape()> shape;
  std::function<Tensor()> read;
};

/// The arrays of one archive or folder.
struct ArraySet {
  std::string name;
  std::vector<StoredArray> arrays;
  std::vector<std::string> class_names;
};

/// Sorts the arrays into parts, inputs and targets by their keys, and ignores those with other
/// keys. Compares their shapes before it reads any, and reads only the `wanted` part, if given.
DatasetParts read_parts(const ArraySet& set, std::optional<Part> wanted);

}  // namespace tahr::data
