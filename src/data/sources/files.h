#pragma once

#include <filesystem>

#include "data/sources/array_set.h"

namespace tahr::data {

/// The arrays of a .npz, .npy or IDX file, told by its content, or of a folder of .npy or IDX
/// files. Rejects anything else.
ArraySet find_arrays(const std::filesystem::path& path);

/// Whether a folder has IDX files, or .npy files named as inputs or targets.
bool holds_arrays(const std::filesystem::path& folder);

/// The IDX files of a folder, told by MNIST's way of naming them. Empty if there is no such folder.
std::vector<StoredArray> find_idx_files(const std::filesystem::path& folder);

}  // namespace tahr::data
