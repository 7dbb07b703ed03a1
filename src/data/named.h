#pragma once

#include <string_view>

namespace tahr::data {

/// Whether `source`, with or without a part, is "mnist", "fashion-mnist" or "imdb", and not a path.
bool is_named_dataset(std::string_view source);

/// Whether `source` takes `num_words`, `maxlen`, `reverse`, `padding` and `truncating`.
bool is_text_dataset(std::string_view source);

}  // namespace tahr::data
