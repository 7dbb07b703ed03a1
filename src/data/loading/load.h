#pragma once

#include <tahr/data/load.h>

#include <span>
#include <string_view>

#include "data/purpose.h"
#include "data/sources/parts.h"

namespace tahr::data {

/// As load_dataset(). If `first_of` is not empty, all but the first of those parts that the data
/// has may be left unread.
DatasetParts load(std::string_view source, const DataOptions& given, std::span<const Part> first_of,
                  const Purpose& purpose = {});

/// Whether `file` exists, and is one that load() takes rows from.
bool is_read_from(std::string_view source, const std::string& file);

}  // namespace tahr::data
