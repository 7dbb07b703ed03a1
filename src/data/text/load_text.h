#pragma once

#include <tahr/data/load.h>

#include <span>
#include <string>
#include <vector>

#include "data/purpose.h"
#include "data/sources/class_folders.h"

// Each function writes to `options` what it learned.

namespace tahr::data {

/// A row for each .txt file. `first_of` is as for load().
DatasetParts load_text_folders(const ClassFolders& folders, std::span<const Part> first_of,
                               const Purpose& purpose, DataOptions& options);

/// One .txt file, without a label.
Dataset load_text_file(const std::filesystem::path& path, const Purpose& purpose,
                       DataOptions& options);

/// A row for each text, without labels.
Dataset load_texts(const std::vector<std::string>& texts, const std::string& name,
                   const Purpose& purpose, DataOptions& options);

}  // namespace tahr::data
