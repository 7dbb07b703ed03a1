#pragma once

#include <tahr/data/load.h>

#include <span>
#include <string_view>
#include <vector>

#include "data/parts.h"

namespace tahr::data {

const std::vector<std::string_view>& dataset_names();

/// Whether `source`, with or without a part, is "mnist", "fashion-mnist" or "imdb", and not a path.
bool is_named_dataset(std::string_view source);

/// Whether `source` takes `num_words`, `maxlen`, `reverse`, `padding` and `truncating`.
bool is_text_dataset(std::string_view source);

/// Finds or downloads the data set. `first_of` is as for load().
DatasetParts load_named(std::string_view name, const DataOptions& options,
                        std::span<const Part> first_of);

}  // namespace tahr::data
