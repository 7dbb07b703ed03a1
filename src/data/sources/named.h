#pragma once

#include <tahr/data/load.h>

#include <span>
#include <string_view>
#include <vector>

#include "data/sources/parts.h"

namespace tahr::data {

const std::vector<std::string_view>& dataset_names();

/// Whether `source`, with or without a part, is "mnist", "fashion-mnist" or "imdb", and not a path.
bool is_named_dataset(std::string_view source);

/// Whether `source` is "imdb", with or without a part.
bool is_text_dataset(std::string_view source);

/// Finds or downloads a data set of images. `first_of` is as for load().
DatasetParts load_named(std::string_view name, const DataOptions& options,
                        std::span<const Part> first_of);

}  // namespace tahr::data
