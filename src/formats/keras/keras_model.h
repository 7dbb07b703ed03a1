#pragma once

#include <tahr/nn/model.h>

#include "formats/keras/model_file.h"

namespace tahr::formats {

/// The version of tahr.json.
inline constexpr int kExtrasVersion = 4;

/// Throws InputError if `extras`, which may be null, comes from a later Tahr.
void check_extras_version(const Config& extras);

/// The model that a file describes, with no weights or preprocessing yet. Throws InputError,
/// listing all of its layers and options that are unsupported.
Model read_model(const ModelTexts& texts);

}  // namespace tahr::formats
