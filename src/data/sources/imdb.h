#pragma once

#include <tahr/data/load.h>

#include "data/purpose.h"

namespace tahr::data {

/// The rows of `keras.datasets.imdb.load_data`, in its order; then reversed, cut and padded.
/// For a model that is to be trained, gives `options` the vocabulary if its file needs no download.
DatasetParts load_imdb(const Purpose& purpose, DataOptions& options);

/// The word for each token that the options and the model allow. May download the file.
std::vector<std::string> imdb_vocabulary(const Purpose& purpose, const DataOptions& options);

/// Gives `options` the vocabulary if the model was trained on imdb, but saved without its words.
/// That is told by the model's class names, so call it before the data's own replace them.
void recall_imdb_vocabulary(const Purpose& purpose, DataOptions& options);

}  // namespace tahr::data
