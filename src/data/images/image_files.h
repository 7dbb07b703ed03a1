#pragma once

#include <tahr/data/load.h>

#include <filesystem>
#include <span>

#include "data/sources/class_folders.h"

namespace tahr::data {

/// Whether the files are images rather than text or something else.
bool holds_images(const ClassFolders& folders);

/// Rejects the options that only image files take. `name` is that of other data.
void refuse_image_options(std::string_view name, const ImageOptions& options);

/// Decodes every file, in parallel, so that all broken ones are named at once and before training.
/// As many as the budget holds are kept. `first_of` is as for load().
DatasetParts load_image_folders(const ClassFolders& folders, const DataOptions& options,
                                std::span<const Part> first_of);

/// One row, without a label.
DatasetParts load_image_file(const std::filesystem::path& path, const DataOptions& options);

}  // namespace tahr::data
