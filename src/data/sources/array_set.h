#pragma once

#include <tahr/data/load.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "data/sources/parts.h"
#include "data/sources/row_store.h"

namespace tahr::data {

/// An array that has been found but not yet read.
struct StoredArray {
  std::string name;  ///< Its member or file, for messages.
  std::string key;   ///< Tells its role: "x", "y1", "x_train".
  std::function<Shape()> shape;
  std::function<Tensor()> read;
  std::function<RowStorePtr()> open;  ///< If set, serves in place of reading it whole.
};

/// The arrays of one archive or folder.
struct ArraySet {
  std::string name;
  std::vector<StoredArray> arrays;
  std::vector<std::string> class_names;
};

/// Sorts the arrays into parts, inputs and targets by their keys, and ignores those with other
/// keys. Compares their shapes before it reads any. If `first_of` is not empty, reads only the
/// first of those parts that there is.
DatasetParts read_parts(const ArraySet& set, std::span<const Part> first_of);

/// Whether read_parts() uses an array with this key.
bool has_role(std::string_view key);

}  // namespace tahr::data
